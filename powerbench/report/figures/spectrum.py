"""Plots the spectrum of a recording's power."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.figure import FigureBase

from powerbench.core.formats import shortened
from powerbench.core.trace import Floats
from powerbench.report.figures.panels import INK, make_logarithmic
from powerbench.report.swing_text import frequency_text
from powerbench.results.charts import Panel, PlotGroup, SeriesStyle
from powerbench.results.records import LoadedRun
from powerbench.results.swings.values import Spectrum, Swing

_MOST_GPUS = 8
_SLICES = 400
"""A line keeps the highest amplitude in each of so many slices of its logarithmic axis."""
_CAPTION = (
    "How far the readings move either way at each frequency, up to half their rate. The sensor weakens quick changes, "
    "and shows a faster loop as an alias."
)


def spectrum_group(runs: Sequence[LoadedRun]) -> PlotGroup:
    """Make a plot of each recording's spectrum. A lone recording of several GPUs also gets one with a line for each."""
    overall = {
        SeriesStyle(run.label, number): swing
        for number, run in enumerate(runs)
        if run.result.swings and (swing := run.result.swings.overall) and swing.spectrum
    }
    legend, caption, panels = list(overall), _CAPTION, []
    swings = runs[0].result.swings
    has_several_gpus = len(runs) == 1 and swings is not None and swings.total is not None
    if overall:
        title = "The sum of the GPUs" if has_several_gpus else "Spectrum of power"
        # Beside the plot of each GPU, a colour would read as that of one of them.
        draw = partial(_draw_spectra, overall, INK if has_several_gpus else None)
        panels.append(Panel("spectrum", title, draw, height_in=2.4, wide=True))
    if has_several_gpus and swings is not None:
        first = enumerate(list(swings.devices.items())[:_MOST_GPUS])
        of_gpus = {
            SeriesStyle(f"GPU {shortened(gpu)}", index): swing for index, (gpu, swing) in first if swing.spectrum
        }
        if of_gpus:
            draw = partial(_draw_spectra, of_gpus, None)
            panels.append(Panel("spectrum-gpus", "Each GPU", draw, height_in=2.4, wide=True))
            legend = list(of_gpus)
        if len(swings.devices) > _MOST_GPUS:
            caption += f" The lines are of the first {_MOST_GPUS} of {len(swings.devices):,} GPUs."
    simulated = any(run.simulated for run in runs if run.result.swings)
    return PlotGroup("spectrum", "How power swings", caption, panels, legend, simulated)


def _draw_spectra(swings: dict[SeriesStyle, Swing], colour: str | None, figure: FigureBase) -> None:
    """Draw amplitude against frequency for each swing, in `colour` or its own. A lone one has its peak named."""
    axes = figure.subplots()
    lines = {style: _thinned(swing.spectrum) for style, swing in swings.items() if swing.spectrum}
    for style, (frequency_hz, amplitude_w) in lines.items():
        axes.plot(frequency_hz, amplitude_w, color=colour or style.colour, linewidth=0.9)
    highest_w = max(float(amplitude_w.max()) for _, amplitude_w in lines.values())
    lowest_hz = min(float(frequency_hz[0]) for frequency_hz, _ in lines.values())
    highest_hz = max(float(frequency_hz[-1]) for frequency_hz, _ in lines.values())
    axes.set(xlabel="frequency (Hz)", ylabel="amplitude (W)")
    axes.set(xlim=(lowest_hz, highest_hz), ylim=(0, 1.2 * highest_w or 1))
    make_logarithmic(axes, "x")
    (style, swing), *others = swings.items()
    if not others and swing.apparent_frequency_hz:
        peak_hz = swing.apparent_frequency_hz
        frequency_hz, amplitude_w = lines[style]
        height_w = amplitude_w[np.abs(frequency_hz / peak_hz - 1) < 0.1].max()
        side = "right" if peak_hz**2 > lowest_hz * highest_hz else "left"
        label = frequency_text(swing)
        axes.annotate(label, (peak_hz, height_w), xytext=(0, 4), textcoords="offset points", ha=side, size=7.5)


def _thinned(spectrum: Spectrum) -> tuple[Floats, Floats]:
    """Return the frequency and amplitude of the highest point in each slice of a logarithmic axis."""
    frequency_hz, amplitude_w = spectrum.frequency_hz, spectrum.amplitude_w
    edges_hz = np.geomspace(frequency_hz[0], frequency_hz[-1], _SLICES + 1)[1:-1]
    slices = np.split(np.arange(len(frequency_hz)), np.searchsorted(frequency_hz, edges_hz))
    kept = [bins[np.argmax(amplitude_w[bins])] for bins in slices if len(bins)]
    return frequency_hz[kept], amplitude_w[kept]
