"""Estimates each trial's energy, and adds the flags that only a plan can raise."""

from collections.abc import Sequence
from dataclasses import replace

from powerbench.core.cell import Cell
from powerbench.core.clock import NS
from powerbench.core.energy import Energy
from powerbench.core.flags import ENERGY_WITHHELD, Flag, in_order
from powerbench.core.plan import Plan
from powerbench.core.run import Manifest, Trial
from powerbench.core.trace import Channel
from powerbench.energy.estimator import Estimator
from powerbench.energy.windows import in_parallel, is_settled
from powerbench.results.analysis import analyses_of, analysis_of
from powerbench.results.records import TrialResult

_LEAST_BUSY_SHARE = 0.98
"""A GPU that ran ops for less of a trial than this waited for the host, and the trial is flagged."""
_MEMORY_REACH_S = 1.2
"""A reading of the memory's power reaches back this far: it is a mean of one second, renewed every tenth of one."""


def trial_results(
    estimators: Sequence[Estimator], manifest: Manifest, plan: Plan, trials: Sequence[Trial]
) -> list[TrialResult]:
    """Return each trial's energy on all the run's devices together, with the common flags and its workload's."""
    results = {trial.step: _trial_result(estimators, manifest, plan.cells[trial.cell], trial) for trial in trials}
    for analysis in analyses_of(plan.cells):
        workload_trials = [result for result in results.values() if analysis_of(result.cell) is analysis]
        for flagged, flag in analysis.flags(workload_trials, manifest):
            step = flagged.trial.step
            energy = results[step].energy.flagged(flag)
            if flag in ENERGY_WITHHELD:
                energy = Energy(energy.duration_s, flags=energy.flags)
            results[step] = replace(flagged, energy=energy)
    return list(results.values())


def _trial_result(estimators: Sequence[Estimator], manifest: Manifest, cell: Cell, trial: Trial) -> TrialResult:
    """Return one trial's energy, flagged if power had not settled, the GPU waited, or the output was not finite."""
    own_processes = 1 if cell.traits.holds_context else 0
    energy = in_parallel([estimator.energy(trial.start_ns, trial.end_ns, own_processes) for estimator in estimators])
    flags = set(energy.flags)
    if not all(is_settled(estimator, cell, trial.start_ns, trial.end_ns) for estimator in estimators):
        flags.add(Flag.NOT_SETTLED)
    least_busy_ns = _LEAST_BUSY_SHARE * (trial.end_ns - trial.start_ns)
    if trial.ops and manifest.devices[0].kind != "cpu" and trial.busy_ns < least_busy_ns:
        flags.add(Flag.NOT_BUSY)
    if trial.non_finite_share:
        flags.add(Flag.NON_FINITE_OUTPUT)
    memory_power_w = _memory_power_w(estimators, trial)
    return TrialResult(trial, cell, replace(energy, flags=in_order(flags)), memory_power_w=memory_power_w)


def _memory_power_w(estimators: Sequence[Estimator], trial: Trial) -> float | None:
    """Return the power of the devices' memory, from the readings that hold nothing from before the trial began."""
    first_ns = max(trial.began_ns + round(_MEMORY_REACH_S * NS), trial.start_ns)
    readings = [estimator.trace[Channel.MEMORY_W].between(first_ns, trial.end_ns) for estimator in estimators]
    return sum(float(of_device.values.mean()) for of_device in readings) if all(readings) else None
