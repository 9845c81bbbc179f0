"""The figures of a whole log or a mark, taken straight from its rows with no model of the sensor."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.energy import Energy
from powerbench.core.flags import Flag, in_order
from powerbench.core.imported import LoggedEnergy, Part
from powerbench.core.trace import Channel, Trace
from powerbench.energy import conditions
from powerbench.energy.allowances import allow_for_disagreement, allow_for_gap, unexplained_ratio
from powerbench.energy.screening.screen import ScreenedTrace
from powerbench.energy.windows.logs.integrals import counter_rise_over_log, counter_rise_over_mark, power_integral
from powerbench.energy.windows.logs.rows import LogWindow

_TIMING_FLAGS = {"rows": Flag.NO_TIMES, "interval": Flag.INTERVAL_ASSUMED, "coarse": Flag.COARSE_TIMES}
_FEW_ROWS = 4
"""A mark with fewer rows than this is too short, and a counter is frozen if it stands still for more."""
_SHORTEST_MARK_S = 2.0
"""A mark is too short if it is under twice the second over which most cards average their logged power."""
_OVERHANG_ROWS, _OVERHANG_SHARE = 2, 0.25
"""A mark gets a figure if it reaches past the log by no more than this many rows, and this share of itself."""


class ComparedEnergy(NamedTuple):
    """The figures of a log or a mark, and how its two sources compare."""

    energy: LoggedEnergy
    gain: float
    """The counter's energy over the integral of power, or 1 unless they differ by more than their errors."""


def mean_of_rows(trace: Trace, start_ns: int, end_ns: int) -> LoggedEnergy:
    """Return the figures of a window that need no times: its mean, least and peak power, and the GPU's state."""
    power_w = trace[Channel.LOGGED_W].between(start_ns, end_ns).values
    if len(power_w) == 0:
        return LoggedEnergy(duration_s=0.0)
    energy = LoggedEnergy(
        duration_s=0.0,
        method="mean of rows",
        flags=in_order(conditions.throttle_flags(trace, start_ns, end_ns)),
        peak_power_w=float(power_w.max()),
        samples=len(power_w),
        mean_w=float(power_w.mean()),
        least_w=float(power_w.min()),
    )
    return conditions.with_conditions(energy, trace, start_ns, end_ns)


def whole_log_energy(screened: ScreenedTrace, part: Part) -> ComparedEnergy:
    """Return one GPU's figures over a whole part of a log, from its counter if it has one and else from its power."""
    window = LogWindow.of(screened, part, part.start_ns, part.end_ns)
    if window is None:
        return ComparedEnergy(LoggedEnergy(duration_s=0.0, flags=(Flag.NO_SENSOR,)), gain=1.0)
    energy = _with_left_out_time(_described(window, part), screened.trace, part)

    integral = unseen_s = None
    if part.timing != "rows":
        unseen_s, ends_s = window.missing_s(), window.dropouts_at_ends_s()
        if ends_s:
            unseen_s = (unseen_s or 0.0) + ends_s
        energy = replace(energy, duration_s=window.covered_s + ends_s)
        integral = power_integral(window, energy.duration_s, is_mark=False)
        if len(window.rows) == 1:
            energy = energy.flagged(Flag.WINDOW_TOO_SHORT)
    counted = counter_rise_over_log(window, energy.duration_s)
    if counted is not None and (unseen_s is not None or _counter_drops_out(window)):
        unseen_s = 0.0
    return _with_joules(energy, window, part, counted=counted, integral=integral, unseen_s=unseen_s)


def plain_mark_energy(screened: ScreenedTrace, part: Part, start_ns: int, end_ns: int) -> LoggedEnergy:
    """Return one GPU's figures over a mark, from the counter if it moves often enough and else from power's integral.

    A mark that the log does not cover, or that lies mostly in a gap, gets no joules.
    """
    window = LogWindow.of(screened, part, start_ns, end_ns)
    if window is None:
        return LoggedEnergy(duration_s=0.0, flags=(uncovered_flag(part, start_ns, end_ns),))
    duration_s = (end_ns - start_ns) / NS
    energy = replace(_described(window, part), duration_s=duration_s, left_out_s=0.0)
    uncovered_s = duration_s - window.covered_s
    if uncovered_s > min(_OVERHANG_ROWS * window.usual_row_s, _OVERHANG_SHARE * duration_s):
        return replace(energy, left_out_s=uncovered_s).flagged(uncovered_flag(part, start_ns, end_ns))
    if energy.samples < _FEW_ROWS or duration_s < _SHORTEST_MARK_S:
        energy = energy.flagged(Flag.WINDOW_TOO_SHORT)

    integral = unseen_s = None
    if part.timing != "rows":
        integral = power_integral(window, duration_s, is_mark=True)
        unseen_s = window.missing_s()
    counted = counter_rise_over_mark(window, has_power=energy.samples > 0)
    if counted is not None:
        if unseen_s is not None or counted.across_restarts_s or _counter_drops_out(window):
            unseen_s = counted.across_restarts_s + counted.in_divided_gaps_s
        return _with_joules(energy, window, part, counted=counted.energy, integral=integral, unseen_s=unseen_s).energy
    if unseen_s is not None:
        unseen_s += uncovered_s
        if unseen_s > duration_s / 2:
            integral = None
    return _with_joules(energy, window, part, counted=None, integral=integral, unseen_s=unseen_s).energy


def uncovered_flag(part: Part, start_ns: int, end_ns: int) -> Flag:
    """Return why a log does not cover a mark: the mark reaches beyond it, or readings are missing inside it."""
    return Flag.OUTSIDE_LOG if start_ns < part.start_ns or end_ns > part.end_ns else Flag.SENSOR_GAP


def _described(window: LogWindow, part: Part) -> LoggedEnergy:
    """Return the mean of a window's rows, with the flags for its log's timing, damage, pauses and counter resets."""
    start_ns, end_ns = window.start_ns, window.end_ns
    energy = mean_of_rows(window.screened.trace, max(start_ns, part.start_ns), min(end_ns, part.end_ns))
    flags = []
    if part.timing in _TIMING_FLAGS:
        flags.append(_TIMING_FLAGS[part.timing])
    if part.damaged:
        flags.append(Flag.LINES_SKIPPED)
    if window.spans_several_logs():
        flags.append(Flag.LOGS_JOINED)
    if np.any(np.diff(window.counter.between(start_ns, end_ns).values) < 0):
        flags.append(Flag.COUNTER_RESET)
    return energy.flagged(*flags)


def _with_left_out_time(energy: LoggedEnergy, trace: Trace, part: Part) -> LoggedEnergy:
    """Add the seconds in which a part of a log paused or had no power, which are None if its times do not tell."""
    paused_s = trace[Channel.PAUSED_S].between(part.start_ns, part.end_ns).values
    lost_s = trace[Channel.LOST_S].between(part.start_ns, part.end_ns).values
    if len(lost_s):
        energy = energy.flagged(Flag.POWER_LOST)
    left_out_s = float(paused_s.sum() + lost_s.sum())
    unknown = part.timing == "rows" or (Flag.LOGS_JOINED in energy.flags and not left_out_s)
    return replace(energy, left_out_s=None if unknown else left_out_s)


def _counter_drops_out(window: LogWindow) -> bool:
    """Return whether the counter falsely reads 0 anywhere in a window."""
    return Flag.SENSOR_GAP in window.screened.fault_flags(Channel.COUNTER_J, window.start_ns, window.end_ns)


def _with_joules(
    energy: LoggedEnergy,
    window: LogWindow,
    part: Part,
    *,
    counted: Energy | None,
    integral: Energy | None,
    unseen_s: float | None,
) -> ComparedEnergy:
    """Add the counter's joules, or else those of power's integral, and allow for gaps and for the two disagreeing.

    `unseen_s` is the time that the source which is used did not see, or None if no readings are missing.
    """
    if counted is None and len(window.counter) > _FEW_ROWS and not np.ptp(window.counter.values):
        energy = energy.flagged(Flag.FROZEN_SENSOR)
    best = counted or integral
    if best is not None:
        energy = replace(energy, energy_j=best.energy_j, sigma_j=best.sigma_j, method=best.method)
        if counted is None and part.timing == "interval":
            energy = replace(energy, sigma_j=None, method="assumed-interval")
        if not energy.samples and best.energy_j and energy.duration_s:
            energy = replace(energy, mean_w=best.power_w)
    if unseen_s is not None:
        energy = allow_for_gap(energy, unseen_s, window.screened.ceiling_w)
    gain = unexplained_ratio(counted, integral) if counted and integral else 1.0
    return ComparedEnergy(allow_for_disagreement(energy, 1 / gain, largest_share=abs(gain - 1)), gain)
