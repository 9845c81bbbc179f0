"""Reads one window's joules and their standard error off a timeline.

The constants here were tuned on recordings of H100s and on the simulated sensors of scripts/bench_sim_coverage.py.
"""

import math

import numpy as np

from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.trace import Floats
from powerbench.energy.allowances import UNSEEN_SIGMA, allow_for_aliasing, allow_for_disagreement, allow_for_gap
from powerbench.energy.arrays import dot
from powerbench.energy.timeline.burst import BURST_SUFFIX, fit_burst
from powerbench.energy.timeline.edges import changing_load_variance, snap_to_mark
from powerbench.energy.timeline.timeline import Timeline

_LEAST_SIGMA = 0.0008
"""Sources that agree still differ by this share, so no standard error is smaller."""
_READING_NOISE = 0.006
"""One reading scatters by this share of itself."""
_OVERHANG_SHARE = 0.25
"""A window may reach past the timeline by a period, and by this share of itself, before that counts as a gap."""
_SHORT_WINDOW_MOST = 8
"""A window that is too short to resolve is taken to hold at most this many times the power around it."""


def window_energy(timeline: Timeline, start_s: float, end_s: float, ceiling_w: float) -> Energy:
    """Return a window's energy on a timeline, or only flags if most of it was not seen.

    `ceiling_w` is the most that the device may have drawn while it was not seen.
    """
    duration_s = end_s - start_s
    low_s = max(start_s, timeline.edges_s[0])
    high_s = min(end_s, timeline.edges_s[-1])
    pieces, overlaps_s = timeline.overlap(low_s, high_s)
    outside_s = duration_s - max(high_s - low_s, 0.0)
    if overlaps_s[timeline.guessed[pieces]].sum() + outside_s > duration_s / 2:
        return Energy(duration_s, flags=(Flag.SENSOR_GAP,))
    overhangs = outside_s > min(timeline.response.period_s, _OVERHANG_SHARE * duration_s)
    has_gap = bool(overhangs or timeline.gap[pieces].any())
    aliasing_sigma_j = dot(timeline.aliasing_sigma_w[pieces], overlaps_s)

    # A lost sample can hide half of a burst, and so make the sources disagree. So disagreement does not bar the fit.
    burst = None if has_gap or aliasing_sigma_j else fit_burst(timeline, start_s, end_s)
    if burst is None:
        method = timeline.method
        energy_j, variance = _integrate(timeline, start_s, end_s, pieces, overlaps_s, has_gap=has_gap)
    else:
        method = timeline.method + BURST_SUFFIX
        energy_j, variance = burst.energy_j, burst.sigma_j**2
        if not burst.used_counter:
            energy_j *= float(timeline.gain[pieces.start])
            variance += dot(timeline.level_sigma_w[pieces], overlaps_s) ** 2
    flags: tuple[Flag, ...] = ()
    if duration_s < timeline.response.shortest_s:
        flags = (Flag.WINDOW_TOO_SHORT,)
        energy_j, variance = _as_too_short(timeline, start_s, end_s, energy_j, variance)
    if energy_j <= 0:
        frozen = Energy(duration_s, flags=flags).flagged(Flag.FROZEN_SENSOR)
        return frozen.flagged(Flag.SENSOR_GAP) if has_gap else frozen

    sensed_w = timeline.sensed.power_w[slice(*timeline.sensed.t_s.searchsorted((start_s, end_s)))]
    peak_w = float(sensed_w.max(initial=energy_j / duration_s))
    energy = Energy(duration_s, energy_j, sigma_j=math.sqrt(variance), method=method, flags=flags, peak_power_w=peak_w)
    if has_gap:
        energy = allow_for_gap(energy, _unseen_s(timeline, pieces, overlaps_s) + outside_s, ceiling_w)
    if aliasing_sigma_j:
        energy = allow_for_aliasing(energy, aliasing_sigma_j, confirmed=True)
    return _compared_with_readings(energy, timeline, pieces, overlaps_s)


def _integrate(
    timeline: Timeline, start_s: float, end_s: float, pieces: slice, overlaps_s: Floats, *, has_gap: bool
) -> tuple[float, float]:
    """Return the integral of a timeline's power over a window, and its variance without any allowance."""
    response = timeline.response
    low_s = max(start_s, timeline.edges_s[0])
    high_s = min(end_s, timeline.edges_s[-1])
    power_w = timeline.power_w[pieces]
    moved_at_start_j, start_variance = snap_to_mark(timeline, low_s)
    moved_at_end_j, end_variance = snap_to_mark(timeline, high_s)
    overhang_j = power_w[0] * (low_s - start_s) + power_w[-1] * (end_s - high_s)
    energy_j = float(dot(power_w, overlaps_s) + moved_at_end_j - moved_at_start_j + overhang_j)

    inner_steps_w = np.diff(power_w)[1:-1]
    variance = min(start_variance + end_variance, (UNSEEN_SIGMA * energy_j) ** 2)
    variance += dot(inner_steps_w, inner_steps_w) * (response.edge_error_s / 2) ** 2
    variance += dot(power_w**2, overlaps_s) * response.period_s * _READING_NOISE**2
    variance += dot(timeline.level_sigma_w[pieces], overlaps_s) ** 2
    if not has_gap:
        variance += (UNSEEN_SIGMA * overhang_j) ** 2
    variance += (_LEAST_SIGMA * energy_j) ** 2
    if timeline.counter_polls is not None:
        variance += changing_load_variance(timeline, start_s, end_s)
    return energy_j, variance


def _as_too_short(
    timeline: Timeline, start_s: float, end_s: float, energy_j: float, variance: float
) -> tuple[float, float]:
    """Return the joules and the wider variance of a window that is shorter than the sensor resolves."""
    reach_s = max(timeline.response.period_s, timeline.response.window_s)
    near, overlaps_s = timeline.overlap(start_s - reach_s, end_s + reach_s)
    power_w = timeline.power_w[near]
    at_mean_power_j = float(power_w @ overlaps_s / overlaps_s.sum()) * (end_s - start_s)
    if not energy_j > 0:
        energy_j = at_mean_power_j
    # The work may have caused all of the rise around it, or none.
    rise_j = min(float((power_w - power_w.min()) @ overlaps_s), _SHORT_WINDOW_MOST * at_mean_power_j)
    return energy_j, variance + (rise_j / 2) ** 2 + (UNSEEN_SIGMA * energy_j / 2) ** 2


def _unseen_s(timeline: Timeline, pieces: slice, overlaps_s: Floats) -> float:
    """Return the seconds of a window whose energy is unknown, given how many of them lie in each piece.

    Where the counter gives a gap's total, only its division at an end of the window is unknown.
    """
    widths_s = np.diff(timeline.edges_s[pieces.start : pieces.stop + 1])
    divided_s = np.minimum(overlaps_s, widths_s - overlaps_s)
    return float(np.where(timeline.guessed[pieces], overlaps_s, divided_s)[timeline.gap[pieces]].sum())


def _compared_with_readings(energy: Energy, timeline: Timeline, pieces: slice, overlaps_s: Floats) -> Energy:
    """Allow for any difference between a window's joules, which follow the counter, and the power readings' own."""
    power_w, gain = timeline.power_w[pieces], timeline.gain[pieces]
    # A fitted burst or a short window has other joules than its pieces, so only their ratio is used.
    pieces_j = dot(power_w, overlaps_s)
    ratio = dot(power_w / gain, overlaps_s) / pieces_j if pieces_j else 1.0
    return allow_for_disagreement(energy, ratio, largest_share=float(np.abs(gain - 1).max()))
