"""Scales polled power to a counter whose updates cannot be dated, such as dcgmi's, which repeats and then jumps."""

import math
from dataclasses import replace

import numpy as np

from powerbench.core.response import Response
from powerbench.energy.arrays import blocks, change_indices, running_integral, true_runs
from powerbench.energy.screening.counter import CounterReadings
from powerbench.energy.timeline.timeline import Timeline

_BLOCK_S = 20.0
"""Such a counter tells only of blocks this long, over which its timing error is under 1%."""
_LEAST_SIGMAS = 3
"""Power is scaled only where the two differ by this many times what the counter's timing explains."""


def coarsely_scaled(timeline: Timeline, counter: CounterReadings, response: Response) -> Timeline:
    """Return a timeline scaled to the counter, in each 20 s where the two differ by more than its timing explains."""
    edges_s = timeline.edges_s
    updates = change_indices(counter.energy_j)
    updated_s = counter.answered_s[updates] - response.delay_s
    inside = (updated_s > edges_s[0]) & (updated_s < edges_s[-1])
    updates, updated_s = updates[inside], updated_s[inside]
    counter_j = counter.energy_j[updates]
    timeline_j = running_integral(edges_s, timeline.power_w)(updated_s)
    time_in_gaps_s = running_integral(edges_s, timeline.gap.astype(float))(updated_s)
    comparable = (np.diff(counter.epoch[updates]) == 0) & (np.diff(time_in_gaps_s) == 0)
    piece = np.searchsorted(edges_s, updated_s) - 1

    gain = np.ones(len(timeline.power_w))
    gain_sigma = np.zeros(len(timeline.power_w))
    for block in blocks(updated_s, _BLOCK_S):
        first, last = max(block.start - 1, 0), block.stop - 1
        # The two are compared on either side of a reset or a gap.
        starts, ends = (first + indices for indices in true_runs(comparable[first:last]))
        counted_j = (counter_j[ends] - counter_j[starts]).sum()
        polled_j = (timeline_j[ends] - timeline_j[starts]).sum()
        sigma_j = response.edge_error_s * math.hypot(*timeline.power_w[piece[np.append(starts, ends)]])
        if polled_j > 0 and abs(counted_j - polled_j) > _LEAST_SIGMAS * sigma_j:
            # The first block and the last reach to the ends of the timeline.
            pieces = slice(piece[first] if block.start else 0, piece[last] if block.stop < len(updates) else None)
            gain[pieces] = counted_j / polled_j
            gain_sigma[pieces] = sigma_j / polled_j
    return replace(
        timeline,
        method=f"{timeline.method}+counter" if gain_sigma.any() else timeline.method,
        power_w=timeline.power_w * gain,
        gain=gain,
        level_sigma_w=timeline.level_sigma_w + timeline.power_w * gain_sigma,
    )
