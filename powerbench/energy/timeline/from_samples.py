"""A timeline of power from the driver's sample buffer, or from any source's means over its periods."""

from dataclasses import replace

import numpy as np

from powerbench.core.response import Response
from powerbench.core.trace import Bools, Floats
from powerbench.energy.screening.frozen import CounterReadings
from powerbench.energy.sensor_model.grid import integral, sample_times, strictly_rising
from powerbench.energy.timeline.anchors import anchor
from powerbench.energy.timeline.burst_readings import CounterPolls, SensedPower
from powerbench.energy.timeline.steps import place_steps
from powerbench.energy.timeline.timeline import Timeline

GAP_PERIODS = 4.5
"""The shortest silence that is a gap. A few lost updates only coarsen the shape."""


def from_samples(
    stamps_s: Floats, samples_w: Floats, response: Response, counter: CounterReadings, counter_response: Response
) -> Timeline | None:
    """The sample buffer's timeline, scaled to the counter. None with fewer than two usable samples."""
    exact = stamps_s, np.zeros(len(stamps_s))
    t_s, doubt_s = exact if response.exact_stamps else sample_times(stamps_s, response.period_s)
    rising = strictly_rising(t_s, response.period_s / 5)
    samples = SensedPower(t_s[rising] - response.delay_s, samples_w[rising], doubt_s[rising])
    t_s, seen_w = samples.t_s, samples.power_w
    if len(t_s) < 2:
        return None
    # Where the counter outlasts the buffer at either end, a gap leads out to its reading.
    edges_s, smoothed_w, late_s = t_s, seen_w, samples.doubt_s[1:]
    if len(counter.answered_s) and counter.asked_s[0] < t_s[0] - counter_response.period_s:
        edges_s = np.append(counter.asked_s[0] - 2 * counter_response.period_s, edges_s)
        smoothed_w, late_s = np.append(seen_w[0], smoothed_w), samples.doubt_s
    if len(counter.answered_s) and counter.answered_s[-1] > t_s[-1] + 1.0:
        edges_s = np.append(edges_s, counter.answered_s[-1] + counter_response.period_s)
        smoothed_w, late_s = np.append(smoothed_w, seen_w[-1]), np.append(late_s, late_s[-1])

    width_s = np.diff(edges_s)
    gap = width_s > GAP_PERIODS * max(response.period_s, float(np.median(np.diff(t_s[:1000]))))
    # What is left of the previous sample is taken out, which leaves the mean of the period itself.
    left = np.exp(-width_s / response.smoothing_s)
    means_w = np.maximum((smoothed_w[1:] - left * smoothed_w[:-1]) / (1 - left), 0.0)
    means_w[gap] = (smoothed_w[1:][gap] + smoothed_w[:-1][gap]) / 2
    timeline = stepped_timeline("samples", response, edges_s, means_w, gap, gap, response.smoothing_s, late_s=late_s)
    polls = CounterPolls(counter.answered_s, counter.energy_j, counter_response.period_s)
    timeline = replace(timeline, seen=samples, polls=polls)

    # The counter sums the smoothed power, which trails the true energy by what the filter still holds.
    expected_j = integral(timeline.edges_s, timeline.power_w)(edges_s) - response.smoothing_s * smoothed_w
    return anchor(timeline, lambda at_s: np.interp(at_s, edges_s, expected_j), counter, counter_response)


def stepped_timeline(
    method: str,
    response: Response,
    edges_s: Floats,
    means_w: Floats,
    gap: Bools,
    blind: Bools,
    smoothing_s: float,
    doubt: Floats | float = 0.0,
    late_s: Floats | float = 0.0,
    gain: Floats | None = None,
) -> Timeline:
    """A timeline from each period's mean. The standard errors of the means are `doubt`, as a share of them."""
    stepped_s, power_w, period = place_steps(edges_s, means_w, gap, response.period_s, smoothing_s)
    doubt_w = (means_w * np.where(blind, 0.0, doubt))[period]
    middles_s = (edges_s[1:] + edges_s[:-1]) / 2
    lost_s = np.where(gap, 0.0, np.maximum(np.diff(edges_s) - response.period_s, 0.0) / 5)
    return Timeline(
        method=method,
        response=response,
        edges_s=stepped_s,
        power_w=power_w,
        blur_s=np.sqrt(lost_s**2 + late_s**2)[period],
        gain=np.ones(len(period)) if gain is None else gain[period],
        gap=gap[period],
        blind=blind[period],
        doubt_w=doubt_w,
        aliasing_w=np.zeros(len(period)),
        seen=SensedPower(middles_s, means_w, np.zeros(len(means_w))),
    )
