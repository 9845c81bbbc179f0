"""From a plan's trials to one result for each cell."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from powerbench.core.bits import METRICS
from powerbench.core.cell import Axes, Cell, Setting, Stage
from powerbench.core.energy import NOT_MEASURED
from powerbench.core.flags import in_order
from powerbench.energy.totals import least_sure, mean_conditions
from powerbench.results.records import CellResult, TrialResult
from powerbench.stats.effects import Effect
from powerbench.stats.intervals import known_mean, mean_interval
from powerbench.workloads.table import workload_of

_Idle = tuple[str | None, float]
"""An idle state's name, and its power."""


def by_cell(trials: Sequence[TrialResult]) -> dict[int, list[TrialResult]]:
    """Trials by their cell's index, in the plan's order."""
    found: dict[int, list[TrialResult]] = {}
    for each in sorted(trials, key=lambda each: each.trial.cell):
        found.setdefault(each.trial.cell, []).append(each)
    return found


def summarize_cells(
    settings: Sequence[Setting], trials: Sequence[TrialResult], effects: Mapping[int, Effect]
) -> dict[int, CellResult]:
    """By index, in the plan's order. References, and cells with no trial yet, are left out."""
    grouped = by_cell(trials)
    idle = _idle({own[0].cell: known_mean([each.energy.power_w for each in own]) for own in grouped.values()})
    return {
        index: _summarize(own[0].cell.axes(settings), own, idle, effects.get(index))
        for index, own in grouped.items()
        if not own[0].cell.traits.is_reference
    }


def _idle(powers_w: Mapping[Cell, float | None]) -> _Idle | None:
    """The idle that work adds to. Work cannot run without a context, so a state that holds one comes first."""
    states = [
        (cell, w) for cell, w in powers_w.items() if cell.traits.stage in (Stage.COLD, Stage.HOT) and w is not None
    ]
    states.sort(key=lambda state: not state[0].traits.holds_context)
    return (states[0][0].axes().experiment, states[0][1]) if states else None


def _summarize(axes: Axes, results: list[TrialResult], baseline: _Idle | None, effect: Effect | None) -> CellResult:
    powers_w, power_sigmas_w, per_op_j, per_op_sigmas_j, dynamic_j = [], [], [], [], []
    for result in results:
        energy, ops = result.energy, result.trial.ops
        if energy.power_w is not None:
            powers_w.append(energy.power_w)
        if energy.energy_j is None or energy.sigma_j is None:
            continue
        power_sigmas_w.append(energy.sigma_j / energy.duration_s)
        if ops:
            per_op_j.append(energy.energy_j / ops)
            per_op_sigmas_j.append(energy.sigma_j / ops)
            if baseline:
                dynamic_j.append((energy.energy_j - baseline[1] * energy.duration_s) / ops)

    time_per_op_s = known_mean([result.time_per_op_s for result in results])
    methods = dict.fromkeys(r.energy.method for r in results if r.energy.method != NOT_MEASURED)
    bits = [result.trial.bits.pooled() for result in results if result.trial.bits]
    phases = [result.trial.phases for result in results if result.trial.phases]
    summary = CellResult(
        **vars(axes),
        cell=results[0].cell,
        trials=len(results),
        power_w=known_mean(powers_w),
        power_ci_w=mean_interval(powers_w, power_sigmas_w),
        time_per_op_s=time_per_op_s,
        energy_per_op_j=known_mean(per_op_j),
        energy_per_op_ci_j=mean_interval(per_op_j, per_op_sigmas_j),
        ops_per_s=1 / time_per_op_s if time_per_op_s else None,
        adjusted_power_w=known_mean([result.adjusted_power_w for result in results]),
        adjusted_energy_per_op_j=known_mean([result.adjusted_energy_per_op_j for result in results]),
        effect=effect.change if effect else None,
        effect_ci=effect.interval() if effect else None,
        dynamic_energy_per_op_j=known_mean(dynamic_j),
        baseline=baseline[0] if baseline and dynamic_j else None,
        busy=known_mean([r.trial.busy_ns / 1e9 / r.energy.duration_s for r in results if r.trial.ops]),
        **mean_conditions([result.energy for result in results]),
        **least_sure([result.energy for result in results if result.energy.power_w is not None]),
        method=", ".join(methods) or NOT_MEASURED,
        flags=in_order(flag for result in results for flag in result.energy.flags),
        bits={name: known_mean([each[name] for each in bits]) for name in METRICS} if bits else None,
        host_time_per_op_s=known_mean([each.host_s for each in phases]),
        transfer_s=known_mean([each.transfer_s for each in phases]),
    )
    return replace(summary, own=workload_of(summary.cell).own_columns(summary.cell, summary, results))
