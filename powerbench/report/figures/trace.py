"""Power, clock and temperature over time."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.figure import FigureBase

from powerbench.core.clock import NS
from powerbench.core.formats import shortened
from powerbench.core.run import WHOLE_RECORDING
from powerbench.core.trace import Channel, Floats, Series
from powerbench.report.figures.panels import INK, SHADE
from powerbench.report.traces import POWER, TimeAxis, plotted
from powerbench.results.charts import Group, Panel, SeriesStyle
from powerbench.results.records import LoadedRun
from powerbench.stats.thinning import thinned

_ROWS: dict[int, str] = {POWER: "power (W)", Channel.SM_MHZ: "clock (MHz)", Channel.TEMP_C: "temp. (°C)"}
_SLICES, _MOST_DEVICES, _DISTINCT = 900, 8, 200
_CLOSE_UP_TRIALS = 12
_Lines = dict[int, dict[SeriesStyle, tuple[Floats, Floats]]]


def traces(runs: Sequence[LoadedRun]) -> list[Group]:
    return [_group(run, at, len(runs) > 1) for at, run in enumerate(runs)]


def _group(run: LoadedRun, number: int, several: bool) -> Group:
    manifest, name = run.stored.manifest, f"trace-{number + 1}" if several else "trace"
    found, axis = plotted(run.stored, _ROWS, _SLICES)
    ids = manifest.ids or ("0",)
    styles = [
        SeriesStyle(f"{identity}: {device.name}", at if len(ids) > 1 else number)
        for at, (identity, device) in enumerate(zip(ids, manifest.devices, strict=True))
    ][:_MOST_DEVICES]
    marks = run.stored.trials or [x for x in run.stored.windows if x.name != WHOLE_RECORDING and x.end_ns > 0]
    spans = np.column_stack([axis.seconds([getattr(each, edge) for each in marks]) for edge in ("start_ns", "end_ns")])
    by_rows = [part.timing == "rows" for part in manifest.imported.parts] if manifest.imported else []
    x_label = "row of the log" if all(by_rows) else "seconds, or rows where a log has no times"
    limits_w = {device.power_limit_w for device in manifest.devices}
    limit_w = limits_w.pop() if len(limits_w) == 1 else None

    def panel(suffix: str, title: str, start_ns: int, end_ns: int) -> list[Panel]:
        lines: _Lines = {}
        for channel in _ROWS:
            for style, trace in zip(styles, found, strict=False):
                if len(series := trace[channel].between(start_ns, end_ns)):
                    lines.setdefault(channel, {})[style] = _line(series, axis)
        draw = partial(_draw, lines, spans, x_label if any(by_rows) else "time", limit_w)
        return [Panel(name + suffix, title, draw, 1.7 + 0.75 * len(lines), wide=True)] if lines else []

    panels = panel("", f"All of {shortened(run.label)}", -(2**62), 2**62)
    if len(marks) > 5 * _CLOSE_UP_TRIALS and run.stored.trials and not several:
        first, last = (run.stored.trials[len(marks) // 2 + step] for step in (0, _CLOSE_UP_TRIALS - 1))
        title = f"{_CLOSE_UP_TRIALS} trials from its middle"
        panels += panel("-close-up", title, first.began_ns, last.end_ns + NS // 10)
    caption = "The sensor's readings. Thinning keeps the lowest and the highest of each slice of time."
    if marks:
        shaded = "the part of each trial that counts" if run.stored.trials else "the named windows"
        caption += f" Shading marks {shaded}."
    if len(marks) > _DISTINCT:
        caption += " Where they are too close to tell apart, it joins them."
    if any(setting.probes for setting in manifest.settings):
        caption += " Load before the first trial finds how it behaves at the power limit."
    if len(axis.starts_ns) > 1:
        caption += " Its stretches are set end to end."
    if len(ids) > _MOST_DEVICES:
        caption += f" These are the first {_MOST_DEVICES} of {len(ids)} GPUs."
    return Group(name, f"Trace of {run.label}" if several else "Trace", caption, panels, styles, run.simulated)


def _line(series: Series, axis: TimeAxis) -> tuple[Floats, Floats]:
    """A series' points, with a break where readings are missing."""
    moved = thinned(
        Series(np.maximum.accumulate((axis.seconds(series.t_ns) * NS).astype(np.int64)), series.values), _SLICES
    )
    x, gaps = moved.t_ns / NS, np.diff(moved.t_ns)
    breaks = np.flatnonzero(gaps > max(10 * np.median(gaps) if len(gaps) else 0, 3 * gaps.sum() / _SLICES)) + 1
    return np.insert(x, breaks, np.nan), np.insert(moved.values, breaks, np.nan)


def _draw(lines: _Lines, spans: Floats, x_label: str, limit_w: float | None, place: FigureBase) -> None:
    heights = [2.4 if each == POWER else 1 for each in lines]
    rows = place.subplots(len(lines), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    every_x = np.concatenate([x for by_style in lines.values() for x, _ in by_style.values()])
    low, high = max(float(np.nanmin(every_x)), 0.0), float(np.nanmax(every_x))
    unit, per_unit = ("h", 3600) if high - low > 3 * 3600 else ("min", 60) if high - low > 1200 else ("s", 1)
    per_unit = per_unit if x_label == "time" else 1
    spans = spans[(spans[:, 1] > low) & (spans[:, 0] < high)] / per_unit
    if len(spans) > _DISTINCT:
        # So many stripes would only make a pattern of their own.
        spans = spans[np.argsort(spans[:, 0])]
        ends = np.maximum.accumulate(spans[:, 1])
        apart = spans[1:, 0] - ends[:-1] > (high - low) / per_unit / _DISTINCT
        spans = np.column_stack((spans[np.append(True, apart), 0], ends[np.append(apart, True)]))
    for axes, (channel, by_style) in zip(rows, lines.items(), strict=True):
        if len(spans):
            corners = np.repeat(spans.ravel(), 2), np.tile([0, 1, 1, 0], len(spans))
            axes.fill(*corners, transform=axes.get_xaxis_transform(), color=SHADE, linewidth=0, zorder=0)
        for style, (x, y) in by_style.items():
            width, marker = 0.6 if len(x) > 600 else 1.0, "." if len(x) < 20 else None
            axes.plot(x / per_unit, y, color=style.colour, linewidth=width, marker=marker)
        least, most = (pick([pick(y) for _, y in by_style.values()]) for pick in (np.nanmin, np.nanmax))
        limits = (least - 2, most + 2) if channel == Channel.TEMP_C else (0, 1.12 * most or 1)
        axes.set(ylabel=_ROWS[channel], ylim=limits)
        axes.grid(False, axis="x")
        if channel == POWER and limit_w and most > 0.8 * limit_w:
            axes.axhline(limit_w, color=INK, linestyle=(0, (4, 3)), linewidth=0.7)
            axes.annotate("limit", (0, limit_w), (3, 2), axes.get_yaxis_transform(), "offset points", size=7.5)
            axes.set_ylim(0, 1.12 * max(most, limit_w))
    x_label = f"time ({unit})" if x_label == "time" else x_label
    rows[-1].set(xlabel=x_label, xlim=(low / per_unit, max(high, low + 1e-3) / per_unit))
    place.align_ylabels(rows)
