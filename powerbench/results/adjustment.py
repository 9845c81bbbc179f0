"""Takes heat and drift out of an op's trials, by its reference cell."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from powerbench.core.cell import Axes
from powerbench.core.clock import NS
from powerbench.core.flags import Flag, in_order
from powerbench.core.trace import Floats
from powerbench.results.records import ReferenceResult, TrialResult
from powerbench.stats.drift import TEMPERATURE, TIME, Drift, fit_drift

_SLOWED = {Flag.THERMALLY_THROTTLED, Flag.CLOCK_DIFFERS}


def conditions_of(trials: Sequence[TrialResult]) -> Floats:
    return np.array([(each.energy.temp_c, each.trial.start_ns / NS) for each in trials], float).reshape(-1, 2)


def drift_of(references: Sequence[TrialResult], trials: Sequence[TrialResult]) -> Drift | None:
    """The references' drift. None if any trial was capped, since heat then costs clock and not watts."""
    if any(Flag.POWER_CAPPED in each.energy.flags for each in trials):
        return None
    references = [each for each in references if not _SLOWED.intersection(each.energy.flags)]
    return fit_drift(np.array([each.energy.power_w for each in references], float), conditions_of(references))


def adjusted(trials: Sequence[TrialResult], drift: Drift | None) -> list[TrialResult]:
    if drift is None:
        return list(trials)
    return [
        replace(each, adjusted_power_w=each.energy.power_w and each.energy.power_w - float(added_w))
        for each, added_w in zip(trials, drift.watts(conditions_of(trials)), strict=True)
    ]


def summarize_reference(op: Axes, trials: Sequence[TrialResult], drift: Drift | None) -> ReferenceResult:
    def scatter(figures: Sequence[float | None], lost_degrees: int = 1) -> float | None:
        values = np.array(figures, float)
        enough = len(values) > lost_degrees and not np.isnan(values).any()
        return float(values.std(ddof=lost_degrees) / values.mean()) if enough else None

    heat, time = (drift.slope(column) if drift else (None, None) for column in (TEMPERATURE, TIME))
    lost_degrees = 1 + (int(np.count_nonzero(drift.slopes)) if drift else 0)
    return ReferenceResult(
        **vars(op),
        trials=len(trials),
        power_w=float(np.array([each.energy.power_w for each in trials], float).mean()),
        power_sd=scatter([each.energy.power_w for each in trials]),
        energy_sd=scatter([each.energy_per_op_j for each in trials]),
        adjusted_energy_sd=scatter([each.adjusted_energy_per_op_j for each in trials], lost_degrees),
        w_per_c=heat[0],
        w_per_c_ci=heat[1],
        w_per_s=time[0],
        w_per_s_ci=time[1],
        flags=in_order(flag for each in trials for flag in each.energy.flags),
    )
