"""Builds a timeline from the driver's sample buffer."""

from dataclasses import replace

import numpy as np

from powerbench.core.response import Response
from powerbench.core.trace import Floats
from powerbench.energy.arrays import midpoints, rising_indices, running_integral
from powerbench.energy.screening.counter import CounterReadings
from powerbench.energy.sensor_model.update_times import sample_times
from powerbench.energy.timeline.scaling import scaled_to_counter
from powerbench.energy.timeline.steps import stepped_timeline
from powerbench.energy.timeline.timeline import GAP_PERIODS, CounterPolls, SensedPower, Timeline

_LEAST_SPACING_PERIODS = 0.2
"""A sample that follows another more closely than this is left out."""
_SAMPLES_FOR_SPACING = 1000
"""So many of the first samples tell their usual spacing."""
_BUFFER_ENDED_S = 1.0
"""The buffer has ended early if the counter was still read this long after its last sample."""


def from_samples(
    stamps_s: Floats, samples_w: Floats, response: Response, counter: CounterReadings, counter_response: Response
) -> Timeline | None:
    """Return the sample buffer's timeline, scaled to the counter, or None with fewer than two usable samples."""
    samples = _dated_samples(stamps_s, samples_w, response)
    if len(samples.t_s) < 2:
        return None
    padded = _padded_to_counter(samples, counter, counter_response.period_s)
    edges_s, smoothed_w = padded.t_s, padded.power_w
    widths_s = np.diff(edges_s)
    usual_spacing_s = float(np.median(np.diff(samples.t_s[:_SAMPLES_FOR_SPACING])))
    gap = widths_s > GAP_PERIODS * max(response.period_s, usual_spacing_s)
    means_w = np.maximum(unsmoothed_w(edges_s, smoothed_w, response.smoothing_s), 0.0)
    means_w[gap] = midpoints(smoothed_w)[gap]
    timeline = stepped_timeline(
        "samples",
        response,
        edges_s,
        means_w,
        gap=gap,
        smoothing_s=response.smoothing_s,
        time_sigma_s=padded.time_sigma_s[1:],
    )
    polls = CounterPolls(counter.answered_s, counter.energy_j, counter_response.period_s)
    timeline = replace(timeline, sensed=samples, counter_polls=polls)

    # The counter sums the smoothed power, which trails the true energy by what the filter still holds.
    expected_j = running_integral(timeline.edges_s, timeline.power_w)(edges_s) - response.smoothing_s * smoothed_w
    return scaled_to_counter(timeline, lambda t_s: np.interp(t_s, edges_s, expected_j), counter, counter_response)


def unsmoothed_w(t_s: Floats, smoothed_w: Floats, smoothing_s: float) -> Floats:
    """Undo exponential smoothing: return the power between each two readings, without what is left of the earlier."""
    left: Floats = np.exp(-np.diff(t_s) / smoothing_s)
    return (smoothed_w[1:] - left * smoothed_w[:-1]) / (1 - left)


def _dated_samples(stamps_s: Floats, samples_w: Floats, response: Response) -> SensedPower:
    """Return the samples in order, at the times that they stand for: back on their grid, and less the delay."""
    if response.exact_stamps:
        t_s, time_sigma_s = stamps_s, np.zeros(len(stamps_s))
    else:
        t_s, time_sigma_s = sample_times(stamps_s, response.period_s)
    rising = rising_indices(t_s, _LEAST_SPACING_PERIODS * response.period_s)
    return SensedPower(t_s[rising] - response.delay_s, samples_w[rising], time_sigma_s[rising])


def _padded_to_counter(samples: SensedPower, counter: CounterReadings, counter_period_s: float) -> SensedPower:
    """Repeat the first or last sample wherever the counter outlasts the buffer, so that a gap leads out to it."""
    if len(counter.answered_s) == 0:
        return samples
    before_s, after_s = [], []
    if counter.asked_s[0] < samples.t_s[0] - counter_period_s:
        before_s.append(counter.asked_s[0] - 2 * counter_period_s)
    if counter.answered_s[-1] > samples.t_s[-1] + _BUFFER_ENDED_S:
        after_s.append(counter.answered_s[-1] + counter_period_s)
    padding = len(before_s), len(after_s)
    return SensedPower(
        t_s=np.concatenate((before_s, samples.t_s, after_s)),
        power_w=np.pad(samples.power_w, padding, mode="edge"),
        time_sigma_s=np.pad(samples.time_sigma_s, padding, mode="edge"),
    )
