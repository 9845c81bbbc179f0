"""Builds a timeline from the energy counter alone, for a card with no usable sample buffer."""

from dataclasses import replace

import numpy as np

from powerbench.core.response import NVML_AVERAGE_S, NVML_PERIOD_S
from powerbench.core.trace import Bools, Floats
from powerbench.energy.arrays import running_integral
from powerbench.energy.screening.counter import CounterReadings
from powerbench.energy.sensor_model.timings import Timings
from powerbench.energy.sensor_model.update_times import on_demand_times, update_times
from powerbench.energy.timeline.steps import stepped_timeline
from powerbench.energy.timeline.timeline import GAP_PERIODS, Timeline

_CHECK_BLOCK_S, _FEWEST_CHECKS = 10, 20
"""The counter is compared with averaged power over blocks of this length that have this many polls."""


def from_counter(counter: CounterReadings, timings: Timings, average_s: Floats, average_w: Floats) -> Timeline | None:
    """Return a timeline from the counter's rises, or None if it has none that can be used.

    The polls of averaged power, `average_w` at `average_s`, serve only to show whether the two sources disagree.
    """
    response = timings.response
    if timings.on_demand:
        updates, t_s = on_demand_times(counter.asked_s, counter.answered_s, response.period_s)
    else:
        updates, t_s = update_times(counter.asked_s, counter.answered_s, counter.energy_j, response.period_s)
    across_epochs = np.diff(counter.epoch[updates]) != 0
    if across_epochs.all():
        return None
    edges_s = t_s - response.delay_s - response.smoothing_s
    widths_s, ends_s = np.diff(edges_s), edges_s[1:]
    means_w = np.diff(counter.energy_j[updates]) / widths_s
    means_w[across_epochs] = np.interp(ends_s[across_epochs], ends_s[~across_epochs], means_w[~across_epochs])
    gap = across_epochs | (widths_s > GAP_PERIODS * max(response.period_s, float(np.median(widths_s))))
    gain = _gain_over_average(edges_s, means_w, gap, average_s, average_w)
    timeline = stepped_timeline("counter", response, edges_s, means_w, gap=gap, guessed=across_epochs, gain=gain)
    return replace(timeline, follows_counter=True)


def _gain_over_average(edges_s: Floats, means_w: Floats, gap: Bools, average_s: Floats, average_w: Floats) -> Floats:
    """Return, for each of the counter's periods, its power over NVML's averaged power in the ten seconds around it."""
    gain = np.ones(len(means_w))
    counted_j = running_integral(edges_s, means_w)
    time_in_gaps_s = running_integral(edges_s, gap.astype(float))
    block_count = max(round((edges_s[-1] - edges_s[0]) / _CHECK_BLOCK_S), 1)
    for block in np.array_split(np.arange(len(means_w)), min(block_count, len(means_w))):
        first_s = edges_s[block[0]] + (NVML_AVERAGE_S + NVML_PERIOD_S)
        polls = slice(*np.searchsorted(average_s, (first_s, edges_s[block[-1]])))
        # A polled value is half a period old on average.
        ends_s = average_s[polls] - NVML_PERIOD_S / 2
        starts_s = ends_s - NVML_AVERAGE_S
        seen = time_in_gaps_s(ends_s) == time_in_gaps_s(starts_s)
        if np.count_nonzero(seen) >= _FEWEST_CHECKS:
            counted_w = (counted_j(ends_s[seen]) - counted_j(starts_s[seen])) / NVML_AVERAGE_S
            ratio = np.median(average_w[polls][seen] / counted_w)
            if 0 < ratio < np.inf:
                gain[block] = 1 / ratio
    return gain
