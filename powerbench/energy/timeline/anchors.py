"""Ties the sample buffer's shape to the energy counter's totals, and bridges the buffer's gaps."""

from dataclasses import replace
from statistics import median

import numpy as np

from powerbench.core.response import Response
from powerbench.core.trace import Bools, Floats, Ints
from powerbench.energy.screening.frozen import CounterReadings
from powerbench.energy.sensor_model.grid import PHASES, Curve, best_phase, block_cuts, blocks, integral
from powerbench.energy.timeline.aliasing import beat_doubt
from powerbench.energy.timeline.timeline import Timeline

_LEAST_SPACING_S = 0.35
"""The least time between anchors. Between closer ones, a millisecond of timing error would distort the shape."""
_POOL_WEIGHTS = np.array([1.0, 2.0, 3.0, 4.0, 3.0, 2.0, 1.0])


def anchor(timeline: Timeline, expected_j: Curve, counter: CounterReadings, response: Response) -> Timeline:
    """Scale `timeline` so that it rises as the counter does between the counter's updates.

    `expected_j` is what the counter would show at any time, up to a constant, if the buffer were exact.
    """
    gap_s = integral(timeline.edges_s, timeline.gap.astype(float))
    at_s, slack_s, chosen = _anchor_times(counter, response, expected_j, gap_s)
    inside = (at_s > timeline.edges_s[0]) & (at_s < timeline.edges_s[-1])
    at_s, slack_s, chosen = at_s[inside], slack_s[inside], chosen[inside]
    if len(at_s) < 2:
        return timeline

    counted_j, sampled_j = np.diff(counter.energy_j[chosen]), np.diff(expected_j(at_s))
    valid = (np.diff(counter.epoch[chosen]) == 0) & (counted_j > 0) & (sampled_j > 0)
    unseen_s = np.diff(gap_s(at_s))
    gapped = unseen_s > 1e-6
    period_j = (expected_j(at_s + response.period_s) - expected_j(at_s - response.period_s)) / 2
    gain, doubt = _gains(at_s, counted_j, sampled_j, valid & ~gapped, period_j)
    beat = beat_doubt(timeline.seen.t_s, timeline.seen.power_w, at_s, counted_j, gain * sampled_j, valid & ~gapped)
    guessed_j = np.diff(integral(timeline.edges_s, np.where(timeline.gap, timeline.power_w, 0.0))(at_s))
    bridge_j = counted_j - gain * (sampled_j - guessed_j)
    # In a gap of a few periods the counter's own timing error would outweigh the guess's.
    bridged = valid & gapped & (bridge_j > 0) & (unseen_s > 4 * slack_s[1:])
    bridge_w = np.divide(bridge_j, unseen_s, out=np.zeros_like(bridge_j), where=bridged)
    bridge_doubt_w = np.divide(bridge_w * slack_s[1:], unseen_s, out=np.zeros_like(bridge_j), where=bridged)

    cut = np.searchsorted(timeline.edges_s, at_s)
    edges_s = np.insert(timeline.edges_s, cut, at_s)
    piece = np.insert(np.arange(len(timeline.power_w)), cut, cut - 1)
    # Segment 0 and the last lie outside the anchors, and take their neighbours' gain.
    segment = np.repeat(np.arange(len(at_s) + 1), np.diff(cut + np.arange(len(cut)), prepend=0, append=len(piece)))
    gain, doubt = np.pad(gain, 1, mode="edge"), np.pad(doubt, 1, mode="edge")
    beat = np.pad(beat, 1, mode="edge")
    piece_bridged = np.pad(bridged, 1)[segment] & timeline.gap[piece]
    sampled_w = timeline.power_w[piece]
    sampled_doubt_w = timeline.doubt_w[piece] + sampled_w * doubt[segment]
    return replace(
        timeline,
        method="samples+counter",
        edges_s=edges_s,
        power_w=np.where(piece_bridged, np.pad(bridge_w, 1)[segment], sampled_w * gain[segment]),
        blur_s=timeline.blur_s[piece],
        gain=gain[segment],
        gap=timeline.gap[piece],
        blind=timeline.blind[piece] & ~piece_bridged,
        doubt_w=np.where(piece_bridged, np.pad(bridge_doubt_w, 1)[segment], sampled_doubt_w),
        aliasing_w=sampled_w * beat[segment],
    )


def _anchor_times(
    counter: CounterReadings, response: Response, expected_j: Curve, gap_s: Curve
) -> tuple[Floats, Floats, Ints]:
    """The times that well-spaced readings stand for, how uncertain those are, and which readings they are.

    A reading holds the counter's last update. The phase of the updates is the one under which the counter's
    rises best match the buffer's.
    """
    period_s = response.period_s
    asked, answered = counter.asked_s / period_s, counter.answered_s / period_s
    middle = (asked + answered) / 2
    seen_s, rise_j = counter.answered_s - period_s, np.diff(counter.energy_j)
    fair = (np.diff(counter.epoch) == 0) & (np.diff(gap_s(seen_s)) < 1e-6)
    period_j = np.maximum(np.diff(expected_j(seen_s)) / np.maximum(np.diff(seen_s), 1e-6) * period_s, 1e-9)
    cuts = block_cuts(counter.answered_s, 30.0)
    weight = np.where(fair, 4 / period_j, 0.0)
    costs = np.zeros((len(cuts) - 1, len(PHASES)))
    # One block at a time is slow, and all at once take a hundred times the memory of the readings.
    for first in range(0, len(costs), 30):
        bounds = cuts[first : first + 31]
        low, high = bounds[0], bounds[-1]
        shown_j = expected_j((np.floor(middle[low:high, None] - PHASES) + PHASES) * period_s - response.delay_s)
        costs[first : first + 30] = _costs(shown_j, rise_j[low : high - 1], weight[low : high - 1], bounds - low)
    phase, width = (np.repeat(values, np.diff(cuts)) for values in best_phase(costs, 0.1))
    at_s = (np.floor(middle - phase) + phase) * period_s - response.delay_s
    slack_s, margin = period_s * (0.03 + 0.4 * width), 0.06 + width / 2
    clear = (width >= 0.4) | (np.floor(asked - phase - margin) == np.floor(answered - phase + margin))
    chosen, last_s = [], -np.inf
    for index, time_s in zip(np.flatnonzero(clear).tolist(), at_s[clear].tolist(), strict=True):
        if time_s - last_s >= _LEAST_SPACING_S:
            chosen.append(index)
            last_s = time_s
    picks = np.array(chosen, dtype=np.int64)
    return at_s[picks], slack_s[picks], picks


def _costs(shown_j: Floats, rise_j: Floats, weight: Floats, cuts: Ints) -> Floats:
    """For each block and phase, how badly the counter's rises miss those of `shown_j`. A rise costs at most 1."""
    firsts = cuts[:-1]
    tried_j, rise_j, weight = np.diff(shown_j, axis=0, prepend=0.0), np.append(0.0, rise_j), np.append(0.0, weight)
    # The rise into a block's first reading belongs to neither block.
    weight[firsts] = 0.0
    count, counted_j, sampled_j = (
        np.add.reduceat(np.where(weight > 0, each, 0), firsts) for each in (1, rise_j, tried_j[:, 0])
    )
    scale = np.where(count > 16, counted_j / np.maximum(sampled_j, 1e-9), 1.0)
    tried_j *= (np.repeat(scale, np.diff(cuts)) * weight)[:, None]
    tried_j -= (rise_j * weight)[:, None]
    return np.add.reduceat(np.minimum(np.abs(tried_j, out=tried_j), 1.0, out=tried_j), firsts)


def _gains(at_s: Floats, counted_j: Floats, sampled_j: Floats, fair: Bools, period_j: Floats) -> tuple[Floats, Floats]:
    """What to multiply the buffer by in each segment between anchors, and the standard error of that.

    The counter is itself half a joule off at each step of the load, so neighbouring segments are pooled.
    """
    ratio = np.divide(counted_j, sampled_j, out=np.ones_like(counted_j), where=fair)
    usual = np.ones(len(ratio))
    for block in blocks(at_s[1:], 30.0):
        if len(ratios := ratio[block][fair[block]].tolist()) >= 4:
            usual[block] = median(ratios)
    # A reading matched to the wrong update is off by one period's energy. There the buffer is believed.
    off_j = np.abs(counted_j - usual * sampled_j)
    for slip_j in (period_j[:-1], period_j[1:]):
        fair = fair & (np.abs(off_j - slip_j) > 0.25 * slip_j)
    wild = fair & (np.abs(ratio / usual - 1) > 0.3)
    # A little of the usual gain is mixed in, which decides where no segment nearby is fair.
    counted_j, sampled_j = (
        np.convolve(np.pad(np.where(fair & ~wild, joules, 0.0), len(_POOL_WEIGHTS) // 2), _POOL_WEIGHTS, "valid")
        + prior
        for joules, prior in ((counted_j, usual), (sampled_j, 1.0))
    )
    gain = np.where(wild, ratio, counted_j / sampled_j)
    # A load that repeats in step with the samples misleads them, and shows as scatter beyond the counter's own.
    scatter = np.where(fair, np.maximum(np.abs(ratio - gain) - 0.02, 0.0), 0.0)
    return gain, 0.3 * np.abs(gain - usual) + 0.6 * scatter
