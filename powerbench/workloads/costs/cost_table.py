"""Turns a run of `costs` into the table that floors and the roofline are computed from."""

from powerbench.core.clock import NS
from powerbench.core.costs import CostTable, ResourceCost
from powerbench.core.flags import Flag, in_order
from powerbench.core.formats import day, listing
from powerbench.results.records import CellResult, RunResult
from powerbench.workloads.costs.resources import dtype_of, resources_of, tensor_engine
from powerbench.workloads.costs.rows import load_in, per_count
from powerbench.workloads.gemm.engines import compulsory_bytes

_BACKENDS_WITH_EVERY_UNIT = ("cuda", "sim")
"""Other backends cannot reach a card's matrix units, so a floor from their costs could be far too high."""
_UNFIT_FLAGS = {
    Flag.THERMALLY_THROTTLED,
    Flag.FOREIGN_PROCESS,
    Flag.SHARED_CARD,
    Flag.FROZEN_SENSOR,
    Flag.SOURCES_DISAGREE,
    Flag.IMPOSSIBLE_READING,
    Flag.DAMAGED,
}
"""A cost with one of these may not be the card's own."""


def cost_table(result: RunResult) -> CostTable | None:
    """Return the costs of the resources that a run measured on the whole chip on both kinds of data, if any."""
    whole = {
        (load_in(cell).resource, cell.inputs["data"]): cell
        for cell in result.cells_of("costs")
        if cell.regime == "full" and (cell.dynamic_energy_per_op_j or 0.0) > 0 and cell.ops_per_s
    }
    resources: dict[str, ResourceCost] = {
        resource: _resource_cost(cell, whole[resource, "zeros"])
        for (resource, data), cell in whole.items()
        if data == "random" and (resource, "zeros") in whole
    }
    if not resources:
        return None
    device, began = result.manifest.devices[0], result.manifest.stretches[0]
    return CostTable(
        device=device.name,
        power_limit_w=device.power_limit_w,
        measured_on=day((began.start_ns + began.wall_offset_ns) / NS),
        idle_w=next(iter(whole.values())).baseline_w or 0.0,
        l2_bytes=device.l2_bytes or 0,
        resources=resources,
    )


def why_unfit_for_floors(result: RunResult) -> str | None:
    """Say why a run's costs cannot serve for floors, in words that follow "since". Return None if they can."""
    manifest = result.manifest
    table = cost_table(result)
    if table is None:
        return "it measured no resource's energy on the whole chip, on both kinds of data"
    if not result.complete:
        return "it is incomplete"
    if manifest.backend not in _BACKENDS_WITH_EVERY_UNIT:
        return "only the cuda backend reaches every unit of a card"
    if lacking := [name for name in resources_of(manifest.backend, manifest.devices[0]) if name not in table.resources]:
        return f"it lacks {listing(lacking, most=3)}"
    used = [*result.cells_of("idle"), *(cell for cell in result.cells_of("costs") if cell.regime == "full")]
    if flags := in_order(flag for cell in used for flag in cell.flags if flag in _UNFIT_FLAGS):
        return f"it is flagged {listing(flags)}"
    return None


def _resource_cost(random: CellResult, zeros: CellResult) -> ResourceCost:
    """Return one resource's cost, from its cells on the whole chip."""
    load = load_in(random)
    read_bytes, written_bytes = 0, 0
    if load.shape is not None:
        read_bytes, written_bytes = compulsory_bytes(tensor_engine(dtype_of(load.resource)), load.shape)
    return ResourceCost(
        random_j=per_count(random, random.dynamic_energy_per_op_j) or 0.0,
        zeros_j=per_count(zeros, zeros.dynamic_energy_per_op_j) or 0.0,
        random_per_s=load.count * (random.ops_per_s or 0.0),
        zeros_per_s=load.count * (zeros.ops_per_s or 0.0),
        toggle_share=(random.bits or {}).get("toggle_k") or 1.0,
        read_bytes=read_bytes / load.count,
        written_bytes=written_bytes / load.count,
    )
