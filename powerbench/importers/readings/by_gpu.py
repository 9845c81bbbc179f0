"""Divides a table's rows among its GPUs."""

import shlex
from dataclasses import replace

import numpy as np

from powerbench.core.errors import LogError
from powerbench.core.trace import Channel, Floats, Ints
from powerbench.importers.columns.gpu_ids import GpuId
from powerbench.importers.options import ImportOptions
from powerbench.importers.readings.turns import AlternatingColumn, count_gpus_in_turn, find_alternating_column
from powerbench.importers.tables.layout import TableLayout
from powerbench.importers.tables.rows import TableRows
from powerbench.importers.tables.table import LogTable

_LAST_ROWS = 64
"""So many rows at a log's end are examined too, for a GPU that joins late."""


def rows_by_gpu(
    table: LogTable, rows: TableRows, t_s: Floats | None, options: ImportOptions, first_damaged_line: int | None
) -> dict[GpuId, Ints]:
    """Return the positions of each GPU's rows. Refuse rows that pass for one GPU's and look like those of several."""
    layout = table.layout
    power_w = rows.channels.get(Channel.LOGGED_W)
    by_gpu = {gpu: np.flatnonzero(rows.gpu_codes == code) for gpu, code in table.gpus.items()}
    if layout.header.format.one_device and not options.gpus:
        return by_gpu
    is_identified = options.gpu_column not in (None, "none") or any(gpu.is_identified for gpu in by_gpu)
    if options.gpus is not None and not is_identified:
        return _deal_in_turn(by_gpu, options.gpus, first_damaged_line)
    alternating = None if options.gpu_column else find_alternating_column(layout)
    is_nvml = any(power.is_nvml for power in layout.powers)

    def count_gpus(positions: Ints, *, is_identified: bool) -> int | None:
        """Return how many GPUs seem to take turns in some of the rows, or None if just one."""
        return count_gpus_in_turn(
            None if t_s is None else t_s[positions],
            None if power_w is None else power_w[positions],
            is_identified=is_identified,
            is_nvml=is_nvml,
        )

    for positions in by_gpu.values():
        # A column that may alternate by chance counts if the rows' times or power have the same period.
        if alternating and (
            alternating.is_conclusive or count_gpus(positions, is_identified=False) == alternating.period
        ):
            count: int | None = alternating.period
        else:
            count = count_gpus(positions, is_identified=is_identified)
        if count and options.gpus is not None:
            return _deal_in_turn(by_gpu, count, first_damaged_line) if options.gpus == count else by_gpu
        if count:
            is_sure = count_gpus(positions, is_identified=True) == count
            raise _gpus_in_turn_error(layout, rows.line_numbers[positions[:count]], alternating, is_sure=is_sure)
        late_count = count_gpus(positions[-_LAST_ROWS:], is_identified=True)
        if late_count and not is_identified and len(positions) > _LAST_ROWS:
            raise LogError(
                f"its last rows, up to line {rows.line_numbers[positions[-1]]}, look like {late_count} GPUs in turn, "
                "though its first do not. Split it, or give --gpu-column."
            )
    return by_gpu


def _gpus_in_turn_error(
    layout: TableLayout, lines: Ints, column: AlternatingColumn | None, *, is_sure: bool
) -> LogError:
    """Return the refusal of a line for each of several GPUs in turn, with the options that would settle it.

    `is_sure` says that both their times and their power show this, so reading them as one GPU's is not suggested.
    """
    count = len(lines)
    cures = []
    if column and column.period == count:
        known = [layout.header.headings[id_.column].text for id_ in layout.ids if id_.kind not in ("name", "driver")]
        cures.append(f"--gpu-column {shlex.quote(','.join([*known, column.heading]))}")
    if column is None or column.is_regular:
        cures.append(f"--gpus {count}")
    if not is_sure or not cures:
        cures.append("--gpus 1 if they are one GPU's")
    options = ", or ".join(filter(None, (", ".join(cures[:-1]), cures[-1])))
    return LogError(
        f"lines {lines[0]} to {lines[-1]} look like {count} GPUs in turn, and no known column tells them apart. "
        f"Give {options}."
    )


def _deal_in_turn(by_gpu: dict[GpuId, Ints], count: int, first_damaged_line: int | None) -> dict[GpuId, Ints]:
    """Deal out each host's rows to `count` GPUs in turn. Refuse a log with a damaged row, which hides a turn."""
    if count > 1 and first_damaged_line is not None:
        raise LogError(f"line {first_damaged_line} is no row, so whose turn follows it is unknown. Mend or remove it.")
    if len({replace(gpu, name=None) for gpu in by_gpu}) < len(by_gpu):
        # The models' names tell some of the GPUs apart, but maybe not all. Each turn keeps its first row's name.
        positions = np.arange(sum(map(len, by_gpu.values())))
        gpu_of_turn = {int(turn): gpu for gpu, rows in by_gpu.items() for turn in rows[rows < count]}
        return {replace(gpu_of_turn[turn], index=str(turn)): positions[turn::count] for turn in sorted(gpu_of_turn)}
    return {
        replace(gpu, index=f"{gpu.index}.{turn}" if gpu.index else str(turn)): positions[turn::count]
        for gpu, positions in by_gpu.items()
        for turn in range(min(count, len(positions)))
    }
