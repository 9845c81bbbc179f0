"""From a plan's trials to one result for each cell."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from powerbench.analysis.estimator import Estimator
from powerbench.analysis.settling import is_settled
from powerbench.analysis.statistics import known_mean, mean_interval
from powerbench.records.device import Device
from powerbench.records.energy import NOT_MEASURED
from powerbench.records.flags import Flag, in_order
from powerbench.records.plan import Cell, GemmCell, IdleCell, Plan
from powerbench.records.results import CellResult, TrialResult
from powerbench.records.run import Trial

_BUSY = 0.98
_BASELINES = ("context", "hot", "no-context")
"""Best first: work cannot run without a context, so that is the idle that it adds to."""


def judge_trial(estimator: Estimator, device: Device, cell: Cell, trial: Trial) -> TrialResult:
    no_context = isinstance(cell, IdleCell) and cell.experiment == "no-context"
    energy = estimator.energy(trial.start_ns, trial.end_ns, own_processes=0 if no_context else 1)
    flags = set(energy.flags)
    if not is_settled(estimator, cell, trial.start_ns, trial.end_ns):
        flags.add(Flag.NOT_SETTLED)
    if trial.ops and device.kind != "cpu" and trial.busy_ns < _BUSY * (trial.end_ns - trial.start_ns):
        flags.add(Flag.NOT_BUSY)
    return TrialResult(trial, replace(energy, flags=in_order(flags)))


def summarize_cells(plan: Plan, trials: Sequence[TrialResult]) -> tuple[CellResult, ...]:
    """In the plan's order. A cell with no trial yet is left out."""
    by_cell: dict[int, list[TrialResult]] = {}
    for result in trials:
        by_cell.setdefault(result.trial.cell, []).append(result)
    idle_w: dict[str, float | None] = {
        cell.experiment: known_mean([result.energy.power_w for result in by_cell.get(index, [])])
        for index, cell in enumerate(plan.cells)
        if isinstance(cell, IdleCell)
    }
    baseline = next(((state, w) for state, w in ((s, idle_w.get(s)) for s in _BASELINES) if w is not None), None)
    return tuple(_summarize(plan.cells[index], by_cell[index], baseline) for index in sorted(by_cell))


def _summarize(cell: Cell, results: list[TrialResult], baseline: tuple[str, float] | None) -> CellResult:
    powers_w, power_sigmas_w, per_op_j, per_op_sigmas_j, dynamic_j = [], [], [], [], []
    for result in results:
        energy, ops = result.energy, result.trial.ops
        if energy.energy_j is None or energy.sigma_j is None:
            continue
        powers_w.append(energy.energy_j / energy.duration_s)
        power_sigmas_w.append(energy.sigma_j / energy.duration_s)
        if ops:
            per_op_j.append(energy.energy_j / ops)
            per_op_sigmas_j.append(energy.sigma_j / ops)
            if baseline:
                dynamic_j.append((energy.energy_j - baseline[1] * energy.duration_s) / ops)

    time_per_op_s = known_mean([result.time_per_op_s for result in results])
    methods = dict.fromkeys(r.energy.method for r in results if r.energy.method != NOT_MEASURED)
    summary = CellResult(
        workload="idle",
        trials=len(results),
        power_w=known_mean(powers_w),
        power_ci_w=mean_interval(powers_w, power_sigmas_w),
        time_per_op_s=time_per_op_s,
        energy_per_op_j=known_mean(per_op_j),
        energy_per_op_ci_j=mean_interval(per_op_j, per_op_sigmas_j),
        dynamic_energy_per_op_j=known_mean(dynamic_j),
        baseline=baseline[0] if baseline and dynamic_j else None,
        busy=known_mean([r.trial.busy_ns / 1e9 / r.energy.duration_s for r in results if r.trial.ops]),
        sm_mhz=known_mean([result.energy.sm_mhz for result in results]),
        temp_c=known_mean([result.energy.temp_c for result in results]),
        method=", ".join(methods) or NOT_MEASURED,
        flags=in_order(flag for result in results for flag in result.energy.flags),
    )
    if isinstance(cell, IdleCell):
        return replace(summary, experiment=cell.experiment)
    if isinstance(cell, GemmCell):
        return replace(
            summary,
            workload="gemm",
            experiment=cell.experiment,
            parameter=cell.parameter,
            dtype=cell.dtype,
            unit=cell.unit,
            size=cell.size,
            sms=cell.sms,
        )
    return replace(
        summary,
        workload="pi",
        dtype="fp32",
        unit="simt",
        pi=4 * fmean(result.trial.inside or 0 for result in results) / cell.samples,
        samples=cell.samples,
        samples_per_s=cell.samples / time_per_op_s if time_per_op_s else None,
    )
