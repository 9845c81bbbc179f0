"""From runs to the examples that a model is fitted to. Inputs are made again from each trial's seed."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import fmean, mode
from typing import get_args

import numpy as np

from powerbench.core.cell import BASELINE
from powerbench.core.errors import PowerbenchError
from powerbench.core.flags import Flag
from powerbench.core.formats import listing, printable, quantity
from powerbench.results.records import RunResult, TrialResult
from powerbench.workloads.gemm.cell import REFERENCE, GemmCell, GemmOp
from powerbench.workloads.gemm.experiments import patterns_of
from powerbench.workloads.gemm.model.activity import Streamed, activity
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.work import operands

OWN = "own matrices"
FAMILIES = {
    "baseline, 1, 2": (BASELINE, REFERENCE, "1", "2"),
    "3": ("3",),
    "4 to 6": ("4", "5", "6"),
    "7 to 10, 13": ("7", "8", "9", "10", "13"),
    "11, 12": ("11", "12"),
    "14, 15": ("14", "15"),
}
_OF_STEP = {"unique": "3", "flip": "4", "random": "5", "sort": "8", "sparsity": "11", "clear": "14"}
_OF_STEP |= {"quantize": "3", "block": "11", "keep": "11"}
_UNFIT = {Flag.FOREIGN_PROCESS, Flag.CLOCK_DIFFERS, Flag.THERMALLY_THROTTLED, Flag.FROZEN_SENSOR, Flag.SHARED_CARD}
_Trial = tuple[GemmOp, GemmCell, TrialResult]


@dataclass(frozen=True)
class Example:
    """One pair of inputs, with what it was measured to cost."""

    op: GemmOp
    families: frozenset[str]
    activity: dict[Streamed, dict[str, float]]
    hamming_weight: float
    energy_j: float
    time_s: float
    is_random: bool


def families_of(cell: GemmCell) -> frozenset[str]:
    """The families of patterns that a cell belongs to: its experiment's, and those of its own patterns."""
    if cell.a_file or cell.b_file:
        return frozenset([OWN])
    own = (pattern for pattern, text in zip(patterns_of(cell), (cell.a, cell.b), strict=True) if text is not None)
    numbers = {cell.experiment.partition("-")[0]}
    numbers |= {_OF_STEP.get(step.partition("-")[0], BASELINE) for pattern in own for step, _ in pattern.steps}
    families = [name for name, members in FAMILIES.items() if numbers.intersection(members)]
    return frozenset(families or list(FAMILIES)[:1])


def examples_of(runs: Sequence[RunResult]) -> tuple[list[Example], list[Example]]:
    """An example for each pair of inputs: those of the op that has most, and those of runs with other ops."""
    found = [list(_usable(run)) for run in runs]
    kinds = {
        printable(f"{op.engine.label}, on {run.manifest.devices[0].name}"): None
        for run, trials in zip(runs, found, strict=True)
        for op, _, _ in trials
    }
    if len(kinds) != 1:
        some = (
            f"these have {len(kinds)}: {listing(kinds, 4, '; ', 150)}" if kinds else "these measured no GEMM's energy"
        )
        raise PowerbenchError(f"a model is of one GPU model and one type, and {some}")
    inputs = {(op, cell, each.trial.seed): None for trials in found for op, cell, each in trials}
    own = mode(op for op, _, _ in inputs)
    alone = [trials for trials in found if {op for op, _, _ in trials} == {own}]
    patterns = [each for trials in alone or found for each in trials if each[0] == own]
    # On a part of the chip, a trial at the limit does not count whole swings of the power.
    shapes = [
        (op, cell, each)
        for trials in found
        if any(op != own for op, _, _ in trials)
        for op, cell, each in trials
        if op.regime == "full" or Flag.POWER_CAPPED not in each.energy.flags
    ]
    if shapes and len(limits := {run.manifest.devices[0].power_limit_w for run in runs}) > 1:
        told = listing(sorted(quantity(each, "W") for each in limits), 4, ", ", 150)
        raise PowerbenchError(f"a model of the whole chip is of one power limit, and these runs have {told}")
    return _examples(patterns), _examples(shapes)


def _examples(trials: Iterable[_Trial]) -> list[Example]:
    alike: dict[tuple[GemmOp, GemmCell, int], list[TrialResult]] = {}
    for op, cell, each in trials:
        alike.setdefault((op, cell, each.trial.seed), []).append(each)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as threads:
        return list(threads.map(lambda key: _example(key[0], key[1], key[2], alike[key]), alike))


def _usable(run: RunResult) -> Iterator[_Trial]:
    """The trials that a fit can use, each with its op as it ran."""
    if run.manifest.plan is None or run.manifest.imported:
        raise PowerbenchError(f"{run.path} does not tell its inputs. `powerbench run training` makes a run that does.")
    for each in run.trials:
        if isinstance(each.cell, GemmCell) and each.energy_per_op_j and not _UNFIT.intersection(each.energy.flags):
            yield each.cell.op.as_run(run.manifest.settings), each.cell, each


def _example(op: GemmOp, cell: GemmCell, seed: int, trials: Sequence[TrialResult]) -> Example:
    form = FORMATS[cell.dtype]
    a, b = map(form.bits_of, operands(cell, seed))
    weights = [float(np.bitwise_count(each).mean()) for each in (a, b)]
    bits = trials[0].trial.bits
    if bits and not np.allclose(weights, (bits.a.hamming_weight, bits.b.hamming_weight), 1e-5):
        raise PowerbenchError("this NumPy draws other inputs than the run had. Use the version in its manifest.json.")
    return Example(
        op,
        families_of(cell),
        {streamed: activity(a, b, form, streamed) for streamed in get_args(Streamed)},
        fmean(weights),
        fmean(each.adjusted_energy_per_op_j or each.energy_per_op_j or 0.0 for each in trials),
        fmean(each.time_per_op_s or 0.0 for each in trials),
        cell.experiment in (BASELINE, REFERENCE),
    )
