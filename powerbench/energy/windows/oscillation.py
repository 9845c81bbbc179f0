"""Finds the period with which power oscillates while a GPU is held at its power limit."""

import numpy as np

from powerbench.core.clock import NS
from powerbench.energy.estimator import Estimator

_SLICE_S, _FEWEST_SLICES = 0.05, 20
"""Power is taken in slices of this length, of which there must be this many."""
_OVERSHOOT_S = 0.5
"""The start of a load is left out for this long, while power first overshoots the limit."""
_SHORTEST_PERIOD_SLICES, _PERIODS_TRIED = 4, 400
_LEAST_EXPLAINED = 0.5
"""The sine must explain this share of power's variance."""
_LEAST_AMPLITUDE = 0.01
"""Power's standard deviation must be this share of its mean. An H100 at its limit oscillates by 15%."""


def oscillation_period_s(estimator: Estimator, start_ns: int, end_ns: int) -> float | None:
    """Return the period of the sine that best fits a window's power, or None if none fits and repeats twice."""
    slice_ns = round(_SLICE_S * NS)
    slices = []
    for slice_start_ns in range(start_ns + round(_OVERSHOOT_S * NS), end_ns - 2 * slice_ns, slice_ns):
        slice_w = estimator.energy(slice_start_ns, slice_start_ns + slice_ns).power_w
        if slice_w is not None:
            slices.append(((slice_start_ns - start_ns) / NS, slice_w))
    if len(slices) < _FEWEST_SLICES:
        return None
    t_s, power_w = np.array(slices).T

    def residual_variance(period_s: float) -> float:
        angle = 2 * np.pi * t_s / period_s
        design = np.column_stack((np.ones(len(t_s)), np.sin(angle), np.cos(angle)))
        return float(np.var(power_w - design @ np.linalg.lstsq(design, power_w, rcond=None)[0]))

    periods_s = np.geomspace(_SHORTEST_PERIOD_SLICES * _SLICE_S, np.ptp(t_s) / 2, _PERIODS_TRIED).tolist()
    best_s: float = min(periods_s, key=residual_variance)
    moves = power_w.std() > _LEAST_AMPLITUDE * power_w.mean()
    fits = residual_variance(best_s) < (1 - _LEAST_EXPLAINED) * power_w.var()
    return round(best_s, 3) if moves and fits and best_s < periods_s[-1] else None
