"""The floors of the user's ops, from their counts of `flops` and `bytes`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from msgspec import structs

from powerbench.benchmarking.cell import BenchCell
from powerbench.core.costs import CostTable, Demand
from powerbench.core.counts import Counts
from powerbench.core.flags import WORK_MISSING
from powerbench.report.floor_text import FlooredWork
from powerbench.results.floors import floor_columns, floor_of
from powerbench.results.records import CellResult
from powerbench.usercode.demands import narrowest_type, operands_toggle_share, transfer_of


def counted_demand(
    counts: Counts, inputs: Sequence[Any], outputs: Sequence[Any], output_bytes: int, all_bytes: int
) -> Demand | None:
    """Return the work that an op's counts stand for, on its arrays, or None if it counts neither flops nor bytes.

    Its bytes are written as far as its outputs go, and the rest is read. `all_bytes` is the size of all its arrays.
    """
    amounts = dict(counts)
    flops, moved_bytes = amounts.get("flops", 0.0), amounts.get("bytes", 0.0)
    if not flops and not moved_bytes:
        return None
    written_bytes = min(output_bytes, moved_bytes)
    # An op may touch only a part of its arrays, or pass over them several times.
    working_set_bytes = min(all_bytes or moved_bytes, moved_bytes)
    flop_type = narrowest_type(inputs)
    return Demand(
        reads=transfer_of(inputs, moved_bytes - written_bytes, working_set_bytes),
        writes=transfer_of(outputs, written_bytes, working_set_bytes),
        flops=flops,
        # Nothing tells whether a kernel puts its fp32 numbers through the tensor cores.
        flop_type="tf32" if flop_type == "fp32" else flop_type,
        flop_toggle_share=operands_toggle_share(inputs),
    )


def with_floor_columns(result: CellResult, table: CostTable | None) -> CellResult:
    """Return a cell's result with its floor, the joules above that, and what bounds it. Each is None without one."""
    cell = cast(BenchCell, result.cell)
    floor = None
    if cell.demand and table and WORK_MISSING.isdisjoint(result.flags):
        floor = floor_of(_rotated(cell.demand, cell.copies), table)
    columns = floor_columns(result.energy_per_op_j, floor and floor.energy_j)
    return replace(result, own=result.own | columns | {"floor_bound": floor and floor.bound})


def floored_ops(results: Sequence[CellResult]) -> list[FlooredWork]:
    """Return the cells that have both an energy and a floor."""
    return [
        FlooredWork(result.cell.label(), energy_j, result.energy_per_op_ci_j, result.own["floor_j"], result.flags)
        for result in results
        if (energy_j := result.energy_per_op_j) is not None and result.own["floor_j"]
    ]


def _rotated(demand: Demand, copies: int) -> Demand:
    """Return the work of an op that takes so many sets of inputs in turn, all of which pass through the cache."""
    reads = demand.reads
    working_set_bytes = reads.working_set_bytes + (copies - 1) * min(reads.size_bytes, reads.working_set_bytes)
    return structs.replace(demand, reads=structs.replace(reads, working_set_bytes=working_set_bytes))
