"""Reads the times of a history that a user saved, whose readings may be in any order."""

from powerbench.core.errors import LogError
from powerbench.core.trace import Floats, Ints
from powerbench.importers.options import ImportOptions
from powerbench.importers.readings.history.series import MetricHistory
from powerbench.importers.readings.timing import resolve_dates
from powerbench.importers.times.stamps import WRAP_S, ClockKind


def read_stamps(
    history: MetricHistory, times_s: Floats, lines: Ints, kind: ClockKind, options: ImportOptions
) -> Floats:
    """Return times in one order of day and month, and tell the history their kind of clock.

    `times_s` has a row for each order, as `parse_times` gives it.
    """
    if kind in WRAP_S:
        raise LogError(f"the time on line {lines[0]} has no date, which a history needs to put its readings in order")
    t_s, other_order_s = resolve_dates(times_s, lines, kind, options.day_first)
    if other_order_s:
        # The history may be joined to those of other days, so its date must be sure.
        raise LogError(
            f"the date on line {lines[0]} may have its day or its month first. Give --date-order dmy or mdy."
        )
    history.clock_kind = kind
    return t_s
