"""The figures of an imported log. docs/logs.md explains them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.energy import CONDITIONS, NOT_MEASURED, Energy
from powerbench.core.flags import Flag, in_order
from powerbench.core.imported import LoggedEnergy, Part
from powerbench.core.trace import Bools, Channel, Floats, Series, Trace
from powerbench.energy import conditions
from powerbench.energy.allowances import (
    allow_for_disagreement,
    allow_for_gap,
    shared_sigma_of_sum_j,
    sigma_of_sum_j,
    unexplained_ratio,
)
from powerbench.energy.screening.screen import Screened
from powerbench.energy.windows.totals import in_series

PLAIN_MEAN = "mean of rows"
_TIMING_FLAGS = {"rows": Flag.NO_TIMES, "interval": Flag.INTERVAL_ASSUMED, "coarse": Flag.COARSE_TIMES}
_LAG_S = 0.35
"""The standard error in the time of a logged power, which on most cards is a mean over the second before."""
_FLOOR = 0.0015
"""Under a steady load, logged power and the counter still differ by this share."""
_FEW_ROWS = 4
_NEAR = 5
_MARGIN_NS, _MARGIN_ROWS = 2 * NS, 32


def plain_mean(trace: Trace, start_ns: int, end_ns: int) -> LoggedEnergy:
    """The figures of a window that need no times: mean, least and peak power, and the GPU's state."""
    watts = trace[Channel.LOGGED_W].between(start_ns, end_ns).values
    if len(watts) == 0:
        return LoggedEnergy(0.0)
    flags = conditions.throttle_flags(trace, start_ns, end_ns, None, None)
    found = LoggedEnergy(
        0.0,
        method=PLAIN_MEAN,
        flags=in_order(flags),
        peak_power_w=float(watts.max()),
        samples=len(watts),
        mean_w=float(watts.mean()),
        least_w=float(watts.min()),
    )
    return conditions.with_conditions(found, trace, start_ns, end_ns)


class LogReading(NamedTuple):
    """The figures of a log or a mark, and how its two sources compare."""

    energy: LoggedEnergy
    gain: float = 1.0
    """The counter's energy over the integral of power, or 1 unless they differ by more than their errors."""


def read_log(screened: Screened, part: Part, mark: tuple[int, int] | None = None) -> LogReading:
    """The figures of one GPU over a whole part of a log, or over a mark in it."""
    trace = screened.trace
    start_ns, end_ns = mark or (part.start_ns, part.end_ns)
    found = plain_mean(trace, max(start_ns, part.start_ns), min(end_ns, part.end_ns))
    power, counter = (
        _around(trace[channel], part, start_ns, end_ns) for channel in (Channel.LOGGED_W, Channel.COUNTER_J)
    )
    rows = power if len(power) else counter
    if len(rows) == 0:
        return LogReading(replace(found, flags=(Flag.SENSOR_GAP if mark else Flag.NO_SENSOR,)))
    ends_ns = [int(each.t_ns[at]) for each in (power, counter) if len(each) for at in (0, -1)]
    starts = trace[Channel.LOG_START].between(min(ends_ns), max(ends_ns))
    flags = {*found.flags, *filter(None, [_TIMING_FLAGS.get(part.timing)])}
    if part.damaged:
        flags.add(Flag.LINES_SKIPPED)
    timed, joined = part.timing != "rows", _joined(rows, starts)
    if np.any(~joined & (rows.t_ns[1:] > start_ns) & (rows.t_ns[:-1] < end_ns)):
        flags.add(Flag.LOGS_JOINED)
    if np.any(np.diff(counter.between(start_ns, end_ns).values) < 0):
        flags.add(Flag.COUNTER_RESET)
    gaps_s = np.diff(rows.t_ns) / NS
    usual_s = float(np.median(gaps_s[joined])) if joined.any() else 0.0
    seen_s = float(np.diff(rows.t_ns.clip(start_ns, end_ns))[joined].sum()) / NS
    inside = joined & (rows.t_ns[1:] > start_ns) & (rows.t_ns[:-1] < end_ns)
    missing = np.zeros(len(gaps_s), bool)
    missing[joined] = long_gaps(gaps_s[joined], 10, 2.0)
    dropped_ends_s = 0.0
    if len(power):
        firsts_s, lasts_s = screened.dropouts_s(Channel.LOGGED_W)
        rows_s = (rows.t_ns - screened.origin_ns) / NS
        middles_s = (rows_s[1:] + rows_s[:-1]) / 2
        missing |= np.searchsorted(firsts_s, middles_s) > np.searchsorted(lasts_s, middles_s)
        if not mark:
            part_s = (np.array([start_ns, end_ns]) - screened.origin_ns) / NS
            for low_s, high_s in ((part_s[0], rows_s[0]), (rows_s[-1], part_s[1])):
                dropped_ends_s += float((lasts_s.clip(low_s, high_s) - firsts_s.clip(low_s, high_s)).sum())
    missing &= inside
    has_gap = timed and bool(missing.any() or dropped_ends_s)
    overlaps_s = np.diff(rows.t_ns.clip(start_ns, end_ns)) / NS
    unseen_s = float(np.minimum(overlaps_s, gaps_s - usual_s).clip(0)[missing].sum())
    duration_s = (end_ns - start_ns) / NS if mark else seen_s + dropped_ends_s if timed else 0.0
    unseen_s += duration_s - seen_s
    if mark and duration_s - seen_s > min(2 * usual_s, duration_s / 4):
        flags.add(Flag.SENSOR_GAP)
        return LogReading(replace(found, duration_s=duration_s, flags=in_order(flags), left_out_s=duration_s - seen_s))
    left_out_s = 0.0 if mark else _left_out_s(trace, part, flags)

    summed = _trapezoid(power, starts, start_ns, end_ns, mark is not None) if timed else None
    counted = _counted(counter, starts, found.samples, mark)
    if counted is None and len(counter) > _FEW_ROWS and not np.ptp(counter.values):
        flags.add(Flag.FROZEN_SENSOR)
    if summed is not None:
        # A mark may reach a row or two past the log, and a log may start or end with rows that read 0.
        summed = replace(summed, energy_j=(summed.energy_j or 0.0) * (duration_s / seen_s))
    gain = unexplained_ratio(counted, summed) if counted and summed else 1.0
    if counted is None and mark and has_gap and unseen_s > duration_s / 2:
        summed = None
    if (found.samples < _FEW_ROWS or duration_s < 2.0) if mark else (timed and len(rows) == 1):
        flags.add(Flag.WINDOW_TOO_SHORT)
    best = counted or summed or Energy(duration_s)
    energy_j, sigma_j = best.energy_j, best.sigma_j
    method = "counter" if counted else found.method if not summed else "trapezoid"
    if method == "trapezoid" and part.timing == "interval":
        method, sigma_j = "assumed-interval", None
    if counted is not None:
        restarted_s, divided_s = _uncounted_s(counter, starts, mark) if mark else (0.0, 0.0)
        dropped = Flag.SENSOR_GAP in screened.flags(Channel.COUNTER_J, start_ns, end_ns)
        has_gap, unseen_s = has_gap or dropped or restarted_s > 0, restarted_s + divided_s
    mean_w = found.mean_w if found.samples or not (energy_j and duration_s) else energy_j / duration_s
    energy = replace(
        found,
        duration_s=duration_s,
        energy_j=energy_j,
        sigma_j=sigma_j,
        method=method,
        flags=in_order(flags),
        mean_w=mean_w,
        left_out_s=left_out_s,
    )
    if has_gap:
        energy = allow_for_gap(energy, unseen_s, screened.ceiling_w)
    return LogReading(allow_for_disagreement(energy, (energy_j or 0.0) / gain, abs(gain - 1)), gain)


def long_gaps(gaps_s: Floats, times: float, least_s: float) -> Bools:
    """Which gaps are over `least_s`, and over so many times the usual one: in the whole log, and on either side."""
    if (found := gaps_s > least_s).any():
        found &= gaps_s > times * np.quantile(gaps_s, 0.5, method="lower")
        at, padded = np.flatnonzero(found), np.pad(gaps_s, _NEAR)
        sides = np.lib.stride_tricks.sliding_window_view(padded, _NEAR)
        found[at] = gaps_s[at] > times * np.maximum(*(np.median(sides[each], axis=1) for each in (at, at + _NEAR + 1)))
    return found


def _around(series: Series, part: Part, start_ns: int, end_ns: int) -> Series:
    """The readings in a window, and enough of its part's on either side to place its edges."""
    first, low, high, last = np.searchsorted(
        series.t_ns, (part.start_ns, start_ns - _MARGIN_NS, end_ns + _MARGIN_NS, part.end_ns + 1)
    )
    rows = slice(max(first, low - _MARGIN_ROWS), min(last, high + _MARGIN_ROWS))
    return Series(series.t_ns[rows], series.values[rows])


def _left_out_s(trace: Trace, part: Part, flags: set[Flag]) -> float | None:
    """The seconds of a part in which the log paused or had no power. The latter add their flag."""
    paused_s, lost_s = (
        trace[each].between(part.start_ns, part.end_ns).values for each in (Channel.PAUSED_S, Channel.LOST_S)
    )
    if len(lost_s):
        flags.add(Flag.POWER_LOST)
    seconds = float(paused_s.sum() + lost_s.sum())
    return None if part.timing == "rows" or (Flag.LOGS_JOINED in flags and not seconds) else seconds


def _joined(rows: Series, starts: Series) -> Bools:
    """For each pair of rows, whether they are of one log, with no pause between them."""
    return np.asarray(np.diff(np.searchsorted(starts.t_ns, rows.t_ns, side="right")) == 0)


def _trapezoid(power: Series, starts: Series, start_ns: int, end_ns: int, is_mark: bool) -> Energy | None:
    """The integral of power, and its standard error. A step may lie anywhere between its two rows."""
    joined = _joined(power, starts)
    if not joined.any():
        return None
    t_s = (power.t_ns - start_ns) / NS
    at_s = t_s.clip(0, (end_ns - start_ns) / NS)
    watts, seconds = np.interp(at_s, t_s, power.values), np.where(joined, np.diff(at_s), 0.0)
    if not seconds.any():
        return None
    energy_j = float(np.einsum("i,i", watts[1:] + watts[:-1], seconds)) / 2
    variance = float(np.square(np.diff(power.values) * seconds).sum()) / 12 + (_FLOOR * energy_j) ** 2
    for edge_s in (0.0, (end_ns - start_ns) / NS) if is_mark else ():
        near = np.interp(edge_s + np.linspace(-0.2, 1.1, 14), t_s, power.values)
        variance += (_LAG_S * float(np.ptp(near))) ** 2
    variance += (0.0 if is_mark else _LAG_S * (watts[-1] - watts[0])) ** 2
    return Energy(float(seconds.sum()), energy_j, math.sqrt(variance))


def _counted(counter: Series, starts: Series, rows: int, mark: tuple[int, int] | None) -> Energy | None:
    """The counter's rise, and its standard error. It moves in jumps, so each end is off by part of a jump."""
    joined = _joined(counter, starts)
    rises_j = np.where(joined, np.diff(counter.values), 0.0)
    if not (rising := rises_j > 0).any():
        return None
    sigma_j = math.sqrt(float(np.square(rises_j[rising]).mean()) / 6)
    if mark is None:
        # A counter that only a few of the rows have does not tell of the whole log.
        ends = np.searchsorted(starts.t_ns, counter.t_ns[[0, -1]], side="right")
        whole = Energy(0.0, float(rises_j.sum()), sigma_j * math.sqrt(1 + np.ptp(ends)))
        return whole if 2 * len(counter) >= rows else None
    new = np.flatnonzero(np.append(True, rising | ~joined))
    t_ns = counter.t_ns[new]
    inside = np.count_nonzero((t_ns > mark[0]) & (t_ns < mark[1]))
    if (rows and inside < 10) or t_ns[0] > mark[0] or t_ns[-1] < mark[1]:
        return None
    overlaps_ns = np.diff(t_ns.clip(*mark))
    if not (counted_ns := int(overlaps_ns[joined[new[1:] - 1]].sum())):
        return None
    # Each rise is spread evenly between its two times. The time across a restart takes the mean power of the rest.
    energy_j = float(rises_j[new[1:] - 1] @ (overlaps_ns / np.diff(t_ns).clip(1)))
    return Energy((mark[1] - mark[0]) / NS, energy_j * ((mark[1] - mark[0]) / counted_ns), sigma_j)


def _uncounted_s(counter: Series, starts: Series, mark: tuple[int, int]) -> tuple[float, float]:
    """Return a mark's seconds across restarts of the counter, and those in gaps that the mark's ends divide."""
    joined = _joined(counter, starts)
    new = np.flatnonzero(np.append(True, (np.diff(counter.values) > 0) | ~joined))
    widths_s, overlaps_s = np.diff(counter.t_ns[new]) / NS, np.diff(counter.t_ns[new].clip(*mark)) / NS
    divided_s = np.minimum(overlaps_s, widths_s - overlaps_s)[widths_s > 2 * np.median(widths_s)]
    return float(overlaps_s[~joined[new[1:] - 1]].sum()), float(divided_s.sum())


def over_parts(parts: Sequence[LoggedEnergy]) -> LoggedEnergy:
    """The sum of one GPU's figures over several logs. What one of them lacks, the sum lacks."""
    if len(told := [each for each in parts if each.method != NOT_MEASURED]) < 2:
        return (told or parts)[0]
    weighed = in_series([replace(each, duration_s=float(each.samples or 1), energy_j=1.0) for each in told])
    sampled = [each for each in told if each.samples]
    samples, counted = sum(each.samples for each in told), [each for each in told if each.samples != 1]
    known = bool(counted) and all(each.energy_j is not None for each in counted)
    return LoggedEnergy(
        sum(each.duration_s for each in counted) if all(each.duration_s for each in counted) else 0.0,
        sum(each.energy_j or 0.0 for each in counted) if known else None,
        sigma_of_sum_j(counted) if all(each.sigma_j is not None for each in counted) and known else None,
        weighed.method,
        in_order((*weighed.flags, Flag.LOGS_JOINED)),
        weighed.peak_power_w or None,
        **{name: getattr(weighed, name) for name in CONDITIONS},
        shared_sigma_j=shared_sigma_of_sum_j(counted),
        samples=samples,
        left_out_s=sum(each.left_out_s or 0.0 for each in told) or None,
        mean_w=sum((each.mean_w or 0.0) * each.samples for each in sampled) / samples if samples else None,
        least_w=min((each.least_w or 0.0 for each in sampled), default=None),
    )
