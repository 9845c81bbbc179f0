"""The period with which power swings at the cap."""

import numpy as np

from powerbench.core.clock import NS
from powerbench.energy.estimator import Estimator

_SLICE_S, _OVERSHOOT_S = 0.05, 0.5
_LEAST_EXPLAINED, _LEAST_SWING = 0.5, 0.01


def swing_period_s(estimator: Estimator, start_ns: int, end_ns: int) -> float | None:
    """The period of the sine that fits power best after its first overshoot. None if none fits and repeats twice."""
    slice_ns = round(_SLICE_S * NS)
    starts_ns = range(start_ns + round(_OVERSHOOT_S * NS), end_ns - 2 * slice_ns, slice_ns)
    seen = [((at - start_ns) / NS, estimator.energy(at, at + slice_ns).power_w) for at in starts_ns]
    if len(known := [(t_s, power_w) for t_s, power_w in seen if power_w is not None]) < 20:
        return None
    t_s, power_w = np.array(known).T

    def misfit(period_s: float) -> float:
        turns = 2 * np.pi * t_s / period_s
        design = np.column_stack((np.ones(len(t_s)), np.sin(turns), np.cos(turns)))
        return float(np.var(power_w - design @ np.linalg.lstsq(design, power_w, rcond=None)[0]))

    periods_s = np.geomspace(4 * _SLICE_S, np.ptp(t_s) / 2, 400).tolist()
    best_s: float = min(periods_s, key=misfit)
    swings = power_w.std() > _LEAST_SWING * power_w.mean() and misfit(best_s) < (1 - _LEAST_EXPLAINED) * power_w.var()
    return round(best_s, 3) if swings and best_s < periods_s[-1] else None
