"""Finds a table's columns of power, time and GPU.

An option goes first, and the format's facts next. Only the columns that a script wrote are left to guessing.
"""

from collections.abc import Collection

from powerbench.core.errors import LogError
from powerbench.importers.columns.clock import GIVE_TIME_UNIT, ClockColumns, chosen_clock, stated_clock
from powerbench.importers.columns.gpu_ids import IdColumn, choose_id_columns, stated_id_columns
from powerbench.importers.columns.power import PowerColumn, are_copies, describe_power_columns, stated_power_columns
from powerbench.importers.columns.sample import TableSample
from powerbench.importers.formats.log_format import EVERY_COLUMN, LogHeader
from powerbench.importers.guessing.clock import guess_clock, guess_time_unit, looks_like_clock
from powerbench.importers.guessing.gpu_ids import guess_id_columns
from powerbench.importers.guessing.power import ASSUMED_POWER_UNIT, guess_power_columns
from powerbench.importers.options import ImportOptions


def find_power(sample: TableSample, options: ImportOptions) -> tuple[PowerColumn, ...]:
    """Return the table's main power column, or one for each GPU, or none."""
    if options.power_column:
        columns = sample.columns_named(options.power_column)
    else:
        columns = stated_power_columns(sample) or guess_power_columns(sample)
        if len(columns) == 2 and not options.columns and are_copies(sample, *columns):
            columns = columns[:1]
    return describe_power_columns(sample, columns, options, script_unit=ASSUMED_POWER_UNIT)


def find_ids(sample: TableSample, taken: Collection[int], options: ImportOptions) -> tuple[IdColumn, ...]:
    """Return the columns that describe a row's GPU, among those that are not `taken`."""
    candidates = stated_id_columns(sample) + guess_id_columns(sample)
    candidates = sorted((id_ for id_ in candidates if id_.column not in taken), key=lambda id_: id_.column)
    ids = choose_id_columns(sample, candidates)
    if not options.gpu_column:
        return ids
    labels = [IdColumn("label", column) for column in sample.columns_named(options.gpu_column)]
    return (*labels, *(id_ for id_ in ids if id_.kind in ("name", "driver")))


def find_clock(sample: TableSample, taken: Collection[int], options: ImportOptions) -> ClockColumns | None:
    """Return the columns that tell a row's time, among those that are not `taken`, or None if none does."""
    header = sample.header
    if options.time_column:
        return _with_unit(sample, chosen_clock(sample, options.time_column, options))
    script_columns = header.script_columns.keys() - set(taken)
    headed_as_time = set(time_headed_columns(header)) - set(taken)
    if script_columns & headed_as_time:
        # The script has a clock of its own, which may be finer than the tool's.
        guessed = guess_clock(sample, sorted(script_columns | headed_as_time), options)
        return guessed or _with_unit(sample, stated_clock(sample, options))
    return _with_unit(sample, stated_clock(sample, options)) or guess_clock(sample, sorted(script_columns), options)


def time_headed_columns(header: LogHeader) -> list[int]:
    """Return the format's columns of time, and those of a script's columns that are headed like a clock."""
    return [
        column
        for column, heading in enumerate(header.headings)
        if header.format.is_time(heading.name) or (column in header.script_columns and looks_like_clock(heading))
    ]


def _with_unit(sample: TableSample, clock: ClockColumns | None) -> ClockColumns | None:
    """Return a clock with its unit guessed if a script may have written it. Refuse a tool's count of unknown unit."""
    if clock is None or clock.is_unit_known:
        return clock
    if sample.header.format.tool_columns == EVERY_COLUMN and not sample.header.is_named_by_user:
        heading = sample.list_headings(clock.columns)
        raise LogError(f"neither its column {heading} nor its format states a unit. {GIVE_TIME_UNIT}.")
    return guess_time_unit(sample, clock)
