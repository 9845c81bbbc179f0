"""Averages a plan's trials into one result for each cell."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from powerbench.core.bits import METRICS
from powerbench.core.cell import Axes, Cell, Stage
from powerbench.core.clock import NS
from powerbench.core.energy import NOT_MEASURED
from powerbench.core.flags import in_order
from powerbench.core.setting import Setting
from powerbench.energy.windows import mean_conditions, worst_timings_and_tolerance
from powerbench.results.records import CellResult, TrialResult
from powerbench.stats.effects import Effect
from powerbench.stats.intervals import Interval, known_mean, mean_energy_interval


class _IdleBaseline(NamedTuple):
    """The idle state above whose power dynamic energy is counted."""

    name: str | None
    power_w: float
    power_ci_w: Interval | None


def by_cell(trials: Sequence[TrialResult]) -> dict[int, list[TrialResult]]:
    """Group trials by their cell's index, in the plan's order."""
    grouped: dict[int, list[TrialResult]] = {}
    for result in sorted(trials, key=lambda result: result.trial.cell):
        grouped.setdefault(result.trial.cell, []).append(result)
    return grouped


def summarize_cells(
    settings: Sequence[Setting], trials: Sequence[TrialResult], effects: Mapping[int, Effect]
) -> dict[int, CellResult]:
    """Return each cell's means over its trials, by its index in the plan and in that order.

    Reference cells, and cells with no trial yet, are left out.
    """
    grouped = by_cell(trials)
    idle = _idle_baseline({cell_trials[0].cell: cell_trials for cell_trials in grouped.values()})
    return {
        index: _summarize_cell(cell_trials[0].cell.axes(settings), cell_trials, idle, effects.get(index))
        for index, cell_trials in grouped.items()
        if not cell_trials[0].cell.traits.is_reference
    }


def _idle_baseline(trials_of: Mapping[Cell, Sequence[TrialResult]]) -> _IdleBaseline | None:
    """Choose the idle state that dynamic energy is counted above, or None if the run measured none.

    Work cannot run without a context, so a state that holds one comes first.
    """
    idle_cells = [cell for cell in trials_of if cell.traits.stage in (Stage.COLD, Stage.HOT)]
    for cell in sorted(idle_cells, key=lambda cell: not cell.traits.holds_context):
        energies = [trial.energy for trial in trials_of[cell]]
        powers_w = [energy.power_w for energy in energies]
        if (power_w := known_mean(powers_w)) is not None:
            return _IdleBaseline(cell.axes().experiment, power_w, mean_energy_interval(powers_w, energies))
    return None


def _summarize_cell(
    axes: Axes, results: list[TrialResult], idle: _IdleBaseline | None, effect: Effect | None
) -> CellResult:
    """Return the means, intervals and flags of one cell's trials."""
    energies = [result.energy for result in results]
    powers_w = [energy.power_w for energy in energies]
    loaded = [result for result in results if result.trial.ops and result.energy.sigma_j is not None]
    per_op_j = [result.energy_per_op_j for result in loaded]
    dynamic_per_op_j = [
        (result.energy.energy_j - idle.power_w * result.energy.duration_s) / result.trial.ops
        for result in loaded
        if idle and result.energy.energy_j is not None
    ]
    time_per_op_s = known_mean([result.time_per_op_s for result in results])
    busy_shares = [result.trial.busy_ns / NS / result.energy.duration_s for result in results if result.trial.ops]
    methods = dict.fromkeys(energy.method for energy in energies if energy.method != NOT_MEASURED)
    trial_bits = [result.trial.bits.pooled() for result in results if result.trial.bits]
    mean_bits = {name: known_mean([bits[name] for bits in trial_bits]) for name in METRICS} if trial_bits else None
    trial_phases = [result.trial.phases for result in results if result.trial.phases]
    return CellResult(
        **vars(axes),
        cell=results[0].cell,
        trials=len(results),
        power_w=known_mean(powers_w),
        power_ci_w=mean_energy_interval(powers_w, energies),
        memory_power_w=known_mean([result.memory_power_w for result in results]),
        time_per_op_s=time_per_op_s,
        energy_per_op_j=known_mean(per_op_j),
        energy_per_op_ci_j=mean_energy_interval(per_op_j, [result.energy for result in loaded]),
        ops_per_s=1 / time_per_op_s if time_per_op_s else None,
        adjusted_power_w=known_mean([result.adjusted_power_w for result in results]),
        adjusted_energy_per_op_j=known_mean([result.adjusted_energy_per_op_j for result in results]),
        effect=effect.change if effect else None,
        effect_ci=effect.interval() if effect else None,
        dynamic_energy_per_op_j=known_mean(dynamic_per_op_j),
        baseline=idle.name if idle and dynamic_per_op_j else None,
        baseline_w=idle.power_w if idle and dynamic_per_op_j else None,
        baseline_ci_w=idle.power_ci_w if idle and dynamic_per_op_j else None,
        busy=known_mean(busy_shares),
        **mean_conditions(energies),
        **worst_timings_and_tolerance([energy for energy in energies if energy.power_w is not None]),
        method=", ".join(methods) or NOT_MEASURED,
        flags=in_order(flag for energy in energies for flag in energy.flags),
        bits=mean_bits,
        host_time_per_op_s=known_mean([phases.host_s for phases in trial_phases]),
        transfer_s=known_mean([phases.transfer_s for phases in trial_phases]),
    )
