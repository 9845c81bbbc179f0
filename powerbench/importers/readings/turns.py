"""Notices rows that pass for one GPU's and are of several GPUs in turn. What it notices is refused, never assumed."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from powerbench.core.trace import Floats
from powerbench.importers.columns.gpu_ids import MOST_GPUS_PER_HOST
from powerbench.importers.columns.power import HIGHEST_GPU_W
from powerbench.importers.readings.timing import JITTER_S
from powerbench.importers.tables.layout import TableLayout
from powerbench.importers.tables.roles import time_headed_columns
from powerbench.importers.tables.table import FAULT_RATIO
from powerbench.importers.text.arrays import string_array
from powerbench.importers.text.fields import is_numeric, split_fields
from powerbench.importers.text.numbers import parse_numbers

_STATE_WORDS = "pstate|phase|stage|state|status|reasons"
_COUNT_WORDS = (
    "steps?|batch|iter|iteration|epoch|trial|rep|repeat|run|round|sample|layer|tick|util|utilization|load|busy"
)
_ADDRESS = re.compile(r"(?i)([\da-f]{4,8}:)?[\da-f]{2}:[\da-f]{2}\.[0-7]|\d{1,3}(\.\d{1,3}){3}(:\d+)?")
"""A PCI address or an IP address."""
_ROWS_EXAMINED = 2000
_LEAST_CYCLES = 3
"""A pattern counts once it has come so many times."""
_USUAL_GPUS_PER_HOST = 8
_SWING_IN_FAST_ROWS = 0.05
_SWING_IN_SLOW_ROWS = 0.3
_FAST_STEP_S = 0.25
"""Power must swing by this share of its mean from row to row. One GPU's own load can swing more in slow rows."""
_SLOW_NVML_STEP_S = 0.9
"""NVIDIA's tools ask all GPUs in quick succession, so rows this far apart are not of different ones."""
_MOST_UNEXPLAINED = 0.25
"""Power has a period if it differs from one period earlier by under this share of its swing from row to row."""


class AlternatingColumn(NamedTuple):
    """An unknown column whose fields take turns among rows that pass for one GPU's."""

    heading: str
    period: int
    is_conclusive: bool
    """Whether its fields are names, addresses or consecutive numbers. Other numbers may take turns by chance."""
    is_regular: bool
    """Whether its fields always come in the same order."""


def find_alternating_column(layout: TableLayout) -> AlternatingColumn | None:
    """Return the column that most looks as if it told several GPUs apart, if any does."""
    rows = _rows_of_first_gpu(layout)
    powers = [power.column for power in layout.powers]
    clocks = layout.clock.columns if layout.clock else time_headed_columns(layout.header)
    stamps = [[row[column] for column in clocks if column < len(row)] for row in rows]
    rows_at_first_time = stamps.count(stamps[0]) if clocks and rows else 0
    candidates = []
    for column, (heading, fields) in enumerate(zip(layout.header.headings, zip(*rows, strict=True), strict=False)):
        period = len(set(fields))
        if period < 2 or column in powers or heading.has_word(_STATE_WORDS):
            continue
        is_text = not any(map(is_numeric, fields)) or (column not in clocks and all(map(_ADDRESS.fullmatch, fields)))
        # Names that each come once at the first time need not be seen to repeat.
        is_seen_enough = period <= len(fields) / _LEAST_CYCLES or (is_text and period == rows_at_first_time)
        if is_seen_enough and fields[period:] == fields[:-period]:
            is_consecutive = fields[:period] in (tuple(map(str, range(first, first + period))) for first in (0, 1))
            is_index = is_consecutive and not (heading.unit or heading.has_word(_COUNT_WORDS) or column in clocks)
            candidates.append(
                AlternatingColumn(heading.text, period, is_conclusive=is_text or is_index, is_regular=True)
            )
        elif (is_text or heading.has_word("id|pid")) and _explains_power(fields, [row[min(powers)] for row in rows]):
            candidates.append(AlternatingColumn(heading.text, period, is_conclusive=True, is_regular=False))
    return max(candidates, key=lambda candidate: (candidate.is_conclusive, candidate.is_regular), default=None)


def _rows_of_first_gpu(layout: TableLayout) -> list[list[str]]:
    """Return the fields of those sampled rows that have a power, and the same ids as the first row."""
    delimiter = layout.header.delimiter
    rows = [split_fields(line.text, delimiter) for line in layout.sample.lines] if delimiter else []
    return [
        row
        for row in rows
        if len(row) == len(rows[0])
        and all(row[column] == rows[0][column] for _, column in layout.ids if column < len(row))
        and any(is_numeric(row[power.column]) for power in layout.powers if power.column < len(row))
    ]


def _explains_power(names: Sequence[str], powers: list[str]) -> bool:
    """Return whether a few names keep changing from row to row, and each has a power level of its own."""
    _, codes, counts = np.unique(names, return_inverse=True, return_counts=True)
    is_enough_evidence = len(names) >= 20 and counts.min() > _LEAST_CYCLES
    if not is_enough_evidence or np.mean(np.diff(codes) != 0) < 0.5:
        return False
    power_w = np.nan_to_num(parse_numbers(string_array(powers)).values)
    levels_w = np.bincount(codes, power_w) / counts
    return bool(np.abs(power_w - levels_w[codes]).mean() < 0.2 * np.abs(np.diff(power_w)).mean())


def count_gpus_in_turn(t_s: Floats | None, power_w: Floats | None, *, is_identified: bool, is_nvml: bool) -> int | None:
    """Return how many GPUs seem to take turns, since rows come in bunches or power repeats, or None if just one.

    Rows that identify their GPU must show both signs.
    """
    t_s = None if t_s is None else t_s[:_ROWS_EXAMINED]
    power_w = np.empty(0) if power_w is None else power_w[:_ROWS_EXAMINED]
    has_power = ~np.isnan(power_w)
    if has_power.any():
        # Rows between the readings may be about other things.
        t_s = None if t_s is None else t_s[has_power]
    power_w = _without_faults(power_w[has_power])
    gaps_s = np.empty(0) if t_s is None else np.diff(t_s)
    bunch = _bunch_size(gaps_s)
    if is_identified:
        return bunch if bunch and bunch == _power_period(power_w, _SWING_IN_FAST_ROWS) else None
    # Two GPUs at each stamp make half of the gaps zero.
    share_stamps = np.count_nonzero(np.abs(gaps_s) <= JITTER_S) > 0.4 * len(gaps_s)
    # Ten rows to a stamp are one GPU at 100 ms more often than ten GPUs.
    if bunch and not (share_stamps and bunch == 10):
        return bunch
    if t_s is None or share_stamps:
        return _power_period(power_w, least_swing=0.0)
    step_s = float(np.median(gaps_s)) if len(gaps_s) else 1.0
    if is_nvml and step_s > _SLOW_NVML_STEP_S:
        return None
    return _power_period(power_w, _SWING_IN_FAST_ROWS if step_s < _FAST_STEP_S else _SWING_IN_SLOW_ROWS)


def _without_faults(power_w: Floats) -> Floats:
    """Return power with the last valid reading in place of each zero or impossible one."""
    if len(power_w) == 0:
        return power_w
    is_valid = (power_w > 0) & (power_w < max(HIGHEST_GPU_W, FAULT_RATIO * np.median(power_w)))
    # Zeros in about every other row may be those of a second GPU.
    if is_valid.mean() < 0.6:
        return power_w
    return power_w[np.maximum.accumulate(np.where(is_valid, np.arange(len(power_w)), is_valid.argmax()))]


def _bunch_size(gaps_s: Floats) -> int | None:
    """Return how many rows come together, if nearly all come in such bunches with much longer waits between them."""
    if len(gaps_s) < 2:
        return None
    # Even with 16 GPUs, the longest 3% of the gaps are waits.
    wait_s = float(np.quantile(gaps_s, 0.97, method="lower"))
    waits = np.flatnonzero(gaps_s > max(wait_s / 3, JITTER_S))
    sizes = np.diff(waits, prepend=-1) if len(waits) < _LEAST_CYCLES else np.diff(waits)
    size = int(np.bincount(sizes).argmax()) if len(sizes) else 1
    return size if 1 < size <= MOST_GPUS_PER_HOST and np.mean(sizes == size) >= 0.9 else None


def _power_period(power_w: Floats, least_swing: float) -> int | None:
    """Return after how many rows power repeats, if it swings from row to row by over `least_swing` of its mean."""
    periods = range(2, min(len(power_w) // _LEAST_CYCLES, MOST_GPUS_PER_HOST) + 1)
    if not periods:
        return None
    steps_w = np.diff(power_w)
    swing_w = np.abs(steps_w).mean()
    if swing_w <= least_swing * power_w.mean():
        return None
    for period in periods:
        is_usual_count = period <= _USUAL_GPUS_PER_HOST
        if not is_usual_count and np.count_nonzero(np.abs(steps_w[:period]) > swing_w) <= 2:
            # One rise and one fall in so many rows are a load that is switched on and off.
            continue
        repeats = np.abs(power_w[period:] - power_w[:-period]).mean() < _MOST_UNEXPLAINED * swing_w
        # A load that repeats drifts against the rows, and GPUs do not.
        keeps_phase = any(abs(np.sign(steps_w[first::period]).mean()) > 0.8 for first in range(period))
        if repeats and (keeps_phase or (not least_swing and is_usual_count)):
            return period
    return None
