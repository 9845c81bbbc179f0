"""Finds the time in a log that its results leave out."""

from dataclasses import dataclass

import numpy as np

from powerbench.core.trace import Bools, Channel, Floats, Ints
from powerbench.energy.windows import long_gaps
from powerbench.importers.readings.timing import RowTimes, find_pauses
from powerbench.importers.tables.rows import ChannelValues, TableRows

_LOSS_S, _LOSS_STEPS = 10.0, 3
"""Rows that say they have no power show a loss sooner than silence shows a pause."""
_MISSED_STEP = 1.5
"""A gap of over so many usual steps has at least one reading missing."""
_STEPS_SAMPLED = 1000


@dataclass(frozen=True)
class LeftOutTime:
    """One GPU's time that is not counted, for one cause."""

    gpu: str
    cause: Channel
    """`PAUSED_S` or `LOST_S`."""
    seconds: float | None
    """None if the clock went back, which hides how long it was."""
    where: str
    """The first place where it happens, for a note."""


def find_left_out_time(
    gpu: str, rows: TableRows, times: RowTimes, log_span_s: tuple[float, float]
) -> tuple[ChannelValues, list[LeftOutTime]]:
    """Return the channels that mark where a GPU's log starts, pauses and has no power, and the same for the notes."""
    channels: ChannelValues = {}
    left_out = []
    has_power = rows.has_power()
    restarts = times.restarts
    lines = rows.line_numbers
    if has_power.any() and times.is_stamped:
        is_paused = restarts & ~times.went_back
        if is_paused.any():
            paused_s = np.where(is_paused, np.diff(times.t_s), np.nan)
            channels[Channel.PAUSED_S] = np.append(np.nan, paused_s)
            where = _describe_pause(times, lines, row=int(is_paused.argmax()) + 1)
            left_out.append(LeftOutTime(gpu, Channel.PAUSED_S, float(paused_s[is_paused].sum()), where))
        left_out += [LeftOutTime(gpu, Channel.PAUSED_S, None, f"on line {line}") for line in lines[1:][times.went_back]]
    if has_power.any() and times.timing != "rows":
        lost_s, ends_hole = _find_lost_power(times, has_power, log_span_s)
        restarts = restarts | ends_hole[1:]
        if lost_s.any():
            channels[Channel.LOST_S] = np.where(lost_s > 0, lost_s, np.nan)
            row = int((lost_s > 0).argmax())
            if ends_hole[row] or has_power[row + 1 :].any():
                where = f"{format_seconds(lost_s[row])} of GPU {gpu}, before line {lines[row]}"
            else:
                where = f"the last {format_seconds(lost_s[row])} of GPU {gpu}, after line {lines[row]}"
            left_out.append(LeftOutTime(gpu, Channel.LOST_S, float(lost_s.sum()), where))
    channels[Channel.LOG_START] = np.where(np.append(True, restarts), np.float32(1), np.float32(np.nan))
    return channels, left_out


def format_seconds(seconds: float) -> str:
    """Return a time for a note, which always gives it in seconds."""
    return f"{seconds:,.0f} s" if seconds >= 100 else f"{seconds:.3g} s"


def _describe_pause(times: RowTimes, line_numbers: Ints, row: int) -> str:
    """Return where the pause before a row is, with the lengths of the logs on either side of it."""
    first_rows = np.flatnonzero(np.append(True, times.restarts))
    last_rows = np.append(first_rows[1:], len(line_numbers)) - 1
    lengths_s = times.t_s[last_rows] - times.t_s[first_rows]
    later_log = np.searchsorted(first_rows, row)
    before = format_seconds(lengths_s[later_log - 1])
    after = format_seconds(lengths_s[later_log])
    return f"before line {line_numbers[row]}, between logs of {before} and {after}"


def _find_lost_power(times: RowTimes, has_power: Bools, log_span_s: tuple[float, float]) -> tuple[Floats, Bools]:
    """Return the seconds without power next to each row that has some, and which rows end such a hole."""
    lost_s = np.zeros(len(has_power))
    ends_hole = np.zeros(len(has_power), bool)
    known = np.flatnonzero(has_power)
    running_s = times.t_s - times.t_s[0]
    if times.restarts.any():
        running_s[1:] = np.cumsum(np.where(times.restarts, 0.0, np.diff(times.t_s)))
    gaps_s = np.diff(running_s[known])
    missed_step_s = _MISSED_STEP * np.median(gaps_s[:: len(gaps_s) // _STEPS_SAMPLED + 1]) if len(gaps_s) else 1.0
    if 1 < len(known) < len(has_power):
        rows_apart = np.diff(known)
        # Where power is only in every few rows anyway, the rows between them are no loss.
        is_reported = long_gaps(gaps_s, _LOSS_STEPS, _LOSS_S) & (rows_apart > _LOSS_STEPS * np.median(rows_apart))
        spans_restart = np.diff(np.append(0, np.cumsum(times.restarts))[known]) > 0
        is_hole = (rows_apart > 1) & (is_reported | find_pauses(gaps_s) | (spans_restart & (gaps_s > missed_step_s)))
        lost_s[known[1:][is_hole]] = gaps_s[is_hole]
        ends_hole[known[1:][is_hole]] = True
    head_s = running_s[known[0]]
    tail_s = running_s[-1] - running_s[known[-1]]
    if not times.went_back.any():
        # The other GPUs' rows show how long the log is.
        head_s = head_s + times.t_s[0] - log_span_s[0]
        tail_s = tail_s + log_span_s[1] - times.t_s[-1]
    for row, edge_s in ((known[0], head_s), (known[-1], tail_s)):
        if edge_s > missed_step_s:
            lost_s[row] += edge_s
    return lost_s, ends_hole
