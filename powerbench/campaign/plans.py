"""Resolves a plan for one device, and puts its trials in order."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from powerbench.campaign.plan_file import GemmEntry, PiEntry, PlanFile
from powerbench.campaign.rig import Rig
from powerbench.records.errors import PowerbenchError
from powerbench.records.plan import IDLE_STATES, Cell, GemmCell, IdleCell, PiCell, Plan
from powerbench.records.response import SensorModel
from powerbench.workloads.patterns import PATTERNS

_MOST_POINTS_AN_ITEM = 2**16
"""NumPy follows some items point by point to check them, which takes a second at this many."""
_MOST_TRIALS = 100_000


@dataclass(frozen=True)
class Step:
    round: int
    cell: int
    seed: int


def resolve(name: str, file: PlanFile, rig: Rig, model: SensorModel) -> Plan:
    """Refuses, before anything runs, what this device cannot do."""
    cells: list[Cell] = [_pi(entry, rig) for entry in file.pi]
    cells += [cell for entry in file.gemm for cell in _gemms(entry, rig)]
    if "hot" in file.idle and not cells:
        raise PowerbenchError("idle state 'hot' follows a load. Add a [[pi]] or [[gemm]] table to the plan.")
    if not cells and not file.idle:
        raise PowerbenchError("the plan measures nothing. Give it `idle`, [[pi]] or [[gemm]].")
    if len(cells) * file.rounds > _MOST_TRIALS:
        raise PowerbenchError(f"the plan has {len(cells) * file.rounds} trials, and the limit is {_MOST_TRIALS}")
    if repeated := [cell for cell, times in Counter(cells).items() if times > 1]:
        raise PowerbenchError(f"the plan lists a cell twice: {repeated[0]}. Raise `rounds` for more trials.")

    if rig.device.sensor is None:
        if not cells:
            raise PowerbenchError(f"{rig.device.name} has no power sensor, so there is nothing to measure at idle")
        settle_s, count_s = 0.1, 0.3
    else:
        cells = [*(IdleCell(experiment=state) for state in IDLE_STATES if state in file.idle), *cells]
        response = model.best(rig.device.sensor.sources)
        # An H100's power creeps for 0.3 s after a step, and at its cap it swings with a period near 1 s.
        settle_s = round(max(0.4, response.window_s + 2 * response.lag_s), 2)
        count_s = round(max(1.0, min(10 * response.shortest_s, 3.0)), 2)
    return Plan(
        name=name,
        seed=file.seed,
        rounds=file.rounds,
        settle_s=settle_s if file.settle_s is None else file.settle_s,
        count_s=file.count_s or count_s,
        cells=tuple(cells),
    )


def trial_order(plan: Plan) -> list[Step]:
    """Cold idle first. Then each round has the loads in a new seeded order, and hot idle after them."""
    states = {cell.experiment: index for index, cell in enumerate(plan.cells) if isinstance(cell, IdleCell)}
    loads = [index for index, cell in enumerate(plan.cells) if not isinstance(cell, IdleCell)]
    order = [(0, states[state]) for state in ("no-context", "context") if state in states]
    for number in range(plan.rounds):
        order += [(number, int(index)) for index in np.random.default_rng((plan.seed, number)).permutation(loads)]
        if "hot" in states:
            order.append((number, states["hot"]))
    return [
        Step(number, index, int(np.random.SeedSequence((plan.seed, number, index, 1)).generate_state(1)[0]))
        for number, index in order
    ]


def default_pi(rig: Rig) -> PiCell:
    return _pi(PiEntry(), rig)


def _is_small(rig: Rig) -> bool:
    """Whether the host's cores do the arithmetic."""
    return rig.device.kind == "cpu" or rig.device.simulated


def _pi(entry: PiEntry, rig: Rig) -> PiCell:
    samples, groups = (2**20, 64) if _is_small(rig) else (2**30, 4096)
    cell = PiCell(samples=entry.samples or samples, groups=entry.groups or groups, group_size=entry.group_size)
    if cell.samples > (most := _MOST_POINTS_AN_ITEM * cell.groups * cell.group_size):
        raise PowerbenchError(
            f"{cell.groups} groups of {cell.group_size} items can draw at most {most} samples, "
            f"not {cell.samples}. Raise `groups`."
        )
    return cell


def _gemms(entry: GemmEntry, rig: Rig) -> list[GemmCell]:
    if entry.experiment not in PATTERNS:
        raise PowerbenchError(f"{entry.experiment!r} is not an experiment. Choose from: {', '.join(PATTERNS)}.")
    if (entry.parameter is None) != (entry.experiment == "baseline"):
        needs = "takes no `parameter`" if entry.experiment == "baseline" else "needs a `parameter` from 0 to 1"
        raise PowerbenchError(f"experiment {entry.experiment!r} {needs}")
    dtype = entry.dtype or next(iter(rig.gemm_units))
    if dtype not in rig.gemm_units:
        raise PowerbenchError(f"the {rig.backend} backend has no {dtype} GEMM. It has: {', '.join(rig.gemm_units)}.")
    if entry.sms is not None and rig.backend not in ("cuda", "sim"):
        raise PowerbenchError(f"`sms` is a hint to cuBLAS, which the {rig.backend} backend does not use")
    size = entry.size or (256 if _is_small(rig) else 2048)
    parameters = entry.parameter if isinstance(entry.parameter, list) else [entry.parameter]
    unit = rig.gemm_units[dtype]
    return [
        GemmCell(experiment=entry.experiment, parameter=parameter, dtype=dtype, unit=unit, size=size, sms=entry.sms)
        for parameter in parameters
    ]
