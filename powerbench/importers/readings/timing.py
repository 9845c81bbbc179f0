"""Works out when one GPU's rows were written, and where its log pauses or starts again."""

from dataclasses import dataclass

import numpy as np

from powerbench.core.errors import LogError
from powerbench.core.imported import Timing
from powerbench.core.trace import Bools, Floats, Ints
from powerbench.energy.windows import long_gaps
from powerbench.importers.times.stamps import WRAP_S, ClockKind

JITTER_S = 0.0005
"""Rows that are closer than this are of one moment. It is half of the last digit of nvidia-smi's stamps."""
_SAME_STAMP_S = 5e-7
"""Times are kept to the microsecond."""
_MOST_SETBACKS, _MOST_SETBACK_SHARE = 3, 0.05
"""A clock that goes back more often than both of these is not that of appended logs."""
_MOST_FALLING_SHARE = 0.2
"""A count that falls in more rows than this is how long each row's work took, and no clock."""
_PAUSE_S, _PAUSE_STEPS = 10.0, 10
"""A gap over both so many seconds and so many usual steps is a pause. A sampler's stalls are shorter."""
_PAUSE_AT_HEADER_S, _PAUSE_AT_HEADER_STEPS = 1.0, 3
"""A new header suggests a new log, so a shorter gap is enough there."""
_UNEVEN_PAUSE_S = 60
"""A script whose steps vary may well wait for this long between two rows."""
_LEAST_SHARED_STAMPS = 0.1
"""A smaller share of rows that repeat a stamp is chance."""


@dataclass(frozen=True)
class RowTimes:
    """The times of one GPU's rows."""

    t_s: Floats
    timing: Timing
    restarts: Bools
    """For each row but the first, whether the time before it is not part of the log."""
    went_back: Bools
    """For each row but the first, whether the clock went back before it. Later rows no longer have their own times."""

    @property
    def is_stamped(self) -> bool:
        """Whether the times are from the log's timestamps, and not from counting its rows."""
        return self.timing in ("timestamps", "coarse")


def resolve_dates(times_s: Floats, line_numbers: Ints, kind: ClockKind, day_first: bool | None) -> tuple[Floats, float]:
    """Return the rows' times in one date order, and the seconds to add to them if the other order fits as well.

    `times_s` has a row for each order, as `parse_times` gives it. A time of day runs on past midnight.
    """
    orders = list(times_s) if day_first is None else [times_s[int(day_first)]]
    valid = [t_s for t_s in orders if not np.isnan(t_s).any()]
    if not valid:
        line = line_numbers[np.isnan(orders[-1]).argmax()]
        raise LogError(f"the date on line {line} does not fit {'the others' if day_first is None else '--date-order'}")
    t_s = valid[0]
    shifts_s = valid[-1] - valid[0]
    if np.ptp(shifts_s) > 1:
        line = line_numbers[(np.abs(shifts_s - shifts_s[0]) > 1).argmax()]
        raise LogError(f"the date on line {line} may have its day or its month first. Give --date-order dmy or mdy.")
    wrap_s = WRAP_S.get(kind)
    if wrap_s:
        t_s = t_s + wrap_s * np.cumsum(np.diff(t_s, prepend=t_s[0]) < -wrap_s / 2)
    return t_s, round(float(shifts_s[0]))


def time_by_count(row_count: int, interval_s: float | None) -> RowTimes:
    """Return evenly spaced times for rows that have none. With no interval they only count the rows."""
    never = np.zeros(row_count - 1, bool)
    t_s = np.arange(row_count, dtype=float) * (interval_s or 1.0)
    return RowTimes(t_s, "interval" if interval_s else "rows", restarts=never, went_back=never)


def check_in_order(t_s: Floats, line_numbers: Ints, after_header: Bools, *, is_plain_count: bool) -> None:
    """Refuse times that go back too often, other than at a header, to be the clock of a log."""
    gaps_s = np.diff(t_s)
    went_back = gaps_s < -JITTER_S
    fell = gaps_s < 0
    setbacks = np.count_nonzero(went_back & ~after_header)
    falls = np.count_nonzero(fell & ~after_header) if is_plain_count else 0
    if setbacks > max(_MOST_SETBACK_SHARE * len(gaps_s), _MOST_SETBACKS) or falls > _MOST_FALLING_SHARE * len(gaps_s):
        line = line_numbers[1:][went_back if setbacks else fell][0]
        raise LogError(
            f"its rows are not in order of time, as on line {line}. Sort them by time, or give "
            "--time-column if another column is the clock, or --gpu-column if they are of several GPUs."
        )


def time_by_stamps(t_s: Floats, after_header: Bools, *, may_spread: bool) -> RowTimes | None:
    """Return the rows' times from their stamps, or None if those are too coarse to tell them.

    With `may_spread`, rows that share a stamp for want of digits are spread evenly over its tick.
    """
    gaps_s = np.diff(t_s)
    went_back = gaps_s < -JITTER_S
    is_same = ~went_back & (gaps_s < _SAME_STAMP_S)
    is_forward = ~went_back & ~is_same
    forward_s = gaps_s[is_forward]
    restarts = went_back.copy()
    restarts[is_forward] = find_pauses(forward_s) | (
        after_header[is_forward] & long_gaps(forward_s, _PAUSE_AT_HEADER_STEPS, _PAUSE_AT_HEADER_S)
    )
    if went_back.any():
        # What follows is put after what came before, and far enough from it that nothing bridges the two.
        apart_s = _UNEVEN_PAUSE_S + 2 * _PAUSE_STEPS * (float(np.median(forward_s)) if len(forward_s) else 0.0)
        t_s = t_s + np.append(0.0, np.cumsum(np.where(went_back, apart_s - gaps_s, 0.0)))
    t_s = np.maximum.accumulate(t_s)
    if not _are_coarse(is_same, forward_s):
        return RowTimes(t_s, "timestamps", restarts, went_back)
    spread_s = _spread_over_ticks(t_s, is_same, restarts) if may_spread else None
    return None if spread_s is None else RowTimes(spread_s, "coarse", restarts, went_back)


def find_pauses(gaps_s: Floats) -> Bools:
    """Return which gaps between rows are too long to bridge."""
    is_pause = long_gaps(gaps_s, _PAUSE_STEPS, _PAUSE_S)
    # Where rows come in bunches, a fifth or more of the gaps are the waits between those.
    if np.count_nonzero(is_pause) > max(len(gaps_s) / 5, 3):
        is_pause &= gaps_s > _UNEVEN_PAUSE_S
    if is_pause.any() and not is_pause.all():
        short_step_s, long_step_s = np.quantile(gaps_s[~is_pause], (0.1, 0.9))
        steps_vary = long_step_s >= 3 * short_step_s
        if steps_vary:
            is_pause &= gaps_s > _UNEVEN_PAUSE_S
    return is_pause


def _are_coarse(is_same: Bools, forward_s: Floats) -> bool:
    """Return whether rows share their stamps for want of digits, and not because some were written at once."""
    if is_same.sum() <= _LEAST_SHARED_STAMPS * len(is_same):
        return False
    if len(forward_s) < 3:
        return True
    shared_stamps = np.count_nonzero(np.diff(is_same, prepend=False) & is_same)
    # A coarse clock moves by one or two of its smallest ticks. A fine one moves by many.
    tick_s = np.gcd.reduce(np.round(1000 * forward_s).astype(np.int64)) / 1000
    return bool(shared_stamps > 1 and tick_s > 0.4 * np.median(forward_s))


def _spread_over_ticks(t_s: Floats, is_same: Bools, restarts: Bools) -> Floats | None:
    """Spread the rows that share a stamp evenly over its tick. Return None if the log fills no whole tick."""
    first_rows = np.flatnonzero(np.append(True, ~is_same))
    row_counts = np.diff(first_rows, append=len(t_s))
    ticks_s = np.diff(t_s[first_rows], append=np.inf)
    opens_log = np.append(True, restarts)[first_rows]
    closes_log = np.append(opens_log[1:], True)
    is_whole = ~opens_log & ~closes_log
    if not is_whole.any():
        return None
    # A log fills only the end of its first tick and the start of its last, at the usual pace.
    usual_step_s = ticks_s[is_whole].sum() / row_counts[is_whole].sum()
    steps_s = np.where(is_whole, ticks_s / row_counts, np.minimum(usual_step_s, ticks_s / row_counts))
    starts_s = t_s[first_rows] + np.where(opens_log & ~closes_log, ticks_s - row_counts * steps_s, 0.0)
    rows_into_tick = np.arange(len(t_s)) - np.repeat(first_rows, row_counts)
    return np.asarray(np.repeat(starts_s, row_counts) + rows_into_tick * np.repeat(steps_s, row_counts))
