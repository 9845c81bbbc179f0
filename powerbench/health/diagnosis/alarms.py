"""Replays many GPUs' nights in order, and raises an alarm where one departs from the baseline of those before it.

Arrays are as in baseline.py. A constant that is called tuned was chosen on the simulated histories of bench_nightly.py.
"""

from dataclasses import dataclass, fields
from functools import cache

import numpy as np

from powerbench.core.trace import Bools, Floats, Ints
from powerbench.health.diagnosis.baseline import (
    CLEAR_CHANGE,
    DRIFT_NIGHTS,
    IS_ENERGY,
    LEAST_NOISE,
    MOST_NIGHTS,
    Baseline,
    fit_baseline,
)
from powerbench.health.diagnosis.robust import median
from powerbench.health.verdicts import LEAST_NIGHTS, METRICS
from powerbench.stats.intervals import t_quantile

RISE_NIGHTS = 3
"""How many nights in a row have their mean tested for a rise in energy that no one of them shows."""
STEP = 1
"""The kind of alarm that one night raises. An alarm is its kind, negated if the metric fell, and 0 is none."""
DRIFT = 2
"""The kind of alarm that the median of DRIFT_NIGHTS raises."""
RISE = 3
"""The kind of alarm that the mean of RISE_NIGHTS raises, for a small step in energy."""

_UP_IS_FAULT = np.array([metric.up is not None for metric in METRICS])
_DOWN_IS_FAULT = np.array([metric.down is not None for metric in METRICS])

# The chance of a false alarm that each test is given. With the floors on noise, all come to under 0.1% a night.
_ENERGY_STEP_UP_CHANCE = 3e-4
_OTHER_STEP_CHANCE = 1e-5
_RISE_CHANCE = 4e-4
_DRIFT_CHANCE = 1e-5

_MEDIAN_VARIANCE = 0.21
"""The variance of the median of DRIFT_NIGHTS normal nights, over that of one night."""
_HEAVY_TAIL_ONSET = 1.4
"""The multiple of a metric's least noise from which limits widen faster than noise does, for its heavy tails. Tuned."""
_HEAVY_TAIL_EXPONENT = 0.2
"""The power of that excess by which they widen. Tuned."""
_CLEAR_CHANGE_SDS = 6
"""A metric's `clear_change` counts against a short baseline only if it is this many times the noise. Tuned."""
_CLEAR_CHANGE_HEAT_ERRORS = 3
"""It must also pass this many standard errors of the correction for temperature. Tuned."""
_LEAST_RISE = 0.02
"""A smaller rise of a few nights is let be. A steady GPU spends its false alarms on single nights."""
_LEAST_DRIFT = 3.75
"""In units of a metric's least noise. Weather lasts for days, so a smaller shift of a week is let be."""
_CONFIRMING_ALARMS = 3
"""After this many alarms in DRIFT_NIGHTS, a rise lasts until the energy is well on its way back."""
_STILL_SHIFTED_SHARE = 1 / 3
"""A shift is over once a night shows less than this share of it, so that a mended GPU is well at once. Tuned."""
_STILL_SHIFTED_MEDIAN_SHARE = 1 / 2
"""A confirmed rise is also over once the median of RISE_NIGHTS shows less than this share of it. Tuned."""


@dataclass(frozen=True)
class JudgedNights:
    """The outcome of replaying many GPUs' nights. `Deviations` holds the same for one GPU."""

    change: Floats
    """Every night's change against the baseline of the last night."""
    alarm: Ints
    limit: Floats
    """By GPU and metric, the change that would have raised an alarm on the last night."""
    baseline_nights: Ints
    """By GPU, how many nights the baseline of the last night had."""


class _GrowingBaselines:
    """Each GPU's baseline during a replay: the nights that belong to it, and its fit on each of the last few nights."""

    def __init__(self, values: Floats, temps_c: Floats, expected_slopes: Floats) -> None:
        gpu_count, metric_count, _ = values.shape
        self._values = values
        self._temps_c = temps_c
        self._expected_slopes = expected_slopes
        self._members = np.full((gpu_count, MOST_NIGHTS), -1)
        """The numbers of each baseline's nights, padded with -1."""
        self.sizes = np.zeros(gpu_count, np.int64)
        self._fits = np.full((RISE_NIGHTS, len(fields(Baseline)), gpu_count, metric_count), np.nan)
        self.current = Baseline(*self._fits[-1])
        """A view of tonight's fit."""
        self.before_rise = Baseline(*self._fits[0])
        """A view of the latest fit that holds none of the last RISE_NIGHTS."""

    def advance_to(self, night: int, has_night: Bools) -> None:
        """Move on to the next night, and fit again the baselines that have gained a night within DRIFT_NIGHTS."""
        self._fits[:-1] = self._fits[1:]
        gained_lately = self._members.max(axis=1) >= night - DRIFT_NIGHTS
        gpus = np.flatnonzero(has_night & (self.sizes > 1) & gained_lately)
        if len(gpus) == 0:
            return
        members = self._members[gpus, None, : self.sizes[gpus].max()]

        def of_members(array: Floats) -> Floats:
            """Select the nights of these GPUs' baselines from an array, padded with NaN."""
            return np.where(members >= 0, np.take_along_axis(array[gpus], members, axis=2), np.nan)

        baseline = fit_baseline(
            of_members(self._values),
            of_members(self._temps_c),
            night_numbers=members,
            expected_slopes=self._expected_slopes[gpus],
            tonight=night,
        )
        self._fits[-1][:, gpus] = baseline.stacked()

    def drop_rise(self, night: int, has_risen: Bools) -> None:
        """Take the last RISE_NIGHTS out of some GPUs' baselines, since they would hide the rest of the rise."""
        gpus = np.flatnonzero(has_risen)
        self._members[gpus] = np.where(self._members[gpus] > night - RISE_NIGHTS, -1, self._members[gpus])
        self.sizes[gpus] = np.count_nonzero(self._members[gpus] >= 0, axis=1)
        self._fits[1:, :, gpus] = self._fits[:1, :, gpus]

    def admit(self, night: int, is_quiet: Bools) -> None:
        """Add a night to the baselines of the GPUs for which it raised no alarm, unless they are full."""
        gpus = np.flatnonzero(is_quiet & (self.sizes < MOST_NIGHTS))
        self._members[gpus, self.sizes[gpus]] = night
        self.sizes[gpus] += 1


def replay(values: Floats, temps_c: Floats, expected_slopes: Floats, night_counts: Ints) -> JudgedNights:
    """Judge each night of many GPUs by that GPU's earlier nights that raised no alarm.

    `expected_slopes` is what a degree should add, by GPU and metric. `night_counts` is how many nights each GPU has.
    """
    gpu_count, metric_count, longest = values.shape
    baselines = _GrowingBaselines(values, temps_c, expected_slopes)
    alarm = np.zeros(values.shape, np.int64)
    limit = np.full((gpu_count, metric_count), np.nan)
    baseline_nights = np.zeros(gpu_count, np.int64)
    for night in range(longest):
        has_night = night < night_counts
        baselines.advance_to(night, has_night)
        week = np.s_[:, :, max(night + 1 - DRIFT_NIGHTS, 0) : night + 1]
        last_few = np.s_[:, :, max(night + 1 - RISE_NIGHTS, 0) : night + 1]

        shifted, step_limit = _step_and_drift_alarms(baselines.current, values[week], temps_c[week])
        risen = _has_risen(baselines.before_rise, values[last_few], temps_c[last_few], alarm[last_few] == STEP)
        risen |= _is_still_risen(baselines.current, values[week], temps_c[week], alarm[week] > 0)
        alarm[:, :, night] = np.where(risen & (shifted == 0), RISE, shifted)
        limit[has_night] = step_limit[has_night]
        baseline_nights[has_night] = baselines.sizes[has_night]

        baselines.drop_rise(night, (risen & (shifted != STEP)).any(axis=1))
        baselines.admit(night, has_night & ~alarm[:, :, night].any(axis=1))
    change = baselines.current.changes(values, temps_c)
    return JudgedNights(change=change, alarm=alarm, limit=limit, baseline_nights=baseline_nights)


def _step_and_drift_alarms(baseline: Baseline, values: Floats, temps_c: Floats) -> tuple[Ints, Floats]:
    """Return the step or drift alarms of the last of these nights, and the limit for a step upwards."""
    changes = baseline.changes(values, temps_c)
    warmer_c = baseline.warmer_c(temps_c)
    change = changes[..., -1]
    noise = _heavy_tailed_noise(baseline)
    heat_variance = baseline.slope_variance * warmer_c[..., -1] ** 2
    widest = _widest_limit(baseline, heat_variance)

    standard_error = np.sqrt(noise**2 * (1 + 1 / baseline.count.clip(1)) + heat_variance)
    down_limit = np.minimum(_critical_t(baseline, _OTHER_STEP_CHANCE) * standard_error, widest)
    energy_up_limit = np.minimum(_critical_t(baseline, _ENERGY_STEP_UP_CHANCE) * standard_error, widest)
    up_limit = np.where(IS_ENERGY, energy_up_limit, down_limit)
    step = _fault_sign(rose=change > up_limit, fell=change < -down_limit)

    drift = _drift_sign(baseline, changes, warmer_c, widest)
    return np.where(step != 0, STEP * step, DRIFT * drift), up_limit


def _drift_sign(baseline: Baseline, changes: Floats, warmer_c: Floats, widest_limit: Floats) -> Ints:
    """Return 1 or -1 where the median of these nights has drifted up or down from the nights before them, else 0."""
    drift = median(changes) + baseline.level - baseline.early_level
    tonight = changes[..., -1] + baseline.level - baseline.early_level
    noise_variance = _heavy_tailed_noise(baseline) ** 2 * (_MEDIAN_VARIANCE + 1 / baseline.early_count.clip(1))
    heat_variance = baseline.slope_variance * warmer_c.mean(axis=-1) ** 2
    limit = np.minimum(_critical_t(baseline, _DRIFT_CHANCE) * np.sqrt(noise_variance + heat_variance), widest_limit)
    limit = np.maximum(limit, _LEAST_DRIFT * LEAST_NOISE)
    shows_tonight = tonight * drift > _STILL_SHIFTED_SHARE * drift**2
    has_drifted = (np.abs(drift) > limit) & (baseline.early_count >= LEAST_NIGHTS) & shows_tonight
    return _fault_sign(rose=has_drifted & (drift > 0), fell=has_drifted & (drift < 0))


def _has_risen(baseline: Baseline, values: Floats, temps_c: Floats, stepped: Bools) -> Bools:
    """Return where an energy's mean over these nights is too far above the baseline from before them.

    `stepped` says which of the nights raised an alarm by themselves.
    """
    changes = baseline.changes(values, temps_c)
    # The variance of the mean over that of one night, for errors that last from night to night as in an AR(1) process.
    lagged = sum((1 - lag / RISE_NIGHTS) * baseline.autocorrelation**lag for lag in range(1, RISE_NIGHTS))
    mean_variance = (1 + 2 * lagged) / RISE_NIGHTS
    noise_variance = baseline.noise**2 * (mean_variance + 1 / baseline.count.clip(1))
    heat_variance = baseline.slope_variance * baseline.warmer_c(temps_c).mean(axis=-1) ** 2
    limit = np.maximum(_critical_t(baseline, _RISE_CHANCE) * np.sqrt(noise_variance + heat_variance), _LEAST_RISE)
    # A night that raised its own alarm may be an outlier, so it counts neither way.
    mean = np.where(stepped, limit[..., None], changes).mean(axis=-1)
    shows_tonight = changes[..., -1] > _STILL_SHIFTED_SHARE * changes.mean(axis=-1)
    return np.asarray(IS_ENERGY & (baseline.count >= LEAST_NIGHTS) & (mean > limit) & shows_tonight)


def _is_still_risen(baseline: Baseline, values: Floats, temps_c: Floats, alarmed: Bools) -> Bools:
    """Return where an energy that raised several alarms in these nights is still up. Noise alone must not clear it."""
    changes = baseline.changes(values, temps_c)
    alarm_count = alarmed.sum(axis=-1)
    rise = changes.sum(axis=-1, where=alarmed) / alarm_count.clip(1)
    shows_tonight = changes[..., -1] > _STILL_SHIFTED_SHARE * rise
    shows_lately = median(changes[..., -RISE_NIGHTS:]) > _STILL_SHIFTED_MEDIAN_SHARE * rise
    return np.asarray(IS_ENERGY & (alarm_count >= _CONFIRMING_ALARMS) & shows_tonight & shows_lately)


def _heavy_tailed_noise(baseline: Baseline) -> Floats:
    """Return the baseline's noise, widened where it is high, since a noisy history has heavier tails than normal."""
    excess = np.maximum(baseline.noise / (_HEAVY_TAIL_ONSET * LEAST_NOISE), 1.0)
    return np.asarray(baseline.noise * excess**_HEAVY_TAIL_EXPONENT)


def _widest_limit(baseline: Baseline, heat_variance: Floats) -> Floats:
    """Return, for each night, the relative change in a metric that raises an alarm however wide Student's t is.

    It is NaN where the baseline has too few nights.
    """
    limit = np.maximum(CLEAR_CHANGE, _CLEAR_CHANGE_SDS * baseline.noise)
    limit += _CLEAR_CHANGE_HEAT_ERRORS * np.sqrt(heat_variance)
    return np.where(baseline.count >= LEAST_NIGHTS, limit, np.nan)


def _fault_sign(rose: Bools, fell: Bools) -> Ints:
    """Return 1 where a metric rose and that is a fault for it, -1 where it fell and that is one, and else 0."""
    return np.asarray((_UP_IS_FAULT & rose).astype(np.int64) - (_DOWN_IS_FAULT & fell))


def _critical_t(baseline: Baseline, chance: float) -> Floats:
    """Return the Student's t that is exceeded with this chance, for each baseline's degrees of freedom."""
    return _t_table(chance)[np.nan_to_num(baseline.degrees_of_freedom).astype(np.int64)]


@cache
def _t_table(chance: float) -> Floats:
    """Return the Student's t that is exceeded with this chance, indexed by degrees of freedom."""
    return np.array([t_quantile(max(degrees, 1), 1 - chance) for degrees in range(len(METRICS) * MOST_NIGHTS)])
