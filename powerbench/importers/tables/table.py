"""Collects the rows under one kind of header."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from powerbench.core.errors import LogError
from powerbench.core.trace import Channel, Floats, Ints
from powerbench.importers.columns.gpu_ids import MOST_GPUS, GpuId
from powerbench.importers.columns.power import PowerColumn
from powerbench.importers.tables.layout import TableLayout
from powerbench.importers.tables.rows import ParsedChunk, TableRows

FAULT_RATIO = 8
"""A faulty reading is over so many times the median power. A GPU's own peaks stay below that."""
_MOST_FAULTY_NVML = 0.5
_MOST_FAULTY_WITH_UNIT = 0.3
_MOST_FAULTY_WITHOUT_UNIT = 0.02
"""The share of a column's readings that may be too high, and still be faults. The surer its unit, the larger."""


class LogTable:
    """The rows under one kind of header, and the GPUs that they name."""

    def __init__(self, layout: TableLayout) -> None:
        self.layout = layout
        self.gpus: dict[GpuId, int] = {}
        """The code that each GPU has in the rows."""
        self._line_count = 0
        self._pieces: list[TableRows] = []
        self._too_high_w: dict[PowerColumn, list[Floats]] = defaultdict(list)
        self._timestamp_lines: list[tuple[Ints, Floats]] = []

    def add(self, parsed: ParsedChunk) -> None:
        """Add a chunk's rows, and refuse a table with too many GPUs."""
        codes = np.zeros(len(parsed.gpus), np.int64)
        for chunk_code in np.flatnonzero(np.bincount(parsed.rows.gpu_codes)):
            code = self.gpus.setdefault(parsed.gpus[chunk_code], len(self.gpus))
            if code >= MOST_GPUS:
                raise LogError(f"it has over {MOST_GPUS} GPUs, which is the limit. If it has fewer, give --gpu-column.")
            codes[chunk_code] = code
        self._pieces.append(replace(parsed.rows, gpu_codes=codes[parsed.rows.gpu_codes]))
        self._line_count += int(np.count_nonzero(parsed.is_understood))
        for power, watts in parsed.too_high_w.items():
            self._too_high_w[power].append(watts)
        if parsed.timestamp_lines is not None:
            self._timestamp_lines.append(parsed.timestamp_lines)

    def check_power_units(self) -> None:
        """Refuse a power column whose readings are too high for its unit, unless those are a sensor's faults."""
        for power, pieces in self._too_high_w.items():
            too_high_w = np.concatenate(pieces)
            if len(too_high_w) and not self._are_faults(power, too_high_w):
                raise LogError(
                    f"its column {power.heading.text} would be {too_high_w.min():,.0f} W, which no GPU draws. "
                    "Give its unit, as in --power-unit mW, or --scope wall if it is a whole machine's."
                )

    def pop_rows(self) -> TableRows:
        """Return all of the rows, and keep no copy. A timestamp on a line of its own goes to the rows below it."""
        rows = TableRows.concatenate(self._pieces)
        self._pieces.clear()
        if not self._timestamp_lines:
            return rows
        line_numbers = np.concatenate([numbers for numbers, _ in self._timestamp_lines])
        times_s = np.concatenate([times_s for _, times_s in self._timestamp_lines], axis=1)
        above = (np.searchsorted(line_numbers, rows.line_numbers) - 1).clip(0)
        return replace(rows, times_s=times_s[:, above])

    def _are_faults(self, power: PowerColumn, too_high_w: Floats) -> bool:
        """Return whether a column's impossible readings are few, and far enough above the rest, to be faults."""
        if power.is_nvml:
            return len(too_high_w) <= _MOST_FAULTY_NVML * self._line_count
        most_faulty = _MOST_FAULTY_WITH_UNIT if power.is_unit_stated else _MOST_FAULTY_WITHOUT_UNIT
        # One fault is allowed in any log that has other rows to compare it with.
        if len(too_high_w) > max(most_faulty * self._line_count, 1 if self._line_count > 1 else 0):
            return False
        power_w = np.concatenate([piece.channels[Channel.LOGGED_W] for piece in self._pieces])
        known_w = power_w[~np.isnan(power_w)]
        return len(known_w) > 0 and bool(too_high_w.min() >= FAULT_RATIO * np.median(known_w))
