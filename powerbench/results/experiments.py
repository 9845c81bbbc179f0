"""Sets a plan's cells against their baselines, and sums up each experiment."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from powerbench.core.bits import METRICS
from powerbench.core.flags import in_order
from powerbench.core.setting import Setting
from powerbench.core.trace import Floats
from powerbench.results import adjustment, cells
from powerbench.results.records import ExperimentResult, ReferenceResult, TrialResult
from powerbench.stats.drift import Drift
from powerbench.stats.effects import CellValues, Effect, effect
from powerbench.stats.trends import metric_correlation, rank_correlation, trend

_LEAST_SWEEP = 3


@dataclass
class Study:
    """What setting a run's cells against one another shows."""

    trials: list[TrialResult]
    """All of the run's, in order, with adjusted power where there is one."""
    effects: dict[int, Effect] = field(default_factory=dict)
    """By cell index."""
    references: list[ReferenceResult] = field(default_factory=list)
    experiments: list[ExperimentResult] = field(default_factory=list)


def study(settings: Sequence[Setting], trials: Sequence[TrialResult]) -> Study:
    """Adjusts each family of cells for drift, and sets its cells against its baseline."""
    families: dict[Hashable, list[TrialResult]] = {}
    for each in sorted(trials, key=lambda each: each.trial.cell):
        if each.energy.power_w is not None and each.cell.traits.family is not None:
            families.setdefault((each.cell.tag, each.cell.traits.family), []).append(each)
    found, changed = Study([]), {}
    for family in families.values():
        drift = adjustment.drift_of([each for each in family if each.cell.traits.is_reference], family)
        adjusted = adjustment.adjusted(family, drift)
        changed.update({each.trial.step: each for each in adjusted})
        _compare(settings, cells.by_cell(adjusted), drift, found)
    found.trials = [changed.get(each.trial.step, each) for each in trials]
    return found


def _compare(
    settings: Sequence[Setting], by_cell: dict[int, list[TrialResult]], drift: Drift | None, found: Study
) -> None:
    """With no baseline cell, the reference stands in: its inputs are one draw of the baseline's."""
    values = {index: _values(trials, drift) for index, trials in by_cell.items()}
    axes = {index: trials[0].cell.axes(settings) for index, trials in by_cell.items()}
    references = [index for index, trials in by_cell.items() if trials[0].cell.traits.is_reference]
    baseline = next(
        iter([at for at, trials in by_cell.items() if trials[0].cell.traits.is_baseline] + references), None
    )
    sweeps: dict[Hashable, list[int]] = {}
    for index, named in axes.items():
        if index in references:
            found.references.append(adjustment.summarize_reference(named, by_cell[index], drift))
        elif baseline is not None and baseline != index:
            found.effects[index] = effect(values[index], values[baseline], drift)
        if named.parameter is not None:
            sweeps.setdefault(tuple(replace(named, parameter=None).axis_columns().items()), []).append(index)

    for sweep in sweeps.values():
        if len(sweep) < _LEAST_SWEEP:
            continue
        sweep.sort(key=lambda index: axes[index].parameter or 0.0)
        effects = {index: found.effects[index] for index in sweep if index in found.effects}
        count = len(effects)
        top = max(effects, key=lambda at: (effects[at].is_clear(count), abs(effects[at].change)), default=None)
        trials = [each for index in sweep for each in by_cell[index]]
        means = np.array([values[index].values.mean() for index in sweep])
        found.experiments.append(
            ExperimentResult(
                **vars(replace(axes[sweep[0]], parameter=None) if top is None else axes[top]),
                cells=len(sweep),
                adjusted=drift is not None,
                effect=None if top is None else effects[top].change,
                effect_ci=None if top is None else effects[top].interval(count),
                trend=trend([values[index] for index in sweep]),
                trend_correlation=rank_correlation(np.arange(len(sweep), dtype=float), means),
                correlations=_correlations(trials, np.concatenate([values[index].values for index in sweep])),
                flags=in_order(flag for each in trials for flag in each.energy.flags),
            )
        )


def _values(trials: Sequence[TrialResult], drift: Drift | None) -> CellValues:
    """Each trial's joules an op, or where it has no ops, its watts."""
    figures = [each.adjusted_energy_per_op_j or each.energy_per_op_j or each.energy.power_w for each in trials]
    leverage = np.zeros(2)
    if drift is not None:
        power_w = np.array([each.adjusted_power_w for each in trials], float)
        leverage = np.nan_to_num(adjustment.conditions_of(trials) - drift.centre).mean(axis=0) / power_w.mean()
    return CellValues(np.array(figures, float), tuple(each.trial.round for each in trials), leverage)


def _correlations(trials: Sequence[TrialResult], energy_j: Floats) -> dict[str, float | None]:
    bits = [each.trial.bits.pooled() if each.trial.bits else {} for each in trials]
    return {name: metric_correlation(np.array([each.get(name) for each in bits], float), energy_j) for name in METRICS}
