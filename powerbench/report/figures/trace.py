"""Plots power, clock and temperature over time."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from powerbench.core.clock import NS
from powerbench.core.formats import shortened
from powerbench.core.run import WHOLE_RECORDING
from powerbench.core.trace import Channel, Floats, Series
from powerbench.report.figures.panels import INK, SHADE
from powerbench.report.figures.shading import PhaseShading
from powerbench.report.traces import FOREVER_NS, POWER, TimeAxis, traces_to_plot
from powerbench.results.charts import Panel, PlotGroup, SeriesStyle
from powerbench.results.records import LoadedRun
from powerbench.stats.thinning import thinned

_Y_LABELS: dict[int, str] = {POWER: "power (W)", Channel.SM_MHZ: "clock (MHz)", Channel.TEMP_C: "temp. (°C)"}
"""The channels that are plotted, from top to bottom."""
_THINNING_SLICES = 900
"""A line keeps the lowest and the highest reading in each of so many slices of time."""
_MOST_DEVICES = 8
_MOST_STRIPES = 200
"""More shaded spans than this would only make a pattern of their own, so close ones are joined."""
_CLOSE_UP_TRIALS = 12
_NEAR_LIMIT = 0.8
"""The power limit is drawn only if power exceeds this share of it."""
_Points = dict[SeriesStyle, tuple[Floats, Floats]]
"""Each device's times in seconds and values, for one channel."""


def trace_groups(runs: Sequence[LoadedRun]) -> list[PlotGroup]:
    """Make a group for each run, with a plot of its power, clock and temperature over time."""
    return [_trace_group(run, number, is_one_of_several=len(runs) > 1) for number, run in enumerate(runs)]


def _trace_group(run: LoadedRun, number: int, is_one_of_several: bool) -> PlotGroup:
    """Make the plots of one run's readings over time: all of it, and for a long plan a close-up of a few trials."""
    manifest = run.stored.manifest
    trials = run.stored.trials
    name = f"trace-{number + 1}" if is_one_of_several else "trace"
    traces, axis = traces_to_plot(run.stored, _Y_LABELS, _THINNING_SLICES)
    ids = manifest.ids or ("0",)
    styles = [
        SeriesStyle(f"{device_id}: {device.name}", index if len(ids) > 1 else number)
        for index, (device_id, device) in enumerate(zip(ids, manifest.devices, strict=True))
    ][:_MOST_DEVICES]
    measured = run.result.measured
    shading = PhaseShading(run.result, measured, axis) if measured and len(measured.windows.label) else None
    if shading and not shading.styles:
        shading = None
    named = [window for window in run.stored.windows if window.name != WHOLE_RECORDING and window.end_ns > 0]
    marks = trials or ([] if shading else [window for window in named if not run.result.is_aside(window.name)])
    starts_s = axis.seconds([mark.start_ns for mark in marks])
    ends_s = axis.seconds([mark.end_ns for mark in marks])
    shaded_s = np.column_stack([starts_s, ends_s])
    limits_w = {device.power_limit_w for device in manifest.devices}
    limit_w = limits_w.pop() if len(limits_w) == 1 else None

    def panel_between(
        suffix: str, title: str, start_ns: int, end_ns: int, channels: Iterable[int] = _Y_LABELS
    ) -> list[Panel]:
        """Return one panel of the readings between two times, or none if there are no readings."""
        lines: dict[int, _Points] = {}
        for channel in channels:
            for style, trace in zip(styles, traces, strict=False):
                series = trace[channel].between(start_ns, end_ns)
                if len(series):
                    lines.setdefault(channel, {})[style] = _line_points(series, axis)
        draw = partial(_draw_trace, lines, shaded_s, shading, _x_label(run), limit_w)
        return [Panel(name + suffix, title, draw, height_in=1.7 + 0.75 * len(lines), wide=True)] if lines else []

    panels = panel_between("", f"All of {shortened(run.label)}", -FOREVER_NS, FOREVER_NS)
    if len(trials) > 5 * _CLOSE_UP_TRIALS and not is_one_of_several:
        middle = len(trials) // 2
        first, last = trials[middle], trials[middle + _CLOSE_UP_TRIALS - 1]
        title = f"{_CLOSE_UP_TRIALS} trials from its middle"
        panels += panel_between("-close-up", title, first.began_ns, last.end_ns + NS // 10)
    if shading and not is_one_of_several and (close_up_ns := shading.close_up_ns()):
        panels += panel_between("-close-up", "A few windows from its middle", *close_up_ns, channels=[POWER])
    heading = f"Trace of {run.label}" if is_one_of_several else "Trace"
    caption = _caption(run, len(marks), axis)
    if shading:
        caption += (
            " Shading marks the phases. Where they are too short to tell apart, its heights are their shares of time."
        )
    return PlotGroup(name, heading, caption, panels, styles, run.simulated, shades=shading.styles if shading else ())


def _x_label(run: LoadedRun) -> str:
    """Return what a run's horizontal axis counts: time, or rows if it was imported from logs that tell no times."""
    imported = run.stored.manifest.imported
    has_no_times = [part.timing == "rows" for part in imported.parts] if imported else []
    if not any(has_no_times):
        return "time"
    return "row of the log" if all(has_no_times) else "seconds, or rows where a log has no times"


def _caption(run: LoadedRun, mark_count: int, axis: TimeAxis) -> str:
    """Write the caption of a run's trace, which explains its thinning and shading, and says what is left out."""
    manifest = run.stored.manifest
    caption = "The sensor's readings. Thinning keeps the lowest and the highest of each slice of time."
    if mark_count:
        shaded = "the part of each trial that counts" if run.stored.trials else "the named windows"
        caption += f" Shading marks {shaded}."
    if mark_count > _MOST_STRIPES:
        caption += " Where they are too close to tell apart, it joins them."
    if any(setting.probes for setting in manifest.settings):
        caption += " Load before the first trial finds how it behaves at the power limit."
    if len(axis.starts_ns) > 1:
        caption += " Its stretches are set end to end."
    if len(manifest.ids) > _MOST_DEVICES:
        caption += f" These are the first {_MOST_DEVICES} of {len(manifest.ids)} GPUs."
    return caption


def _line_points(series: Series, axis: TimeAxis) -> tuple[Floats, Floats]:
    """Return a series' thinned times in seconds and its values, with a NaN that breaks the line at each long gap."""
    on_axis_ns = np.maximum.accumulate((axis.seconds(series.t_ns) * NS).astype(np.int64))
    points = thinned(Series(on_axis_ns, series.values), _THINNING_SLICES)
    gaps_ns = np.diff(points.t_ns)
    usual_gap_ns = np.median(gaps_ns) if len(gaps_ns) else 0
    longest_joined_ns = max(10 * usual_gap_ns, 3 * gaps_ns.sum() / _THINNING_SLICES)
    breaks = np.flatnonzero(gaps_ns > longest_joined_ns) + 1
    return np.insert(points.t_ns / NS, breaks, np.nan), np.insert(points.values, breaks, np.nan)


def _draw_trace(
    lines: dict[int, _Points],
    shaded_s: Floats,
    shading: PhaseShading | None,
    x_label: str,
    limit_w: float | None,
    figure: FigureBase,
) -> None:
    """Draw each channel's readings over time, one plot above the other, over grey spans `shaded_s` or phases."""
    heights = [2.4 if channel == POWER else 1 for channel in lines]
    plots = figure.subplots(len(lines), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    all_times_s = np.concatenate([times_s for points in lines.values() for times_s, _ in points.values()])
    start_s = max(float(np.nanmin(all_times_s)), 0.0)
    end_s = float(np.nanmax(all_times_s))
    unit_s = 1
    if x_label == "time":
        unit, unit_s = _time_unit(end_s - start_s)
        x_label = f"time ({unit})"
    stripes = shaded_s[(shaded_s[:, 1] > start_s) & (shaded_s[:, 0] < end_s)] / unit_s
    if len(stripes) > _MOST_STRIPES:
        stripes = _join_close_spans(stripes, widest_gap=(end_s - start_s) / unit_s / _MOST_STRIPES)
    for axes, (channel, points) in zip(plots, lines.items(), strict=True):
        if len(stripes):
            corners = np.repeat(stripes.ravel(), 2), np.tile([0, 1, 1, 0], len(stripes))
            axes.fill(*corners, transform=axes.get_xaxis_transform(), color=SHADE, linewidth=0, zorder=0)
        _draw_channel(axes, channel, points, unit_s, limit_w)
    end_s = max(end_s, start_s + 1e-3)
    if shading:
        shading.draw(plots[0], start_s, end_s, unit_s)
        # A line that fills its plot would hide the shading.
        for line in plots[0].lines:
            line.set_alpha(0.55 if np.size(line.get_xdata()) > _THINNING_SLICES else None)
    plots[-1].set(xlabel=x_label, xlim=(start_s / unit_s, end_s / unit_s))
    figure.align_ylabels(plots)


def _draw_channel(axes: Axes, channel: int, points: _Points, unit_s: int, limit_w: float | None) -> None:
    """Draw one channel's line for each device. Power also gets a dashed line at its limit, if it comes near that."""
    for style, (times_s, values) in points.items():
        width = 0.6 if len(times_s) > 600 else 1.0
        marker = "." if len(times_s) < 20 else None
        axes.plot(times_s / unit_s, values, color=style.colour, linewidth=width, marker=marker)
    lowest = np.nanmin([np.nanmin(values) for _, values in points.values()])
    highest = np.nanmax([np.nanmax(values) for _, values in points.values()])
    limits = (lowest - 2, highest + 2) if channel == Channel.TEMP_C else (0, 1.12 * highest or 1)
    axes.set(ylabel=_Y_LABELS[channel], ylim=limits)
    axes.grid(False, axis="x")
    if channel == POWER and limit_w and highest > _NEAR_LIMIT * limit_w:
        axes.axhline(limit_w, color=INK, linestyle=(0, (4, 3)), linewidth=0.7)
        axes.annotate(
            "limit",
            (0, limit_w),
            xytext=(3, 2),
            xycoords=axes.get_yaxis_transform(),
            textcoords="offset points",
            size=7.5,
        )
        axes.set_ylim(0, 1.12 * max(highest, limit_w))


def _time_unit(duration_s: float) -> tuple[str, int]:
    """Choose hours, minutes or seconds for an axis of this length. Return the unit's symbol and its seconds."""
    if duration_s > 3 * 3600:
        return "h", 3600
    return ("min", 60) if duration_s > 20 * 60 else ("s", 1)


def _join_close_spans(spans: Floats, widest_gap: float) -> Floats:
    """Merge the spans, each a row of a start and an end, that overlap or are at most `widest_gap` apart."""
    spans = spans[np.argsort(spans[:, 0])]
    ends = np.maximum.accumulate(spans[:, 1])
    is_apart = spans[1:, 0] - ends[:-1] > widest_gap
    return np.column_stack((spans[np.append(True, is_apart), 0], ends[np.append(is_apart, True)]))
