"""Resolves a plan for one device."""

from collections import Counter

from powerbench.campaign.lengths import default_lengths
from powerbench.campaign.plan_schema import PlanFile
from powerbench.campaign.rig import Rig
from powerbench.campaign.workload import Control, workloads
from powerbench.core.cell import Cell, Stage
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import in_bytes
from powerbench.core.plan import Plan
from powerbench.core.response import SensorModel

_MOST_CELLS = 10_000
_MOST_TRIALS = 100_000


def resolve(name: str, file: PlanFile, rig: Rig, model: SensorModel) -> Plan:
    """Return the plan that a file stands for on this device. Raise PowerbenchError for what the device cannot do."""
    cells = _cells_to_measure(file, rig)
    settle_s, count_s = _lengths_s(file, rig, model, short=file.short_trials)
    plan = Plan(
        name=name,
        seed=file.seed,
        rounds=file.rounds,
        settle_s=settle_s,
        count_s=count_s,
        rest_s=_lengths_s(file, rig, model, short=False) if file.short_trials else None,
        cells=tuple(cells),
        phases=file.phases,
        recompile=file.recompile,
    )
    _require_runnable(plan, rig)
    return plan


def _cells_to_measure(file: PlanFile, rig: Rig) -> list[Cell]:
    """Return a plan's cells and then their controls, or only its loads on a device with no sensor.

    Raise PowerbenchError if that leaves nothing to measure, or hot idle has no load to follow.
    """
    cells, controls = _expand_tables(file, rig)
    if not cells:
        tables = ", ".join(f"[[{tag}]]" for tag in workloads() if tag != "idle")
        raise PowerbenchError(f"the plan measures nothing. Give it `idle`, or a table: {tables}.")
    loads = [cell for cell in cells if cell.traits.stage is Stage.LOAD]
    if not loads and any(cell.traits.stage is Stage.HOT for cell in cells):
        raise PowerbenchError("idle state 'hot' follows a load. Add a [[pi]] or [[gemm]] table to the plan.")
    if rig.device.sensor is not None:
        # Two workloads may ask for the same control, and the plan may have it already.
        asked = set(cells)
        return cells + [control for control in dict.fromkeys(controls) if control not in asked]
    if not loads:
        raise PowerbenchError(f"{rig.device.name} has no power sensor, so there is nothing to measure at idle")
    return loads


def _expand_tables(file: PlanFile, rig: Rig) -> tuple[list[Cell], list[Cell]]:
    """Return the cells that a plan's tables ask for, and the controls that their workloads add to them."""
    cells: list[Cell] = []
    controls: list[Cell] = []
    for tag, workload in workloads().items():
        for cell in workload.cells(file.entries(tag), file, rig):
            if isinstance(cell, Control):
                controls.append(cell.cell)
            else:
                cells.append(cell)
            if len(cells) > _MOST_CELLS:
                raise PowerbenchError(f"the plan has over {_MOST_CELLS} cells (things to measure), which is the limit")
    return cells, controls


def _lengths_s(file: PlanFile, rig: Rig, model: SensorModel, short: bool) -> tuple[float, float]:
    """Return the seconds to settle and to measure: the file's where it gives them, else those that suit the sensor."""
    default = default_lengths(rig.device, model, short)
    settle_s = default.settle_s if file.settle_s is None else file.settle_s
    return settle_s, file.count_s or default.count_s


def _require_runnable(plan: Plan, rig: Rig) -> None:
    """Raise PowerbenchError if a plan has too many trials, lists a cell twice, or has one too large for the device."""
    if plan.trials > _MOST_TRIALS:
        raise PowerbenchError(f"the plan has {plan.trials} trials, and the limit is {_MOST_TRIALS}")
    repeated = [cell for cell, times in Counter(plan.cells).items() if times > 1]
    if repeated:
        raise PowerbenchError(f"the plan lists this twice: {repeated[0].label()}. Raise `rounds` for more trials.")
    largest = max(plan.cells, key=lambda cell: cell.traits.device_bytes)
    needed_bytes = largest.traits.device_bytes
    memory_bytes = rig.device.memory_bytes
    if memory_bytes is not None and needed_bytes > memory_bytes:
        raise PowerbenchError(
            f"'{largest.label()}' needs {in_bytes(needed_bytes)}, and {rig.device.name} has {in_bytes(memory_bytes)}. "
            "Give it a smaller size."
        )
