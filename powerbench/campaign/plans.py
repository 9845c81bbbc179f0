"""Resolves a plan for one device."""

from collections import Counter
from itertools import chain

from powerbench.campaign.lengths import default_lengths
from powerbench.campaign.plan_schema import PlanFile
from powerbench.campaign.rig import Rig
from powerbench.campaign.workload import Control, workloads
from powerbench.core.cell import Cell, Stage
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import in_bytes
from powerbench.core.plan import Plan
from powerbench.core.response import SensorModel

_MOST_CELLS, _MOST_TRIALS = 10_000, 100_000


def resolve(name: str, file: PlanFile, rig: Rig, model: SensorModel) -> Plan:
    """The plan that a file stands for on this device. Refuses, before anything runs, what the device cannot do."""
    every = chain.from_iterable(kind.cells(file.entries(tag), file, rig) for tag, kind in workloads().items())
    controls = []
    cells: list[Cell] = []
    for cell in every:
        if isinstance(cell, Control):
            controls.append(cell.cell)
        else:
            cells.append(cell)
        if len(cells) > _MOST_CELLS:
            raise PowerbenchError(f"the plan has over {_MOST_CELLS} cells (things to measure), which is the limit")
    loads = [cell for cell in cells if cell.traits.stage is Stage.LOAD]
    if not cells:
        tables = ", ".join(f"[[{tag}]]" for tag in workloads() if tag != "idle")
        raise PowerbenchError(f"the plan measures nothing. Give it `idle`, or a table: {tables}.")
    if not loads and any(cell.traits.stage is Stage.HOT for cell in cells):
        raise PowerbenchError("idle state 'hot' follows a load. Add a [[pi]] or [[gemm]] table to the plan.")
    if rig.device.sensor is not None:
        cells += controls
    elif not (cells := loads):
        raise PowerbenchError(f"{rig.device.name} has no power sensor, so there is nothing to measure at idle")
    settle_s, count_s = _lengths_s(file, *default_lengths(rig.device, model, file.short_trials))
    plan = Plan(
        name=name,
        seed=file.seed,
        rounds=file.rounds,
        settle_s=settle_s,
        count_s=count_s,
        rest_s=_lengths_s(file, *default_lengths(rig.device, model, False)) if file.short_trials else None,
        cells=tuple(cells),
        phases=file.phases,
        recompile=file.recompile,
    )
    _refuse_the_impossible(plan, rig)
    return plan


def _lengths_s(file: PlanFile, settle_s: float, count_s: float) -> tuple[float, float]:
    return settle_s if file.settle_s is None else file.settle_s, file.count_s or count_s


def _refuse_the_impossible(plan: Plan, rig: Rig) -> None:
    if plan.trials > _MOST_TRIALS:
        raise PowerbenchError(f"the plan has {plan.trials} trials, and the limit is {_MOST_TRIALS}")
    if twice := [cell for cell, times in Counter(plan.cells).items() if times > 1]:
        raise PowerbenchError(f"the plan lists this twice: {twice[0].label()}. Raise `rounds` for more trials.")
    largest, memory = max(plan.cells, key=lambda cell: cell.traits.device_bytes), rig.device.memory_bytes
    if memory is not None and (needed := largest.traits.device_bytes) > memory:
        raise PowerbenchError(
            f"'{largest.label()}' needs {in_bytes(needed)}, and {rig.device.name} has {in_bytes(memory)}. "
            "Give it a smaller size."
        )
