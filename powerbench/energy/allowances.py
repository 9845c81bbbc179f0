"""Widens an energy's interval and raises the flag that says why, for live windows, logs and sums alike.

Four flags promise that the interval allows for something: `sources-disagree`, `sensor-gap`, `aliasing` and
`timings-assumed`. Each has one function here that does both. What it adds is also kept in `shared_sigma_j`, because
such an error can be the same in every window and on every GPU, and must not average out of their sum. The one
exception is `allow_for_wander`, which counts as noise what is too small for a flag.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from powerbench.core.energy import Z95, AnyEnergy, Energy
from powerbench.core.flags import Flag

DISAGREEMENT = 0.05
"""Two sources that differ by more than this share are flagged."""
WORTH_A_FLAG = 0.02
"""A standard error is flagged if it is over this share of the energy."""
_AGREEMENT = 0.01
"""Healthy sources differ by less than this share: by at most 0.9% in 13,701 windows of the stored runs."""
_DISAGREEMENT_REACH = 1.4
"""The interval's half-width, in differences between the sources.

Printing rounds the value and the half-width, which can turn a reach of 3.5 units into one of 2.5.
"""
UNSEEN_SIGMA = 0.5
"""The standard error of unseen power, as a share of the most that it can be. Two of them span all that it can be."""


def allow_for_disagreement(energy: AnyEnergy, other_ratio: float, *, largest_share: float) -> AnyEnergy:
    """Widen the interval to cover a second source's joules, unless the two agree, and flag a difference over 5%.

    `other_ratio` is the second source's joules over these. `largest_share` is the most by which the counter and the
    power readings differ anywhere in the window.
    """
    if energy.energy_j is None or energy.sigma_j is None:
        return energy
    difference_j = abs(other_ratio - 1) * energy.energy_j
    if largest_share > DISAGREEMENT:
        energy = energy.flagged(Flag.SOURCES_DISAGREE)
    elif abs(other_ratio - 1) <= _AGREEMENT:
        return energy
    return _widened(energy, _DISAGREEMENT_REACH * difference_j / Z95)


def unexplained_ratio(energy: Energy, reference: Energy) -> float:
    """Return one source's joules over another's, or 1 if either has none or their own errors explain the difference."""
    if not energy.energy_j or not reference.energy_j:
        return 1.0
    explained_j = Z95 * math.hypot(energy.sigma_j or 0.0, reference.sigma_j or 0.0)
    if abs(energy.energy_j - reference.energy_j) <= explained_j:
        return 1.0
    return energy.energy_j / reference.energy_j


def allow_for_gap(energy: AnyEnergy, unseen_s: float, ceiling_w: float) -> AnyEnergy:
    """Flag missing readings, and widen the interval for any power from 0 to `ceiling_w` during `unseen_s`.

    `unseen_s` is 0 where another source saw all of the gap.
    """
    mean_w = energy.energy_j / energy.duration_s if energy.energy_j and energy.duration_s else 0.0
    most_w = max(ceiling_w, energy.peak_power_w or 0.0, mean_w)
    return _widened(energy, UNSEEN_SIGMA * most_w * unseen_s).flagged(Flag.SENSOR_GAP)


def allow_for_aliasing(energy: AnyEnergy, sigma_j: float, *, confirmed: bool = False) -> AnyEnergy:
    """Widen the interval by the standard error of aliasing, and flag it if large or `confirmed` by a second source."""
    if confirmed or sigma_j > WORTH_A_FLAG * (energy.energy_j or math.inf):
        energy = energy.flagged(Flag.ALIASING)
    return _widened(energy, sigma_j)


def allow_for_wander(energy: AnyEnergy, sigma_j: float) -> AnyEnergy:
    """Widen the interval for samples that wander: as aliasing if that is worth a flag, and otherwise as noise.

    The samples of nearly every training loop ripple a little. That error differs from one window to the next, and if it
    never averaged out, no number of trials would give a tight interval.
    """
    if sigma_j > WORTH_A_FLAG * (energy.energy_j or math.inf):
        return allow_for_aliasing(energy, sigma_j)
    if energy.sigma_j is None or not sigma_j:
        return energy
    return replace(energy, sigma_j=math.hypot(energy.sigma_j, sigma_j))


def allow_for_assumed_timings(
    energy: AnyEnergy, edge_ranges_w: Sequence[float], *, lag_sigma_s: float, reach_s: float
) -> AnyEnergy:
    """Widen the interval for a sensor lag that was not measured, and flag it if that could move the energy by 1%.

    `edge_ranges_w` tells how far power moves within `reach_s` of each end of the window.
    """
    notable_j = WORTH_A_FLAG * (energy.energy_j or math.inf)
    could_move_energy = sum(edge_ranges_w) * reach_s > notable_j / 2
    # The ripple of a steady load is no change of power, however short the window is.
    power_changes = max(edge_ranges_w) * energy.duration_s > 3 * notable_j
    if could_move_energy and power_changes:
        energy = energy.flagged(Flag.TIMINGS_ASSUMED)
    return _widened(energy, math.hypot(*edge_ranges_w) * lag_sigma_s)


def without_figure(energy: Energy) -> Energy:
    """Return the same window with no joules, and without the flags that only describe an interval."""
    about_interval = (Flag.SOURCES_DISAGREE, Flag.ALIASING, Flag.TIMINGS_ASSUMED)
    return Energy(energy.duration_s, flags=tuple(flag for flag in energy.flags if flag not in about_interval))


def sigma_of_sum_j(parts: Sequence[Energy]) -> float:
    """Return the standard error of a sum of separate measurements, in which their allowances add in full."""
    return math.hypot(*(part.independent_sigma_j for part in parts), shared_sigma_of_sum_j(parts))


def shared_sigma_of_sum_j(parts: Sequence[Energy]) -> float:
    """Return the part of a sum's standard error that comes from the allowances of its parts."""
    return math.fsum(part.shared_sigma_j for part in parts)


def _widened(energy: AnyEnergy, sigma_j: float) -> AnyEnergy:
    """Add a standard error that sums must keep in full. An energy with no interval stays without one."""
    if energy.sigma_j is None or not sigma_j:
        return energy
    return replace(
        energy, sigma_j=math.hypot(energy.sigma_j, sigma_j), shared_sigma_j=math.hypot(energy.shared_sigma_j, sigma_j)
    )
