"""Timelines of power from the sources that are polled: the energy counter, and averaged or instant power."""

import math
from dataclasses import dataclass, replace

import numpy as np

from powerbench.core.response import Response
from powerbench.core.trace import Bools, Floats, Ints
from powerbench.energy.allowances import DISAGREEMENT
from powerbench.energy.screening.frozen import CounterReadings
from powerbench.energy.screening.screen import runs
from powerbench.energy.sensor_model.grid import blocks, integral, strictly_rising, update_times
from powerbench.energy.sensor_model.timings import Timings
from powerbench.energy.timeline.from_samples import GAP_PERIODS, stepped_timeline
from powerbench.energy.timeline.timeline import Timeline

_LEAST_GAP_S = 0.25
"""A busy host delays a poll by less."""


def from_counter(
    counter: CounterReadings, response: Response, polled: tuple[Floats, Floats], on_demand: bool
) -> Timeline | None:
    """A timeline from the counter's rises. `polled` is averaged power, which only serves to check the counter."""
    new, t_s = _updates(counter.asked_s, counter.answered_s, counter.energy_j, response, on_demand)
    if len(new) < 2:
        return None
    edges_s = t_s - response.delay_s - response.smoothing_s
    width_s = np.diff(edges_s)
    blind = np.diff(counter.epoch[new]) != 0
    if blind.all():
        return None
    means_w = np.diff(counter.energy_j[new]) / width_s
    means_w[blind] = np.interp(edges_s[1:][blind], edges_s[1:][~blind], means_w[~blind])
    gap = blind | (width_s > GAP_PERIODS * max(response.period_s, float(np.median(width_s))))
    ratio = _polled_ratio(edges_s, means_w, gap, *polled)
    gain = np.divide(1.0, ratio, out=np.ones_like(ratio), where=np.isfinite(ratio) & (ratio > 0))
    return stepped_timeline("counter", response, edges_s, means_w, gap, blind, 0.0, gain=gain)


@dataclass(frozen=True)
class Updates:
    """The values that a polled power published, those that repeat the last included."""

    t_s: Floats
    power_w: Floats
    gap: Bools
    """Polling paused between this update and the next."""


def power_updates(polled_s: Floats, polled_w: Floats, timings: Timings) -> Updates | None:
    """Dates the updates behind a source's readings. None if there are too few."""
    period_s = timings.response.period_s
    new, t_s = _updates(polled_s, polled_s, polled_w, timings.response, timings.on_demand)
    if not timings.on_demand and len(repeats := np.flatnonzero(np.diff(polled_w) == 0) + 1):
        # A steady card publishes one value again and again. Those updates are counted back from its next change.
        after = np.searchsorted(new, repeats)
        grid_s = t_s[np.minimum(after, len(new) - 1)] if len(new) else polled_s[0] - period_s / 2
        repeats_s = grid_s + np.floor((polled_s[repeats] - grid_s) / period_s) * period_s
        bounds_s = np.concatenate(([-np.inf], t_s, [np.inf]))
        apart = np.minimum(repeats_s - bounds_s[after], bounds_s[after + 1] - repeats_s) > period_s / 2
        new, t_s = np.append(new, repeats[apart]), np.append(t_s, repeats_s[apart])
        order = np.argsort(new)
        order = order[strictly_rising(t_s[order], period_s / 4)]
        new, t_s = new[order], t_s[order]
    if len(new) < 3:
        return None
    pause_s = np.maximum.reduceat(np.diff(polled_s[: new[-1] + 1]), new[:-1])
    return Updates(t_s, polled_w[new], pause_s > max(GAP_PERIODS * period_s, _LEAST_GAP_S))


def from_polls(method: str, updates: Updates, response: Response, most_w: float) -> Timeline:
    """A timeline from polled power, with its averaging undone. No part of it is above `most_w`."""
    seen_w, ends_s, gap = updates.power_w, updates.t_s - response.delay_s, updates.gap
    if response.is_averaged:
        edges_s, means_w, doubt = _deaveraged(ends_s - response.smoothing_s, seen_w, response, most_w)
        gap = np.pad(gap, (len(means_w) - len(gap), 0))
        return stepped_timeline(method, response, edges_s, means_w, gap, gap, 0.0, doubt)
    if response.smoothing_s > 1.5 * response.period_s:
        left = np.exp(-np.diff(ends_s) / response.smoothing_s)
        means_w = np.clip((seen_w[1:] - left * seen_w[:-1]) / (1 - left), seen_w.min(), seen_w.max())
        return stepped_timeline(method, response, ends_s - response.window_s / 2, means_w, gap, gap, 0.0)
    # Each reading stands for the time that is nearer to it than to any other.
    middles_s = ends_s - response.smoothing_s - response.window_s / 2
    edges_s, gap = (middles_s[1:] + middles_s[:-1]) / 2, gap[1:] | gap[:-1]
    return stepped_timeline(method, response, edges_s, seen_w[1:-1], gap, gap, 0.0)


def _deaveraged(ends_s: Floats, seen_w: Floats, response: Response, most_w: float) -> tuple[Floats, Floats, Floats]:
    """Edges, the power between them, and its standard error as a share of it."""
    # SciPy takes long to import, and most cards never need it.
    from powerbench.energy.timeline.deaverage import deaverage

    edges_s, means_w, misfit_w = deaverage(ends_s, seen_w, response.window_s, response.period_s, most_w)
    # Where no power that the card can draw has these means, undoing them would multiply their fault.
    wrong_s = ends_s[np.abs(misfit_w) > DISAGREEMENT * seen_w.mean()]
    middles_s = (edges_s[1:] + edges_s[:-1]) / 2
    wrong = np.searchsorted(wrong_s, middles_s) < np.searchsorted(wrong_s, middles_s + response.window_s)
    means_w[wrong] = np.interp(middles_s[wrong], ends_s - response.window_s / 2, seen_w)
    return edges_s, means_w, np.where(wrong, 0.2, 0.0)


def checked_by_counter(timeline: Timeline, counter: CounterReadings, response: Response) -> Timeline:
    """Scales dcgmi's power to its counter, where they differ by more than the counter's timing explains.

    That counter repeats and then jumps, so it tells only of blocks of many seconds.
    """
    edges_s = timeline.edges_s
    new = np.flatnonzero(np.diff(counter.energy_j)) + 1
    at_s = counter.answered_s[new] - response.delay_s
    inside = (at_s > edges_s[0]) & (at_s < edges_s[-1])
    new, at_s = new[inside], at_s[inside]
    total_j, gap_s = integral(edges_s, timeline.power_w)(at_s), integral(edges_s, timeline.gap.astype(float))(at_s)
    comparable = (np.diff(counter.epoch[new]) == 0) & (np.diff(gap_s) == 0)
    piece = np.searchsorted(edges_s, at_s) - 1
    gain, doubt = np.ones(len(timeline.power_w)), np.zeros(len(timeline.power_w))
    for block in blocks(at_s, 20.0):
        low, high = max(block.start - 1, 0), block.stop - 1
        first, last = piece[low], piece[high]
        # The two are compared on either side of a reset or a gap.
        starts, ends = (low + indices for indices in runs(comparable[low:high]))
        counted_j = (counter.energy_j[new[ends]] - counter.energy_j[new[starts]]).sum()
        polled_j = (total_j[ends] - total_j[starts]).sum()
        slack_j = response.edge_error_s * math.hypot(*timeline.power_w[piece[np.append(starts, ends)]])
        if polled_j > 0 and abs(counted_j - polled_j) > 3 * slack_j:
            # The first block and the last reach to the ends.
            pieces = slice(first if block.start else 0, last if block.stop < len(at_s) else None)
            gain[pieces], doubt[pieces] = counted_j / polled_j, slack_j / polled_j
    return replace(
        timeline,
        method=f"{timeline.method}+counter" if doubt.any() else timeline.method,
        power_w=timeline.power_w * gain,
        gain=gain,
        doubt_w=timeline.doubt_w + timeline.power_w * doubt,
    )


def _updates(
    asked_s: Floats, answered_s: Floats, values: Floats, response: Response, on_demand: bool
) -> tuple[Ints, Floats]:
    """The readings that hold a new value, and its time. A sensor that answers on demand has one in each."""
    if not on_demand:
        return update_times(asked_s, answered_s, values, response.period_s)
    t_s = (asked_s + answered_s) / 2
    # Between readings that are very close, the counter's own steps would pass for power.
    spaced = np.flatnonzero(np.diff(np.floor(2 * t_s / response.period_s), prepend=-np.inf))
    new = spaced[strictly_rising(t_s[spaced], response.period_s / 4)]
    return new, t_s[new]


def _polled_ratio(edges_s: Floats, means_w: Floats, gap: Bools, polled_s: Floats, polled_w: Floats) -> Floats:
    """For each period, polled power over the counter's, as a median over the ten seconds around it."""
    ratio = np.ones(len(means_w))
    total_j, gap_s = integral(edges_s, means_w), integral(edges_s, gap.astype(float))
    for block in np.array_split(np.arange(len(means_w)), max(round((edges_s[-1] - edges_s[0]) / 10), 1)):
        if len(block) == 0:
            continue
        low, high = np.searchsorted(polled_s, (edges_s[block[0]] + 1.1, edges_s[block[-1]]))
        ends_s = polled_s[low:high] - 0.05
        seen = gap_s(ends_s) == gap_s(ends_s - 1.0)
        if np.count_nonzero(seen) >= 20:
            counted_w = total_j(ends_s[seen]) - total_j(ends_s[seen] - 1.0)
            ratio[block] = np.median(polled_w[low:high][seen] / counted_w)
    return ratio
