"""Puts a plan's trials in order."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from powerbench.core.cell import Stage
from powerbench.core.plan import Plan


@dataclass(frozen=True)
class Step:
    """A trial that is yet to run."""

    round: int
    cell: int
    repeat: int
    seed: int

    @property
    def key(self) -> tuple[int, int, int]:
        """As in `Plan.steps`."""
        return self.round, self.cell, self.repeat


def trial_order(plan: Plan) -> list[Step]:
    """Cold idle first, then holds, which a warm chip would disturb.

    Each round then has the loads in a new seeded order, with references evenly among them, and ends with hot idle.
    """
    staged = {stage: [at for at, cell in enumerate(plan.cells) if cell.traits.stage is stage] for stage in Stage}
    holds = {index: plan.trials_of(plan.cells[index]) for index in staged[Stage.HELD]}
    order = [(0, index, 0) for index in staged[Stage.COLD]]
    for number in range(max(holds.values(), default=0)):
        held = [index for index, rounds in holds.items() if number < rounds]
        order += [(number, index, 0) for index in _shuffled(held, plan.seed, number)]
    for number in range(plan.rounds):
        order += _round(plan, staged[Stage.LOAD], number) + [(number, index, 0) for index in staged[Stage.HOT]]
    return [Step(*key, _seed(plan, *key[:2])) for key in order]


def _round(plan: Plan, loads: list[int], number: int) -> list[tuple[int, int, int]]:
    """A kernel's trials stay together, since power takes longer to settle after another kernel."""
    cells, blocks = plan.cells, dict[Hashable, list[int]]()
    references = [index for index in loads if cells[index].traits.is_reference]
    for index in _shuffled([index for index in loads if index not in references], plan.seed, plan.first_round + number):
        blocks.setdefault((cells[index].tag, cells[index].traits.code), []).append(index)
    placed = {
        code: [((at + 0.5) / len(block), index, 0) for at, index in enumerate(block)] for code, block in blocks.items()
    }
    for index in references:
        code, repeats = (cells[index].tag, cells[index].traits.code), cells[index].traits.repeats
        placed[code] += [((repeat + 0.5) / repeats, index, repeat) for repeat in range(repeats)]
    return [(number, index, repeat) for block in placed.values() for _, index, repeat in sorted(block)]


def _shuffled(indices: list[int], seed: int, number: int) -> list[int]:
    return [int(index) for index in np.random.default_rng((seed, number)).permutation(indices)]


def _seed(plan: Plan, number: int, index: int) -> int:
    """Each round draws new inputs, so that intervals include the draw. A reference keeps its own."""
    draw = 0 if plan.cells[index].traits.is_reference else plan.first_round + number
    return int(np.random.SeedSequence((plan.seed, draw, index, 1)).generate_state(1)[0])
