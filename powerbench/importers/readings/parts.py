"""From a log's table to each GPU's readings."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.core.clock import NS
from powerbench.core.errors import LogError
from powerbench.core.formats import printable
from powerbench.core.imported import Part
from powerbench.core.trace import Channel, Floats, Ints
from powerbench.importers.columns.gpu_ids import GpuId, are_indices, gpus_in_turn
from powerbench.importers.guessing import script_table as any_table
from powerbench.importers.hints import Hints
from powerbench.importers.readings.left_out import LeftOut, account_for_time
from powerbench.importers.readings.timing import RowTimes, counter_restarts, resolve_dates, time_rows, without_strays
from powerbench.importers.tables.layout import Layout
from powerbench.importers.tables.reader import GPU, LINE, Log, LogTable
from powerbench.importers.tables.rows import DAY_FIRST, MONTH_FIRST
from powerbench.importers.text.headings import Column, listed
from powerbench.importers.text.lines import from_ascii
from powerbench.importers.times.stamps import (
    ClockKind,
)

Columns = dict[int, NDArray[Any]]
DATED_S = 1e9
"""A stamp with no year is put in 2000, which is before this."""
_LAST_ROWS = 64
_LEAST_W = 0.0009
_UNEVEN = "Its rows come at uneven steps, so their mean power is not the energy over the time."


@dataclass(frozen=True)
class GpuReadings:
    """One GPU's rows. An absent value is NaN."""

    t_ns: Ints
    columns: Columns


@dataclass(frozen=True)
class LogPart:
    """One table of a log, as each GPU's readings. Their times count from its first row."""

    part: Part
    gpus: dict[GpuId, GpuReadings]
    kind: ClockKind | None
    origins_s: tuple[float, ...]
    """What the log's own clock showed at the first row, in each way that it can be read. None, if that went back."""
    slice_rows: int
    """The rows of MIG slices that were left out."""
    left_out: list[LeftOut]
    remarks: list[str]
    """What was taken for granted."""


def read_part(file: str, log: Log, table: LogTable, hints: Hints) -> LogPart:
    """A table's rows, by GPU and with their times."""
    layout, columns = table.layout, table.take_columns()
    kind, t_s, other_s = layout.times.format.kind if layout.times else None, None, 0.0
    if kind is not None:
        month_first = np.diff(columns[MONTH_FIRST if not np.isnan(columns[MONTH_FIRST][0]) else DAY_FIRST])
        if np.count_nonzero(month_first < 0) > 10 * np.count_nonzero(month_first > 0) + 1:
            # A spreadsheet sorted it, with the newest first.
            columns = {key: values[::-1] for key, values in columns.items()}
        both = columns.pop(MONTH_FIRST), columns.pop(DAY_FIRST)
        t_s, other_s = resolve_dates(*both, columns[LINE], kind, hints.day_first)
    _check_watts(layout, columns)
    if len(layout.powers) == 1 and not hints.power_column:
        _check_no_running_sum(layout.powers[0].column, columns[Channel.LOGGED_W])
    if layout.times and layout.times.assumed and t_s is not None and layout.powers:
        _check_seconds(layout.times.assumed, t_s, columns[Channel.LOGGED_W])

    codes, header_lines = columns.pop(GPU), np.array(log.header_lines, np.int64)
    picks = _rows_by_gpu(table, codes, columns, t_s, log, hints)
    # A slice's row repeats the power of its whole card.
    whole = {gpu: at for gpu, at in picks.items() if not gpu.is_slice}
    kept = whole if any(has_power(columns, at) for at in whole.values()) else picks
    slice_rows = len(codes) - sum(len(codes[at]) for at in kept.values())
    if any(kind == "label" for kind, _ in layout.ids):
        # Where any text names a GPU, a title would pass for one.
        kept = {gpu: at for gpu, at in kept.items() if len(codes[at]) > 1 or has_power(columns, at)} or kept
    timed = {gpu: _time(columns, at, t_s, header_lines, hints, kind == "elapsed") for gpu, at in kept.items()}
    if len({each.timing in ("rows", "interval") for each in timed.values()}) > 1:
        timed = {gpu: _time(columns, at, None, header_lines, hints, False) for gpu, at in kept.items()}
    timing = min((each.timing for each in timed.values()), key=lambda each: each == "timestamps")

    span_s = min(float(each.t_s[0]) for each in timed.values()), max(float(each.t_s[-1]) for each in timed.values())
    if span_s[1] - span_s[0] > 1e9:
        raise LogError("it spans over 30 years, which is the limit")
    gpus, left_out, origin_s, remarks = {}, [], span_s[0], _remarks(layout)
    for gpu, times in timed.items():
        own = {key: values[kept[gpu]] for key, values in columns.items()}
        channels, missing = account_for_time(gpu.label, times, own, own.pop(LINE), span_s)
        gpus[replace(gpu, scope=layout.scope)] = GpuReadings(_nanoseconds(times.t_s - origin_s), own | channels)
        left_out += missing
        if _UNEVEN not in remarks and Channel.LOGGED_W in own and _mean_misleads(own[Channel.LOGGED_W], times):
            remarks.append(_UNEVEN)
    stamped, started = timing in ("timestamps", "coarse"), None
    if kind in ("utc", "local") and stamped and origin_s > DATED_S and not other_s:
        time = datetime.fromtimestamp(origin_s, UTC)
        started = (time if kind == "utc" else time.replace(tzinfo=None)).isoformat(timespec="seconds")
    end_ns = max(int(each.t_ns[-1]) for each in gpus.values())
    column = printable(from_ascii(", ".join(dict.fromkeys(each.column.name for each in layout.powers)))) or None
    damaged = log.first_damaged is not None
    part = Part(file, layout.header.format.name, column, timing, 0, end_ns, started, damaged, layout.scope)
    steady = stamped and not any(each.back.any() for each in timed.values())
    origins_s = tuple(dict.fromkeys((origin_s, origin_s + other_s))) if steady else ()
    return LogPart(part, gpus, kind, origins_s, slice_rows, left_out, remarks)


def _check_watts(layout: Layout, columns: Columns) -> None:
    """Refuses figures too small for any GPU, and those under a GPU's bare name that may be a load or a temperature."""
    if layout.powers and 0 < (peak_w := np.fmax.reduce(columns[Channel.LOGGED_W])) < _LEAST_W:
        raise LogError(
            f"its column {listed(each.column for each in layout.powers)} would be at most {peak_w:.2g} W, "
            "which no GPU draws. Give its unit with --power-unit: W, mW, uW or kW."
        )
    if not (unsure := [each.column for each in layout.powers if each.may_be_no_power]):
        return
    figures = np.nan_to_num(columns[Channel.LOGGED_W])
    # NVML's milliwatts show as three decimals.
    milliwatts = np.allclose(np.round(figures, 3), figures, 0) and not np.allclose(np.round(figures, 2), figures, 0)
    if figures.max() <= 100 and not milliwatts:
        raise LogError(
            f"its columns {listed(unsure)} may hold watts, a load or a temperature. If watts, give --power-unit W."
        )


def _check_no_running_sum(column: Column, power_w: Floats) -> None:
    """Refuses a total that is over time, and not over GPUs."""
    if column.has("total|sum") and len(power_w) > 10 and power_w[-1] > 5 * power_w[1] and (np.diff(power_w) > 0).all():
        raise LogError(f"its column {column.heading} only rises, as a running sum does. If not, give --power-column.")


def _check_seconds(heading: str, t_s: Floats, power_w: Floats) -> None:
    """Refuses a count of no stated unit if power holds its decimals for rows on end, as when polled in milliseconds."""
    step = float(np.median(np.diff(t_s))) if len(t_s) > 20 else 0.0
    if step > 1.5 and 0.7 < np.mean(np.diff(power_w) == 0) < 1 and np.any(power_w % 1 > 0):
        raise LogError(f"its column {heading} moves by {step:g} a row, which may be s or ms. Give --time-unit.")


def _mean_misleads(power_w: Floats, times: RowTimes) -> bool:
    """Whether the plain mean of the rows is over a tenth away from their mean over time."""
    steps_s, pairs_w = np.diff(times.t_s), power_w[1:] + power_w[:-1]
    if np.count_nonzero(counted := ~times.restarts & (pairs_w > 0)) < 10:
        return False
    steps_s, pairs_w = steps_s[counted], pairs_w[counted]
    return bool(abs(np.einsum("i,i", steps_s, pairs_w) - (plain := steps_s.sum() * pairs_w.mean())) > 0.1 * plain)


def _remarks(layout: Layout) -> list[str]:
    remarks = []
    if unsure := [each.column for each in layout.powers if not each.unit_known]:
        remarks.append(f"No unit is stated for {listed(unsure)}, so it is taken as watts. --power-unit says otherwise.")
    if layout.times and layout.times.assumed:
        remarks.append(
            f"No unit is stated for {layout.times.assumed}, so it is taken as seconds. --time-unit says otherwise."
        )
    if layout.unread_clock:
        remarks.append(f"Its column {layout.unread_clock} holds no running time in a known form, so it is not used.")
    return remarks


def _rows_by_gpu(
    table: LogTable, codes: Ints, columns: Columns, t_s: Floats | None, log: Log, hints: Hints
) -> dict[GpuId, Ints | slice]:
    """The rows of each GPU. Raises if some that pass for one GPU's look like several."""
    layout, power_w = table.layout, columns.get(Channel.LOGGED_W)
    picks: dict[GpuId, Ints | slice] = {
        gpu: np.flatnonzero(codes == code) if len(table.gpus) > 1 else slice(None) for gpu, code in table.gpus.items()
    }
    if layout.header.format.one_device and not hints.gpus:
        return picks
    _check_indices(layout, list(picks))
    named = bool(hints.gpu_column not in (None, "none") or any(gpu.index or gpu.uuid or gpu.bus for gpu in picks))
    if hints.gpus is not None and not named:
        return _in_turn(picks, np.arange(len(codes)), hints.gpus, log)
    turns, is_nvml = layout.in_turn, any(each.is_nvml for each in layout.powers)
    for at in picks.values():
        own = None if t_s is None else t_s[at], None if power_w is None else power_w[at]
        count = turns.period if turns and turns.is_text else gpus_in_turn(*own, named and not turns, is_nvml)
        if named and turns and count != turns.period:
            count = gpus_in_turn(*own, named, is_nvml)
        if count and hints.gpus is not None:
            return _in_turn(picks, np.arange(len(codes)), hints.gpus, log) if hints.gpus == count else picks
        lines = columns[LINE][at] if count or not named else np.empty(0)
        if count:
            known = [
                layout.header.columns[place].heading for kind, place in layout.ids if kind not in ("name", "driver")
            ]
            cure = f"--gpu-column {','.join([*known, turns.heading])}, " if turns and turns.period == count else ""
            cure += "" if turns and not turns.is_regular else f"--gpus {count}, "
            raise LogError(
                f"lines {lines[0]} to {lines[:count][-1]} look like {count} GPUs in turn, and no known column tells "
                f"them apart. Give {cure}or --gpus 1 if they are one GPU's."
            )
        last_s, last_w = (None if each is None else each[-_LAST_ROWS:] for each in own)
        if len(lines) > _LAST_ROWS and not hints.gpus and (count := gpus_in_turn(last_s, last_w, True, is_nvml)):
            raise LogError(
                f"its last rows, up to line {lines[-1]}, look like {count} GPUs in turn, though its first do not. "
                "Split it, or give --gpu-column, or --gpus 1 if they are one GPU's."
            )
    return picks


def _check_indices(layout: Layout, gpus: list[GpuId]) -> None:
    """Refuses a script's column `gpu` that began like an index, and turned out like a load."""
    words = [layout.header.columns[place].words for kind, place in layout.ids if kind == "index"]
    if (
        words == ["gpu"]
        and layout.header.format is any_table.FORMAT
        and not are_indices({gpu.own_label for gpu in gpus})
    ):
        raise LogError("its column gpu may be a GPU's index or its load. Give --gpu-column gpu, or --gpu-column none.")


def _in_turn(picks: dict[GpuId, Ints | slice], rows: Ints, count: int, log: Log) -> dict[GpuId, Ints | slice]:
    """Deals out the rows to `count` GPUs, on each host."""
    if count > 1 and log.first_damaged is not None:
        raise LogError(f"line {log.first_damaged} is no row, so whose turn follows it is unknown. Mend or remove it.")
    if len({replace(gpu, name=None) for gpu in picks}) < len(picks):
        # Names may tell some of them apart, but not all.
        owners = {gpu: rows[at] for gpu, at in picks.items()}
        firsts = [next(gpu for gpu, own in owners.items() if turn in own[:count]) for turn in rows[:count]]
        return {replace(gpu, index=str(turn)): slice(turn, None, count) for turn, gpu in enumerate(firsts)}
    return {
        replace(gpu, index=f"{gpu.index}.{turn}" if gpu.index else str(turn)): rows[at][turn::count]
        for gpu, at in picks.items()
        for turn in range(min(count, len(rows[at])))
    }


def has_power(columns: Columns, at: Ints | slice = slice(None)) -> bool:
    """Whether any of these rows tells power or energy."""
    return any(not np.isnan(columns[key][at]).all() for key in (Channel.LOGGED_W, Channel.COUNTER_J) if key in columns)


def _time(
    columns: Columns, at: Ints | slice, t_s: Floats | None, header_lines: Ints, hints: Hints, counted: bool
) -> RowTimes:
    lines, power_w = columns[LINE][at], columns[Channel.LOGGED_W][at] if Channel.LOGGED_W in columns else None
    after_header = np.diff(np.searchsorted(header_lines, lines)) != 0
    timed = time_rows(None if t_s is None else t_s[at], lines, after_header, hints.interval_s, counted)
    restarts = timed.restarts
    if Channel.COUNTER_J in columns:
        columns[Channel.COUNTER_J][at] = counter_j = without_strays(columns[Channel.COUNTER_J][at])
        stamps_s = timed.t_s if timed.timing in ("timestamps", "coarse") else None
        restarts = restarts | counter_restarts(counter_j, power_w, after_header, stamps_s)
    return replace(timed, restarts=restarts)


def _nanoseconds(t_s: Floats) -> Ints:
    """Times to the microsecond, where each row keeps a nanosecond of its own."""
    order = np.arange(len(t_s))
    return np.maximum.accumulate(np.round(t_s * 1e6).astype(np.int64) * (NS // 10**6) - order) + order
