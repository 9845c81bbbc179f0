"""Finds the time in a log that its figures leave out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.core.trace import Bools, Channel, Floats, Ints
from powerbench.energy.logged import long_gaps
from powerbench.importers.readings.timing import RowTimes, pauses


@dataclass(frozen=True)
class LeftOut:
    """One GPU's time that is not counted, for one cause."""

    gpu: str
    channel: Channel
    seconds: float | None
    """None if the clock went back, which hides how long."""
    where: str


def account_for_time(
    gpu: str, times: RowTimes, columns: dict[int, NDArray[Any]], lines: Ints, span_s: tuple[float, float]
) -> tuple[dict[int, NDArray[Any]], list[LeftOut]]:
    """The channels that mark where one GPU's log starts, pauses and has no power, and the same for the notes."""
    gaps_s, restarts, known = np.diff(times.t_s), times.restarts, np.zeros(len(lines), bool)
    for channel in {Channel.LOGGED_W, Channel.COUNTER_J} & columns.keys():
        known |= ~np.isnan(columns[channel])
    channels, found = dict[int, NDArray[Any]](), []
    if known.any() and times.timing in ("timestamps", "coarse") and restarts.any():
        if (paused := restarts & ~times.back).any():
            channels[Channel.PAUSED_S] = np.append(np.nan, np.where(paused, gaps_s, np.nan))
            row, starts = int(paused.argmax()), np.flatnonzero(np.append(True, restarts))
            lengths_s = times.t_s[np.append(starts[1:], len(lines)) - 1] - times.t_s[starts]
            before_s, after_s = lengths_s[np.searchsorted(starts, row + 1) - 1 :][:2]
            where = f"before line {lines[row + 1]}, between logs of {seconds(before_s)} and {seconds(after_s)}"
            found.append(LeftOut(gpu, Channel.PAUSED_S, float(gaps_s[paused].sum()), where))
        if times.back.any():
            found.append(LeftOut(gpu, Channel.PAUSED_S, None, f"on line {lines[1:][times.back][0]}"))
    if known.any() and times.timing != "rows":
        lost_s, holes = _lost(times, known, span_s)
        if lost_s.any():
            channels[Channel.LOST_S], row = np.where(lost_s > 0, lost_s, np.nan), int((lost_s > 0).argmax())
            if holes[row] or row == known.argmax() != np.flatnonzero(known)[-1]:
                where = f"{seconds(lost_s[row])} of GPU {gpu}, before line {lines[row]}"
            else:
                where = f"the last {seconds(lost_s[row])} of GPU {gpu}, after line {lines[row]}"
            found.append(LeftOut(gpu, Channel.LOST_S, float(lost_s.sum()), where))
        restarts = restarts | holes[1:]
    channels[Channel.LOG_START] = np.where(np.append(True, restarts), np.float32(1), np.float32(np.nan))
    return channels, found


def _lost(times: RowTimes, known: Bools, span_s: tuple[float, float]) -> tuple[Floats, Bools]:
    """The seconds without power next to each row that has some, and the rows that end such a hole."""
    lost_s, holes, at = np.zeros(len(known)), np.zeros(len(known), bool), np.flatnonzero(known)
    running_s = times.t_s - times.t_s[0]
    if times.restarts.any():
        running_s[1:] = np.cumsum(np.where(times.restarts, 0.0, np.diff(times.t_s)))
    gaps_s = np.diff(running_s[at] if len(at) < len(known) else running_s)
    usual_s = float(np.median(gaps_s[:: len(gaps_s) // 1000 + 1])) if len(gaps_s) else 0.0
    if len(at) < len(known):
        across_restart = np.diff(np.append(0, np.cumsum(times.restarts))[at]) > 0
        # Rows that say they have no power show a loss sooner than silence does, unless power is in few rows anyway.
        rows = np.diff(at)
        told = long_gaps(gaps_s, 3, 10.0) & (rows > 3 * np.median(rows)) if len(rows) else False
        ends = at[1:][(rows > 1) & (told | pauses(gaps_s) | (across_restart & (gaps_s > 1.5 * usual_s)))]
        lost_s[ends], holes[ends] = gaps_s[np.searchsorted(at, ends) - 1], True
    head_s, tail_s = running_s[at[0]], running_s[-1] - running_s[at[-1]]
    if not times.back.any():
        # The other GPUs' rows show how long the log is.
        head_s, tail_s = head_s + times.t_s[0] - span_s[0], tail_s + span_s[1] - times.t_s[-1]
    for row, edge_s in ((at[0], head_s), (at[-1], tail_s)):
        if edge_s > (1.5 * usual_s if len(gaps_s) else 1.0):
            lost_s[row] += edge_s
    return lost_s, holes


def seconds(value: float) -> str:
    """A time for a note, which is always in seconds."""
    return f"{value:,.0f} s" if value >= 100 else f"{value:.3g} s"
