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

_SLOWED_FLAGS = {Flag.THERMALLY_THROTTLED, Flag.CLOCK_DIFFERS}
"""A reference trial with one of these ran at another clock, and is left out of the fit."""


def conditions_of(trials: Sequence[TrialResult]) -> Floats:
    """Return a row for each trial, with its temperature in °C and its start in seconds."""
    return np.array([(result.energy.temp_c, result.trial.start_ns / NS) for result in trials], float).reshape(-1, 2)


def drift_of(references: Sequence[TrialResult], trials: Sequence[TrialResult]) -> Drift | None:
    """Fit how the power of the reference trials follows temperature and time.

    It returns None if any of `trials` was capped, since heat then costs clock and not watts.
    """
    if any(Flag.POWER_CAPPED in trial.energy.flags for trial in trials):
        return None
    usable = [trial for trial in references if not _SLOWED_FLAGS.intersection(trial.energy.flags)]
    return fit_drift(np.array([trial.energy.power_w for trial in usable], float), conditions_of(usable))


def with_adjusted_power(trials: Sequence[TrialResult], drift: Drift | None) -> list[TrialResult]:
    """Return the trials with `adjusted_power_w` set to their power less the drift. With no drift they are unchanged."""
    if drift is None:
        return list(trials)
    return [
        replace(trial, adjusted_power_w=trial.energy.power_w and trial.energy.power_w - float(drift_w))
        for trial, drift_w in zip(trials, drift.watts(conditions_of(trials)), strict=True)
    ]


def summarize_reference(axes: Axes, trials: Sequence[TrialResult], drift: Drift | None) -> ReferenceResult:
    """Return a reference cell's mean power, the scatter of its trials, and the slopes of its drift."""
    w_per_c, w_per_c_ci = drift.slope(TEMPERATURE) if drift else (None, None)
    w_per_s, w_per_s_ci = drift.slope(TIME) if drift else (None, None)
    fitted_slopes = int(np.count_nonzero(drift.slopes)) if drift else 0
    powers_w = [trial.energy.power_w for trial in trials]
    return ReferenceResult(
        **vars(axes),
        trials=len(trials),
        power_w=float(np.array(powers_w, float).mean()),
        power_sd=_relative_sd(powers_w),
        energy_sd=_relative_sd([trial.energy_per_op_j for trial in trials]),
        adjusted_energy_sd=_relative_sd([trial.adjusted_energy_per_op_j for trial in trials], 1 + fitted_slopes),
        w_per_c=w_per_c,
        w_per_c_ci=w_per_c_ci,
        w_per_s=w_per_s,
        w_per_s_ci=w_per_s_ci,
        flags=in_order(flag for trial in trials for flag in trial.energy.flags),
    )


def _relative_sd(values: Sequence[float | None], lost_degrees: int = 1) -> float | None:
    """Return the standard deviation as a share of the mean, or None if the values are too few or any is missing."""
    array = np.array(values, float)
    if len(array) <= lost_degrees or np.isnan(array).any():
        return None
    return float(array.std(ddof=lost_degrees) / array.mean())
