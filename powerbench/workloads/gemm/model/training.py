"""Turns runs into the examples that a model is fitted to. Inputs are made again from each trial's seed."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import fmean, mode
from typing import NamedTuple, get_args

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

USER_FAMILY = "own matrices"
FAMILIES = {
    "baseline, 1, 2": (BASELINE, REFERENCE, "1", "2"),
    "3": ("3",),
    "4 to 6": ("4", "5", "6"),
    "7 to 10, 13": ("7", "8", "9", "10", "13"),
    "11, 12": ("11", "12"),
    "14, 15": ("14", "15"),
}
"""The families of similar experiments, by their numbers. A fit's error is found by leaving out each in turn."""
_EXPERIMENT_LIKE_STEP = {
    "unique": "3",
    "quantize": "3",
    "flip": "4",
    "random": "5",
    "sort": "8",
    "sparsity": "11",
    "block": "11",
    "keep": "11",
    "clear": "14",
}
"""For the first word of a step in a user's pattern, the number of the experiment that is most like it."""
_MOST_THREADS = 8
_DISQUALIFYING_FLAGS = {
    Flag.FOREIGN_PROCESS,
    Flag.CLOCK_DIFFERS,
    Flag.THERMALLY_THROTTLED,
    Flag.FROZEN_SENSOR,
    Flag.SHARED_CARD,
}
_Inputs = tuple[GemmOp, GemmCell, int]
"""What tells one pair of inputs from another: the op as it ran, the cell and the seed."""


class _GemmTrial(NamedTuple):
    """A GEMM trial, with its cell and its op as it ran."""

    op: GemmOp
    cell: GemmCell
    result: TrialResult


@dataclass(frozen=True)
class Example:
    """One pair of inputs to fit a model to, with its switching activity and what it was measured to cost."""

    op: GemmOp
    families: frozenset[str]
    activity: dict[Streamed, dict[str, float]]
    hamming_weight: float
    energy_j: float
    time_s: float
    is_random: bool


def families_of(cell: GemmCell) -> frozenset[str]:
    """Return the families of patterns that a cell belongs to: its experiment's, and those of the user's steps."""
    if cell.a_file or cell.b_file:
        return frozenset([USER_FAMILY])
    numbers = {cell.experiment.partition("-")[0]}
    for pattern, user_text in zip(patterns_of(cell), (cell.a, cell.b), strict=True):
        if user_text is not None:
            numbers |= {_EXPERIMENT_LIKE_STEP.get(step.partition("-")[0], BASELINE) for step, _ in pattern.steps}
    families = [name for name, members in FAMILIES.items() if numbers.intersection(members)]
    return frozenset(families or list(FAMILIES)[:1])


def examples_of(runs: Sequence[RunResult]) -> tuple[list[Example], list[Example]]:
    """Return two lists of training examples from some runs: one to price the inputs' bits, and one to price the chip.

    The first has the op with most pairs of inputs, and the second the runs that have other ops.
    """
    trials_by_run = [list(_usable_trials(run)) for run in runs]
    _require_one_engine_and_gpu(runs, trials_by_run)
    inputs = dict.fromkeys((op, cell, result.trial.seed) for trials in trials_by_run for op, cell, result in trials)
    main_op = mode(op for op, _, _ in inputs)
    single_op_runs = [trials for trials in trials_by_run if {trial.op for trial in trials} == {main_op}]
    pattern_trials = [trial for trials in single_op_runs or trials_by_run for trial in trials if trial.op == main_op]
    mixed_runs = [trials for trials in trials_by_run if any(trial.op != main_op for trial in trials)]
    # On a part of the chip, a trial at the limit does not measure whole oscillations of the power.
    shape_trials = [
        trial
        for trials in mixed_runs
        for trial in trials
        if trial.op.regime == "full" or Flag.POWER_CAPPED not in trial.result.energy.flags
    ]
    limits_w = {run.manifest.devices[0].power_limit_w for run in runs}
    if shape_trials and len(limits_w) > 1:
        limits = listing(sorted(quantity(limit_w, "W") for limit_w in limits_w), most=4, longest=150)
        raise PowerbenchError(f"a model of the whole chip is of one power limit, and these runs have {limits}")
    return _make_examples(pattern_trials), _make_examples(shape_trials)


def _require_one_engine_and_gpu(runs: Sequence[RunResult], trials_by_run: Sequence[Sequence[_GemmTrial]]) -> None:
    """Raise unless there are usable trials, and all of them ran one engine on one model of GPU."""
    kinds = dict.fromkeys(
        printable(f"{trial.op.engine.label}, on {run.manifest.devices[0].name}")
        for run, trials in zip(runs, trials_by_run, strict=True)
        for trial in trials
    )
    if len(kinds) == 1:
        return
    if kinds:
        problem = f"these have {len(kinds)}: {listing(kinds, most=4, between='; ', longest=150)}"
    else:
        problem = "these measured no GEMM's energy"
    raise PowerbenchError(f"a model is of one GPU model and one type, and {problem}")


def _make_examples(trials: Iterable[_GemmTrial]) -> list[Example]:
    """Return one example for each distinct pair of inputs among these trials, made in several threads."""
    by_inputs: dict[_Inputs, list[TrialResult]] = {}
    for op, cell, result in trials:
        by_inputs.setdefault((op, cell, result.trial.seed), []).append(result)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads:
        return list(threads.map(_make_example, by_inputs, by_inputs.values()))


def _usable_trials(run: RunResult) -> Iterator[_GemmTrial]:
    """Yield a run's GEMM trials that have an energy and no disqualifying flag. Refuse a run with unknown inputs."""
    if run.manifest.plan is None or run.manifest.imported:
        raise PowerbenchError(f"{run.path} does not tell its inputs. `powerbench run training` makes a run that does.")
    for result in run.trials:
        is_valid = result.energy_per_op_j and not _DISQUALIFYING_FLAGS.intersection(result.energy.flags)
        if isinstance(result.cell, GemmCell) and is_valid:
            yield _GemmTrial(result.cell.op.as_run(run.manifest.settings), result.cell, result)


def _make_example(inputs: _Inputs, trials: Sequence[TrialResult]) -> Example:
    """Draw a cell's inputs again from their seed, and pair their activity with the mean cost of their trials."""
    op, cell, seed = inputs
    form = FORMATS[cell.dtype]
    a, b = map(form.bits_of, operands(cell, seed))
    weights = [float(np.bitwise_count(words).mean()) for words in (a, b)]
    bits = trials[0].trial.bits
    if bits and not np.allclose(weights, (bits.a.hamming_weight, bits.b.hamming_weight), rtol=1e-5):
        raise PowerbenchError("this NumPy draws other inputs than the run had. Use the version in its manifest.json.")
    return Example(
        op=op,
        families=families_of(cell),
        activity={streamed: activity(a, b, form, streamed) for streamed in get_args(Streamed)},
        hamming_weight=fmean(weights),
        energy_j=fmean(trial.adjusted_energy_per_op_j or trial.energy_per_op_j or 0.0 for trial in trials),
        time_s=fmean(trial.time_per_op_s or 0.0 for trial in trials),
        is_random=cell.experiment in (BASELINE, REFERENCE),
    )
