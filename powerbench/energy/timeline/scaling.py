"""Scales the sample buffer's timeline to the energy counter's totals, and bridges its gaps with them.

A segment is the time between two anchors. The constants here were tuned on recordings of H100s and on `sim`.
"""

from dataclasses import replace
from statistics import median

import numpy as np

from powerbench.core.response import Response
from powerbench.core.trace import Bools, Floats
from powerbench.energy.arrays import FunctionOfTime, blocks, running_integral
from powerbench.energy.screening.counter import CounterReadings
from powerbench.energy.timeline.aliasing import aliasing_shown_by_counter
from powerbench.energy.timeline.anchor_times import NO_GAP_S, find_anchors
from powerbench.energy.timeline.timeline import CounterRises, Timeline

_POOL_WEIGHTS = np.array([1.0, 2.0, 3.0, 4.0, 3.0, 2.0, 1.0])
"""The counter is itself about 0.4 J off at each step of the load, so the segments of about 3 s are pooled."""
_USUAL_BLOCK_S, _FEWEST_SEGMENTS = 30.0, 4
"""The usual gain is the median over a block of this length, if it has this many segments to compare."""
_MISDATED_WITHIN = 0.25
"""A segment that is off by one period's energy, to within this share, has a reading matched to the wrong update."""
_OUTLYING_GAIN = 0.3
"""A segment whose own gain is this share from the usual one keeps it, and is left out of its neighbours' pools."""
_COUNTER_SCATTER = 0.02
"""One segment's gain scatters by this much through the counter's own error."""
_SIGMA_PER_DEPARTURE, _SIGMA_PER_SCATTER = 0.3, 0.6
"""A gain's standard error has these shares of its distance from the usual gain, and of any scatter beyond that."""
_LEAST_BRIDGE_SIGMAS = 4
"""The counter bridges only a gap this many times its timing error. In a shorter one, a guess is better."""


def scaled_to_counter(
    timeline: Timeline, expected_j: FunctionOfTime, counter: CounterReadings, response: Response
) -> Timeline:
    """Return the samples' timeline, scaled to rise as the counter does, and with the counter's total in each gap.

    `expected_j` is what the counter would show, up to a constant, if the samples were exact. `response` is the
    counter's. With fewer than two usable readings of the counter, the timeline is returned as it is.
    """
    time_in_gaps_s = running_integral(timeline.edges_s, timeline.gap.astype(float))
    anchors = find_anchors(counter, response, expected_j, time_in_gaps_s)
    inside = (anchors.t_s > timeline.edges_s[0]) & (anchors.t_s < timeline.edges_s[-1])
    anchors_s, anchor_sigma_s, readings = (column[inside] for column in anchors)
    if len(anchors_s) < 2:
        return timeline

    counted_j = np.diff(counter.energy_j[readings])
    sampled_j = np.diff(expected_j(anchors_s))
    valid = (np.diff(counter.epoch[readings]) == 0) & (counted_j > 0) & (sampled_j > 0)
    gap_s = np.diff(time_in_gaps_s(anchors_s))
    has_gap = gap_s > NO_GAP_S
    comparable = valid & ~has_gap
    one_period_j = (expected_j(anchors_s + response.period_s) - expected_j(anchors_s - response.period_s)) / 2
    gain, gain_sigma = _gains(anchors_s, counted_j, sampled_j, comparable, one_period_j)
    aliasing_sigma = aliasing_shown_by_counter(
        timeline.sensed.t_s,
        timeline.sensed.power_w,
        anchors_s=anchors_s,
        counted_j=counted_j,
        sampled_j=gain * sampled_j,
        comparable=comparable,
    )

    guessed_j = np.diff(running_integral(timeline.edges_s, np.where(timeline.gap, timeline.power_w, 0.0))(anchors_s))
    bridge_j = counted_j - gain * (sampled_j - guessed_j)
    bridged = valid & has_gap & (bridge_j > 0) & (gap_s > _LEAST_BRIDGE_SIGMAS * anchor_sigma_s[1:])
    bridge_w = np.divide(bridge_j, gap_s, out=np.zeros_like(bridge_j), where=bridged)
    bridge_sigma_w = np.divide(bridge_w * anchor_sigma_s[1:], gap_s, out=np.zeros_like(bridge_j), where=bridged)

    # Each anchor splits a piece in two. `piece` tells the old piece behind each new one.
    splits = np.searchsorted(timeline.edges_s, anchors_s)
    piece = np.insert(np.arange(len(timeline.power_w)), splits, splits - 1)
    anchors_before = np.searchsorted(splits + np.arange(len(splits)), np.arange(len(piece)), side="right")
    # The pieces outside the anchors take the gain of the nearest segment, and are not bridged.
    segment = (anchors_before - 1).clip(0, len(gain) - 1)
    is_bridged = np.pad(bridged, 1)[anchors_before] & timeline.gap[piece]
    sampled_w = timeline.power_w[piece]
    scaled_sigma_w = timeline.level_sigma_w[piece] + sampled_w * gain_sigma[segment]
    return replace(
        timeline,
        method="samples+counter",
        edges_s=np.insert(timeline.edges_s, splits, anchors_s),
        power_w=np.where(is_bridged, bridge_w[segment], sampled_w * gain[segment]),
        time_sigma_s=timeline.time_sigma_s[piece],
        gain=gain[segment],
        gap=timeline.gap[piece],
        guessed=timeline.guessed[piece] & ~is_bridged,
        level_sigma_w=np.where(is_bridged, bridge_sigma_w[segment], scaled_sigma_w),
        aliasing_sigma_w=sampled_w * aliasing_sigma[segment],
        follows_counter=True,
        counter_rises=CounterRises(anchors_s[:-1][comparable], anchors_s[1:][comparable], counted_j[comparable]),
    )


def _gains(
    anchors_s: Floats, counted_j: Floats, sampled_j: Floats, comparable: Bools, one_period_j: Floats
) -> tuple[Floats, Floats]:
    """Return the factor that takes the samples to the counter in each segment, and the standard error of that factor.

    `one_period_j` is the energy of one of the counter's periods at each anchor.
    """
    ratio = np.divide(counted_j, sampled_j, out=np.ones_like(counted_j), where=comparable)
    usual = np.ones(len(ratio))
    for block in blocks(anchors_s[1:], _USUAL_BLOCK_S):
        ratios = ratio[block][comparable[block]].tolist()
        if len(ratios) >= _FEWEST_SEGMENTS:
            usual[block] = median(ratios)

    # Where the reading at either end was matched to the wrong update, the samples are taken at face value.
    miss_j = np.abs(counted_j - usual * sampled_j)
    for misdated_j in (one_period_j[:-1], one_period_j[1:]):
        comparable = comparable & (np.abs(miss_j - misdated_j) > _MISDATED_WITHIN * misdated_j)
    outlying = comparable & (np.abs(ratio / usual - 1) > _OUTLYING_GAIN)
    pooled = comparable & ~outlying
    # One joule at the usual gain is mixed in, which decides where no segment nearby can be compared.
    pooled_gain = (_pool(counted_j, pooled) + usual) / (_pool(sampled_j, pooled) + 1.0)
    gain = np.where(outlying, ratio, pooled_gain)

    # A load that repeats in step with the samples misleads them, and shows as scatter beyond the counter's own.
    scatter = np.where(comparable, np.maximum(np.abs(ratio - gain) - _COUNTER_SCATTER, 0.0), 0.0)
    return gain, _SIGMA_PER_DEPARTURE * np.abs(gain - usual) + _SIGMA_PER_SCATTER * scatter


def _pool(energy_j: Floats, included: Bools) -> Floats:
    """Return, for each segment, the weighted sum of the included segments' energies around it."""
    return np.convolve(np.pad(np.where(included, energy_j, 0.0), len(_POOL_WEIGHTS) // 2), _POOL_WEIGHTS, "valid")
