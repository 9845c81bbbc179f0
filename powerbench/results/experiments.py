"""Sets a plan's cells against their baselines, and sums up each experiment."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from powerbench.core.bits import METRICS
from powerbench.core.cell import Axes
from powerbench.core.flags import WORK_MISSING, in_order
from powerbench.core.setting import Setting
from powerbench.core.trace import Floats
from powerbench.results import adjustment, cells
from powerbench.results.records import ExperimentResult, ReferenceResult, TrialResult
from powerbench.stats.drift import Drift
from powerbench.stats.effects import CellValues, Effect, effect
from powerbench.stats.trends import metric_correlation, rank_correlation, trend

_LEAST_SWEEP_CELLS = 3
"""Fewer cells cannot show a peak or a dip, and are not reported as an experiment."""


@dataclass
class ComparedCells:
    """The effects, drifts and trends that come of setting a run's cells against one another."""

    trials: list[TrialResult]
    """All of the run's trials in order, with adjusted power where there is one."""
    effects: dict[int, Effect] = field(default_factory=dict)
    """Each cell's change against its baseline, by the cell's index."""
    references: list[ReferenceResult] = field(default_factory=list)
    experiments: list[ExperimentResult] = field(default_factory=list)


def compare_cells(settings: Sequence[Setting], trials: Sequence[TrialResult]) -> ComparedCells:
    """Adjust each family of cells for drift, and set its cells against its baseline.

    A family is the cells of one workload that differ only in their data.
    """
    families: dict[Hashable, list[TrialResult]] = {}
    for result in sorted(trials, key=lambda result: result.trial.cell):
        is_comparable = result.energy.power_w is not None and WORK_MISSING.isdisjoint(result.energy.flags)
        if is_comparable and result.cell.traits.family is not None:
            families.setdefault((result.cell.tag, result.cell.traits.family), []).append(result)
    compared = ComparedCells(trials=[])
    adjusted_by_step = {}
    for family in families.values():
        drift = adjustment.drift_of([result for result in family if result.cell.traits.is_reference], family)
        adjusted = adjustment.with_adjusted_power(family, drift)
        adjusted_by_step.update({result.trial.step: result for result in adjusted})
        _compare_family(settings, cells.by_cell(adjusted), drift, compared)
    compared.trials = [adjusted_by_step.get(result.trial.step, result) for result in trials]
    return compared


def _compare_family(
    settings: Sequence[Setting], by_cell: dict[int, list[TrialResult]], drift: Drift | None, compared: ComparedCells
) -> None:
    """Add the references, the effects and the experiments of one family of cells to `compared`."""
    values = {index: _compared_values(trials, drift) for index, trials in by_cell.items()}
    axes = {index: trials[0].cell.axes(settings) for index, trials in by_cell.items()}
    references = [index for index, trials in by_cell.items() if trials[0].cell.traits.is_reference]
    baselines = [index for index, trials in by_cell.items() if trials[0].cell.traits.is_baseline]
    # With no baseline cell, the reference stands in: its inputs are one draw of the baseline's.
    baseline = next(iter(baselines + references), None)
    sweeps: dict[Hashable, list[int]] = {}
    for index, cell_axes in axes.items():
        if index in references:
            compared.references.append(adjustment.summarize_reference(cell_axes, by_cell[index], drift))
        elif baseline is not None and baseline != index:
            compared.effects[index] = effect(values[index], values[baseline], drift)
        if cell_axes.parameter is not None:
            other_axes = tuple(replace(cell_axes, parameter=None).axis_columns().items())
            sweeps.setdefault(other_axes, []).append(index)

    for sweep in sweeps.values():
        if len(sweep) >= _LEAST_SWEEP_CELLS:
            sweep.sort(key=lambda index: axes[index].parameter or 0.0)
            compared.experiments.append(
                _summarize_sweep(sweep, by_cell, axes, values, compared.effects, adjusted=drift is not None)
            )


def _summarize_sweep(
    sweep: Sequence[int],
    by_cell: Mapping[int, list[TrialResult]],
    axes: Mapping[int, Axes],
    values: Mapping[int, CellValues],
    all_effects: Mapping[int, Effect],
    adjusted: bool,
) -> ExperimentResult:
    """Return a sweep's largest effect, its trend and its correlations. `sweep` has cell indices by rising parameter."""
    effects = {index: all_effects[index] for index in sweep if index in all_effects}
    comparisons = len(effects)
    largest = max(
        effects, key=lambda index: (effects[index].is_clear(comparisons), abs(effects[index].change)), default=None
    )
    trials = [trial for index in sweep for trial in by_cell[index]]
    means = np.array([values[index].values.mean() for index in sweep])
    return ExperimentResult(
        **vars(replace(axes[sweep[0]], parameter=None) if largest is None else axes[largest]),
        cells=len(sweep),
        adjusted=adjusted,
        effect=None if largest is None else effects[largest].change,
        effect_ci=None if largest is None else effects[largest].interval(comparisons),
        trend=trend([values[index] for index in sweep]),
        trend_correlation=rank_correlation(np.arange(len(sweep), dtype=float), means),
        correlations=_bit_correlations(trials, np.concatenate([values[index].values for index in sweep])),
        flags=in_order(flag for trial in trials for flag in trial.energy.flags),
    )


def _compared_values(trials: Sequence[TrialResult], drift: Drift | None) -> CellValues:
    """Return the values that a cell is compared by: each trial's joules per op, or its watts if it has no ops."""
    values = [trial.adjusted_energy_per_op_j or trial.energy_per_op_j or trial.energy.power_w for trial in trials]
    leverage = np.zeros(2)
    if drift is not None:
        power_w = np.array([trial.adjusted_power_w for trial in trials], float)
        leverage = np.nan_to_num(adjustment.conditions_of(trials) - drift.centre).mean(axis=0) / power_w.mean()
    return CellValues(np.array(values, float), tuple(result.trial.round for result in trials), leverage)


def _bit_correlations(trials: Sequence[TrialResult], energy_j: Floats) -> dict[str, float | None]:
    """Return the rank correlation of the trials' energy with each metric of their inputs' bits."""
    trial_bits = [result.trial.bits.pooled() if result.trial.bits else {} for result in trials]
    return {
        name: metric_correlation(np.array([bits.get(name) for bits in trial_bits], float), energy_j) for name in METRICS
    }
