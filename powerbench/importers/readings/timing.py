"""When a log's rows were written, and where it pauses or starts again."""

from dataclasses import dataclass

import numpy as np

from powerbench.core.errors import LogError
from powerbench.core.imported import Timing
from powerbench.core.trace import Bools, Floats, Ints
from powerbench.energy.logged import long_gaps
from powerbench.importers.times.stamps import (
    WRAP_S,
    ClockKind,
)

SAME_S = 0.0005
"""Rows that are closer than this share a timestamp."""


@dataclass(frozen=True)
class RowTimes:
    """The times of one GPU's rows."""

    t_s: Floats
    timing: Timing
    restarts: Bools
    """For each row but the first, whether the time before it is not part of the log."""
    back: Bools
    """For each row but the first, whether time went back before it. Later rows no longer have their own times."""


def resolve_dates(
    month_first: Floats, day_first: Floats, lines: Ints, kind: ClockKind, wanted: bool | None
) -> tuple[Floats, float]:
    """The rows' times, and what to add to them if day and month may be the other way round."""
    readings = [month_first, day_first] if wanted is None else [day_first if wanted else month_first]
    if not (valid := [each for each in readings if not np.isnan(each).any()]):
        line = lines[np.isnan(readings[-1]).argmax()]
        raise LogError(
            f"the date on line {line} does not fit " + ("--date-order" if wanted is not None else "the others")
        )
    apart_s = valid[-1] - valid[0]
    if np.ptp(apart_s) > 1:
        line = lines[(np.abs(apart_s - apart_s[0]) > 1).argmax()]
        raise LogError(f"the date on line {line} may have its day or its month first. Give --date-order dmy or mdy.")
    t_s = valid[0]
    if wrap_s := WRAP_S.get(kind):
        t_s = t_s + wrap_s * np.cumsum(np.diff(t_s, prepend=t_s[0]) < -wrap_s / 2)
    return t_s, round(float(apart_s[0]))


def time_rows(
    t_s: Floats | None, lines: Ints, after_header: Bools, interval_s: float | None, counted: bool
) -> RowTimes:
    """Times rows by their stamps, or else by their count. `counted` stamps are bare numbers, which may be no clock."""
    if t_s is not None and (timed := _by_stamps(t_s, lines, after_header, interval_s is not None, counted)):
        return timed
    never = np.zeros(len(lines) - 1, bool)
    return RowTimes(
        np.arange(len(lines), dtype=float) * (interval_s or 1.0), "interval" if interval_s else "rows", never, never
    )


def _by_stamps(t_s: Floats, lines: Ints, after_header: Bools, has_interval: bool, counted: bool) -> RowTimes | None:
    gaps_s = np.diff(t_s)
    back = gaps_s < -SAME_S
    same = ~back & (gaps_s < 5e-7)
    backs = np.count_nonzero(back & ~after_header)
    # How long each row's work took rises and falls, though it may be by less than a stamp's jitter.
    falls = np.count_nonzero((gaps_s < 0) & ~after_header) if counted else 0
    if backs > max(0.05 * len(gaps_s), 3) or falls > 0.2 * len(gaps_s):
        line = lines[1:][back if backs else gaps_s < 0][0]
        raise LogError(
            f"its rows are not in order of time, as on line {line}. Sort them by time, or give "
            "--time-column if another column is the clock, or --gpu-column if they are of several GPUs."
        )
    forward = np.flatnonzero(~back & ~same)
    restarts = back.copy()
    restarts[forward] = pauses(gaps_s[forward], after_header[forward])
    if back.any():
        apart_s = 60 + (20 * float(np.median(gaps_s[forward])) if len(forward) else 0.0)
        t_s = t_s + np.append(0.0, np.cumsum(np.where(back, apart_s - gaps_s, 0.0)))
    t_s = np.maximum.accumulate(t_s)
    if not _are_coarse(same, gaps_s[forward]):
        return RowTimes(t_s, "timestamps", restarts, back)
    spread_s = None if has_interval else _spread(t_s, same, restarts)
    return None if spread_s is None else RowTimes(spread_s, "coarse", restarts, back)


def _are_coarse(same: Bools, forward_s: Floats) -> bool:
    """Whether rows share their stamps for want of digits, and not because some came at once."""
    if same.sum() <= 0.1 * len(same):
        return False
    if len(forward_s) < 3:
        return True
    tick_s = np.gcd.reduce(np.round(1000 * forward_s).astype(np.int64)) / 1000
    return bool(np.count_nonzero(np.diff(same, prepend=False) & same) > 1 and tick_s > 0.4 * np.median(forward_s))


def pauses(gaps_s: Floats, after_header: Bools | None = None) -> Bools:
    """Which gaps between rows are too long to bridge. A script whose steps vary may well wait for a minute."""
    found = long_gaps(gaps_s, 10, 10.0)
    if np.count_nonzero(found) > max(len(gaps_s) / 5, 3):
        # Where rows come in bunches, the waits between those are the usual step.
        found &= gaps_s > 60
    if found.any():
        short_s, long_s = np.quantile(gaps_s[~found], (0.1, 0.9)) if not found.all() else (1.0, 1.0)
        found &= (long_s < 3 * short_s) | (gaps_s > 60)
    if after_header is not None and after_header.any():
        found |= after_header & long_gaps(gaps_s, 3, 1.0)
    return found


def _spread(t_s: Floats, same: Bools, restarts: Bools) -> Floats | None:
    """Rows that share a stamp, evenly over its tick. A log fills only part of its first tick and of its last."""
    firsts = np.flatnonzero(np.append(True, ~same))
    counts, tick_s = np.diff(firsts, append=len(t_s)), np.diff(t_s[firsts], append=np.inf)
    opens = np.append(True, restarts)[firsts]
    closes = np.append(opens[1:], True)
    if not (inner := ~opens & ~closes).any():
        return None
    usual_s = tick_s[inner].sum() / counts[inner].sum()
    step_s = np.where(inner, tick_s / counts, np.minimum(usual_s, tick_s / counts))
    start_s = t_s[firsts] + np.where(opens & ~closes, tick_s - counts * step_s, 0.0)
    places = np.arange(len(t_s)) - np.repeat(firsts, counts)
    return np.asarray(np.repeat(start_s, counts) + places * np.repeat(step_s, counts))


def without_strays(counter_j: Floats) -> Floats:
    """The counter without values that are out of order between two that are in order: those were garbled."""
    at = np.flatnonzero(~np.isnan(counter_j))
    before, value, after = counter_j[at[:-2]], counter_j[at[1:-1]], counter_j[at[2:]]
    cleaned = counter_j.copy()
    cleaned[at[1:-1][(before <= after) & ((value < before) | (value > after))]] = np.nan
    return cleaned


def counter_restarts(counter_j: Floats, power_w: Floats | None, after_header: Bools, t_s: Floats | None) -> Bools:
    """Where the counter shows that another log starts. Its rise over the power tells how long a row took."""
    at = np.flatnonzero(~np.isnan(counter_j))
    rise_j, restarts = np.diff(counter_j[at]), np.zeros(len(after_header), bool)
    jumped = rise_j < 0
    if (rising := rise_j > 0).any():
        known_w = np.ones(len(at)) if power_w is None else np.nan_to_num(power_w[at], nan=np.inf).clip(1.0)
        took_s = rise_j / np.maximum(known_w[1:], known_w[:-1]) / np.diff(at)
        usual_s = float(np.quantile(took_s[rising], 0.5, method="lower"))
        headed = np.diff(np.append(0, np.cumsum(after_header))[at]) > 0
        if t_s is None:
            # dcgmi repeats its header, so one that starts a new log shows only in a rise beyond all others.
            longest_s = float(took_s[rising & ~headed].max(initial=0.0)) or 5 * usual_s
            jumped |= (headed & (took_s > max(2 * longest_s, 1.0))) | (took_s > max(100 * usual_s, 60.0))
        elif power_w is not None:
            jumped |= took_s > 100 * np.diff(t_s[at]) + 60
    restarts[at[1:][jumped] - 1] = True
    return restarts
