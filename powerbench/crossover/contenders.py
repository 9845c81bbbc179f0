"""Summarizes each device's costs by size, and finds the size from which it beats the baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from powerbench.core.flags import Flag, in_order
from powerbench.results.records import RunResult, TrialResult
from powerbench.stats.intervals import is_clearly_below, known_mean
from powerbench.workloads.gemm.cell import GemmCell
from powerbench.workloads.pi.cell import PiCell

CostsBySize = dict[int, list[float]]
"""One kind of cost, in seconds or joules: for each size, the value of each trial."""


@dataclass(frozen=True)
class SizeResult:
    """One device's mean costs at one size, which is Pi's number of points or the side of a GEMM."""

    size: int
    transfer_s: float
    kernel_s: float
    """The device's own time, with ops queued back to back."""
    call_s: float
    """One op with its copies, on the host's clock."""
    energy_per_op_j: float | None
    flags: tuple[Flag, ...]


@dataclass(frozen=True)
class WinningSizes:
    """The size from which a device beats the baseline, by each cost. None if it does not at the largest."""

    kernel: int | None
    call: int | None
    first_call: int | None
    """By the time of a call that has to compile its kernel first."""
    energy: int | None


@dataclass(frozen=True)
class Contender:
    """One device's results in a crossover. The field names here, and in the records within, are keys of --json."""

    compile_s: float
    sizes: tuple[SizeResult, ...]
    wins_from: WinningSizes | None
    """None for the baseline."""


@dataclass(frozen=True)
class _TrialCosts:
    """Every kind of cost of one device's trials."""

    compile_s: float
    transfer_s: CostsBySize
    kernel_s: CostsBySize
    call_s: CostsBySize
    first_call_s: CostsBySize
    energy_j: CostsBySize
    flags: dict[int, tuple[Flag, ...]]


def compare_devices(runs: Sequence[RunResult]) -> list[Contender]:
    """Return each run's mean costs by size, and the sizes from which it beats the first run, the baseline."""
    costs_by_run = [_trial_costs(run) for run in runs]
    contenders = []
    for index, costs in enumerate(costs_by_run):
        wins = None if index == 0 else _winning_sizes(costs, costs_by_run[0])
        contenders.append(Contender(costs.compile_s, _mean_costs(costs), wins))
    return contenders


def wins_from(costs: Mapping[int, Sequence[float]], baseline: Mapping[int, Sequence[float]]) -> int | None:
    """Return the smallest size at and above which `costs` are clearly below the baseline's, or None if none is."""
    shared_sizes = [size for size in costs if costs[size] and baseline.get(size)]
    winning = None
    for size in sorted(shared_sizes, reverse=True):
        if not is_clearly_below(costs[size], baseline[size]):
            break
        winning = size
    return winning


def _winning_sizes(costs: _TrialCosts, baseline: _TrialCosts) -> WinningSizes:
    """Return the size from which a device beats the baseline, for each kind of cost."""
    return WinningSizes(
        kernel=wins_from(costs.kernel_s, baseline.kernel_s),
        call=wins_from(costs.call_s, baseline.call_s),
        first_call=wins_from(costs.first_call_s, baseline.first_call_s),
        energy=wins_from(costs.energy_j, baseline.energy_j),
    )


def _mean_costs(costs: _TrialCosts) -> tuple[SizeResult, ...]:
    """Return a device's costs at each size, as means over its trials."""
    return tuple(
        SizeResult(
            size=size,
            transfer_s=fmean(costs.transfer_s[size]),
            kernel_s=fmean(costs.kernel_s[size]),
            call_s=fmean(costs.call_s[size]),
            energy_per_op_j=known_mean(costs.energy_j[size]),
            flags=costs.flags[size],
        )
        for size in costs.kernel_s
    )


def _trial_costs(run: RunResult) -> _TrialCosts:
    """Gather the times, energies and flags of a run's trials, by size."""
    # A kernel is built once, in whichever trial comes first.
    compile_s = max((result.trial.phases.compile_s for result in run.trials if result.trial.phases), default=0.0)
    costs = _TrialCosts(compile_s, transfer_s={}, kernel_s={}, call_s={}, first_call_s={}, energy_j={}, flags={})
    for size, results in _trials_by_size(run).items():
        timings = [result.trial.phases for result in results if result.trial.phases]
        costs.transfer_s[size] = [timing.transfer_s for timing in timings]
        costs.kernel_s[size] = [result.time_per_op_s or 0.0 for result in results]
        costs.call_s[size] = [timing.transfer_s + timing.host_s for timing in timings]
        costs.first_call_s[size] = [compile_s + call_s for call_s in costs.call_s[size]]
        costs.energy_j[size] = [result.energy_per_op_j for result in results if result.energy_per_op_j is not None]
        costs.flags[size] = in_order(flag for result in results for flag in result.energy.flags)
    return costs


def _trials_by_size(run: RunResult) -> dict[int, list[TrialResult]]:
    """Group a run's Pi and GEMM trials by their size, smallest first. Those whose calls were not timed are left out."""
    by_size: dict[int, list[TrialResult]] = {}
    for result in run.trials:
        cell = result.cell
        if isinstance(cell, PiCell | GemmCell) and result.trial.phases:
            size = cell.samples if isinstance(cell, PiCell) else cell.op.shape[0]
            by_size.setdefault(size, []).append(result)
    return dict(sorted(by_size.items()))
