"""Turns one table of a log into each GPU's timed readings."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.device import SensorFacts
from powerbench.core.errors import LogError
from powerbench.core.formats import printable
from powerbench.core.imported import Part, heading_says_averaged
from powerbench.core.trace import Bools, Channel, Floats, Ints
from powerbench.importers.columns.gpu_ids import GpuId
from powerbench.importers.options import ImportOptions
from powerbench.importers.readings.by_gpu import rows_by_gpu
from powerbench.importers.readings.checks import check_assumptions, describe_assumptions
from powerbench.importers.readings.counter import find_counter_restarts, without_strays
from powerbench.importers.readings.left_out import LeftOutTime, find_left_out_time
from powerbench.importers.readings.timing import RowTimes, check_in_order, resolve_dates, time_by_count, time_by_stamps
from powerbench.importers.tables.reader import ParsedLog
from powerbench.importers.tables.rows import ChannelValues, TableRows
from powerbench.importers.tables.table import LogTable
from powerbench.importers.times.stamps import EARLIEST_DATE_S, ClockKind

LONGEST_SPAN_S = 1e9
_FALLS_PER_RISE = 10
"""A table whose clock falls so much more often than it rises was sorted with the newest row first."""
_MISLEADING_SHARE, _LEAST_STEPS = 0.1, 10
"""A note tells where the mean of the rows is this far from the mean over time, in a log of enough steps to matter."""
_UNEVEN_NOTE = "Its rows come at uneven steps, so their mean power is not the energy over the time."


@dataclass(frozen=True)
class GpuReadings:
    """One GPU's readings in one table."""

    t_ns: Ints
    """The time since the table's first row."""
    channels: ChannelValues
    has_power: bool
    """Whether any row has a power or an energy count."""


class HeldTime(NamedTuple):
    """A time since a history's start in which a GPU had one value of a label, or none if the name is empty."""

    name: str
    gpu: GpuId
    start_ns: int
    end_ns: int
    on_mig_instance: bool


@dataclass(frozen=True)
class LogPart:
    """One table of a log, as each GPU's readings."""

    stored: Part
    """What the run's manifest keeps of it."""
    gpus: dict[GpuId, GpuReadings]
    device_name: str
    """What to call a device that the log does not name."""
    sensor_facts: SensorFacts
    clock_kind: ClockKind | None
    origins_s: tuple[float, ...]
    """The log's clock at its first row, in each date order that fits. Empty if it has none, or that went back."""
    mig_rows: int
    """How many rows of MIG slices were left out."""
    left_out: list[LeftOutTime]
    notes: list[str]
    held: list[HeldTime] = field(default_factory=list)

    @property
    def length_s(self) -> float:
        """The time from its first row to its last."""
        return (self.stored.end_ns - self.stored.start_ns) / NS


def read_part(file_name: str, log: ParsedLog, table: LogTable, options: ImportOptions) -> LogPart:
    """Divide a table's rows among its GPUs, time them, and account for the time that they leave out."""
    layout = table.layout
    rows = _oldest_first(table.pop_rows())
    clock_kind = layout.clock.format.kind if layout.clock else None
    t_s = None
    other_order_s = 0.0
    if clock_kind and rows.times_s is not None:
        t_s, other_order_s = resolve_dates(rows.times_s, rows.line_numbers, clock_kind, options.day_first)
        rows = replace(rows, times_s=None)
    check_assumptions(table, t_s, rows.channels.get(Channel.LOGGED_W), options)

    has_power = rows.has_power()
    by_gpu = _without_mig_slices(rows_by_gpu(table, rows, t_s, options, log.skipped.first_among_rows), has_power)
    mig_rows = len(rows) - sum(map(len, by_gpu.values()))
    if any(kind == "label" for kind, _ in layout.ids):
        by_gpu = _without_titles(by_gpu, has_power)
    gpu_rows = {gpu: _with_clean_counter(rows.take(positions)) for gpu, positions in by_gpu.items()}
    stamps_s = {} if t_s is None else {gpu: t_s[positions] for gpu, positions in by_gpu.items()}
    times = _time_gpus(gpu_rows, stamps_s, log.header_lines, options, is_plain_count=clock_kind == "elapsed")

    start_s = min(float(row_times.t_s[0]) for row_times in times.values())
    end_s = max(float(row_times.t_s[-1]) for row_times in times.values())
    if end_s - start_s > LONGEST_SPAN_S:
        raise LogError("it spans over 30 years, which is the limit")
    scope = layout.powers[0].scope if layout.powers else None
    gpus = {}
    left_out = []
    for gpu, rows in gpu_rows.items():
        markers, gpu_left_out = find_left_out_time(gpu.label, rows, times[gpu], (start_s, end_s))
        t_ns = _distinct_nanoseconds(times[gpu].t_s - start_s)
        gpus[replace(gpu, scope=scope)] = GpuReadings(t_ns, rows.channels | markers, bool(rows.has_power().any()))
        left_out += gpu_left_out
    notes = describe_assumptions(layout, options)
    if layout.powers and any(_mean_misleads(gpu_rows[gpu].channels[Channel.LOGGED_W], times[gpu]) for gpu in times):
        notes.append(_UNEVEN_NOTE)
    if t_s is not None and not np.ptp(t_s) and any(len(rows) > 1 for rows in gpu_rows.values()):
        notes.append("Its clock never moves: every row has the same timestamp.")

    timings = [row_times.timing for row_times in times.values()]
    is_stamped = all(row_times.is_stamped for row_times in times.values())
    is_steady = is_stamped and not any(row_times.went_back.any() for row_times in times.values())
    column = printable(", ".join(dict.fromkeys(power.heading.name for power in layout.powers))) or None
    stored = Part(
        file=file_name,
        tool=layout.header.format.name,
        column=column,
        timing="coarse" if "coarse" in timings else timings[0],
        start_ns=0,
        end_ns=max(int(readings.t_ns[-1]) for readings in gpus.values()),
        started=iso_date(start_s, clock_kind) if is_stamped and not other_order_s else None,
        damaged=log.skipped.first_among_rows is not None,
        scope=scope,
        delay_s=layout.header.format.delay_s,
        column_averaged=heading_says_averaged(column),
    )
    return LogPart(
        stored=stored,
        gpus=gpus,
        device_name=layout.header.format.device,
        sensor_facts=layout.header.format.sensor_facts,
        clock_kind=clock_kind,
        origins_s=tuple(dict.fromkeys((start_s, start_s + other_order_s))) if is_steady else (),
        mig_rows=mig_rows,
        left_out=left_out,
        notes=notes,
    )


def _oldest_first(rows: TableRows) -> TableRows:
    """Return rows in reverse if a spreadsheet sorted them with the newest first, and else as they are."""
    if rows.times_s is None:
        return rows
    month_first_s, day_first_s = rows.times_s
    steps_s = np.diff(day_first_s if np.isnan(month_first_s[0]) else month_first_s)
    is_reversed = np.count_nonzero(steps_s < 0) > _FALLS_PER_RISE * np.count_nonzero(steps_s > 0) + 1
    return rows.take(slice(None, None, -1)) if is_reversed else rows


def _without_mig_slices(by_gpu: dict[GpuId, Ints], has_power: Bools) -> dict[GpuId, Ints]:
    """Return the rows of whole cards, if any of them has power. A MIG slice's rows repeat the power of its card."""
    cards = {gpu: positions for gpu, positions in by_gpu.items() if not gpu.is_mig_slice}
    return cards if any(has_power[positions].any() for positions in cards.values()) else by_gpu


def _without_titles(by_gpu: dict[GpuId, Ints], has_power: Bools) -> dict[GpuId, Ints]:
    """Drop each GPU that has one row and no power. Where any text names a GPU, a title passes for such a one."""
    gpus = {gpu: positions for gpu, positions in by_gpu.items() if len(positions) > 1 or has_power[positions].any()}
    return gpus or by_gpu


def _with_clean_counter(rows: TableRows) -> TableRows:
    """Return one GPU's rows, with the garbled values of their energy counter blanked. No row is dropped."""
    if Channel.COUNTER_J not in rows.channels:
        return rows
    return replace(rows, channels=rows.channels | {Channel.COUNTER_J: without_strays(rows.channels[Channel.COUNTER_J])})


def _time_gpus(
    gpu_rows: dict[GpuId, TableRows],
    stamps_s: dict[GpuId, Floats],
    header_lines: Ints,
    options: ImportOptions,
    *,
    is_plain_count: bool,
) -> dict[GpuId, RowTimes]:
    """Time every GPU's rows by their stamps, or by counting them if any GPU's stamps are absent or too coarse."""
    after_header = {
        gpu: np.diff(np.searchsorted(header_lines, rows.line_numbers)) != 0 for gpu, rows in gpu_rows.items()
    }
    times = {}
    for gpu, t_s in stamps_s.items():
        check_in_order(t_s, gpu_rows[gpu].line_numbers, after_header[gpu], is_plain_count=is_plain_count)
        stamped = time_by_stamps(t_s, after_header[gpu], may_spread=options.interval_s is None)
        if stamped:
            times[gpu] = stamped
    if len(times) < len(gpu_rows):
        times = {gpu: time_by_count(len(rows), options.interval_s) for gpu, rows in gpu_rows.items()}
    for gpu, rows in gpu_rows.items():
        if Channel.COUNTER_J in rows.channels:
            restarts = find_counter_restarts(
                counter_j=rows.channels[Channel.COUNTER_J],
                power_w=rows.channels.get(Channel.LOGGED_W),
                after_header=after_header[gpu],
                t_s=times[gpu].t_s if times[gpu].is_stamped else None,
            )
            times[gpu] = replace(times[gpu], restarts=times[gpu].restarts | restarts)
    return times


def _mean_misleads(power_w: Floats, times: RowTimes) -> bool:
    """Return whether uneven steps put the plain mean of the rows far from their mean over time."""
    step_means_w = (power_w[1:] + power_w[:-1]) / 2
    is_counted = ~times.restarts & (step_means_w > 0)
    if np.count_nonzero(is_counted) < _LEAST_STEPS:
        return False
    steps_s = np.diff(times.t_s)[is_counted]
    step_means_w = step_means_w[is_counted]
    plain_j = steps_s.sum() * step_means_w.mean()
    return bool(abs((steps_s * step_means_w).sum() - plain_j) > _MISLEADING_SHARE * plain_j)


def iso_date(time_s: float, clock_kind: ClockKind | None) -> str | None:
    """Return a time in ISO 8601, with its zone if that is known. Return None if its clock tells no date or no year."""
    if clock_kind not in ("utc", "local") or time_s <= EARLIEST_DATE_S:
        return None
    time = datetime.fromtimestamp(time_s, UTC)
    return (time if clock_kind == "utc" else time.replace(tzinfo=None)).isoformat(timespec="seconds")


def _distinct_nanoseconds(t_s: Floats) -> Ints:
    """Return times in nanoseconds, rounded to the microsecond. Rows at one time are set a nanosecond apart."""
    rows = np.arange(len(t_s))
    t_ns = np.round(t_s * 1e6).astype(np.int64) * 1000
    return np.maximum.accumulate(t_ns - rows) + rows
