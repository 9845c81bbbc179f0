"""Builds a timeline from power that is polled, whether it is instant, smoothed or a moving average."""

from dataclasses import dataclass

import numpy as np

from powerbench.core.response import Response
from powerbench.core.trace import Bools, Floats, Ints
from powerbench.energy.allowances import DISAGREEMENT
from powerbench.energy.arrays import midpoints, rising_indices
from powerbench.energy.sensor_model.timings import Timings
from powerbench.energy.sensor_model.update_times import LEAST_SPACING_PERIODS, on_demand_times, update_times
from powerbench.energy.timeline.from_samples import unsmoothed_w
from powerbench.energy.timeline.steps import stepped_timeline
from powerbench.energy.timeline.timeline import GAP_PERIODS, Timeline

_LEAST_GAP_S = 0.25
"""A pause between polls is no gap unless it is this long, since a busy host delays a poll by less."""
_FEWEST_UPDATES = 3
"""It takes an update on either side to tell the time that one update stands for."""
_STILL_AVERAGED_SIGMA = 0.2
"""This is the relative standard error of power whose averaging could not be undone."""


@dataclass(frozen=True)
class PowerUpdates:
    """The values that a polled source published and when it did, including those that repeat the one before."""

    t_s: Floats
    power_w: Floats
    gap: Bools
    """Whether polling paused between each update and the next."""


def power_updates(polled_s: Floats, polled_w: Floats, timings: Timings) -> PowerUpdates | None:
    """Return the updates behind the polls of a source of power, or None if there are fewer than three."""
    period_s = timings.response.period_s
    if timings.on_demand:
        polls, t_s = on_demand_times(polled_s, polled_s, period_s)
    else:
        polls, t_s = update_times(polled_s, polled_s, polled_w, period_s)
        polls, t_s = _with_repeated_values(polls, t_s, polled_s, polled_w, period_s)
    if len(polls) < _FEWEST_UPDATES:
        return None
    longest_pause_s = np.maximum.reduceat(np.diff(polled_s[: polls[-1] + 1]), polls[:-1])
    return PowerUpdates(t_s, polled_w[polls], gap=longest_pause_s > max(GAP_PERIODS * period_s, _LEAST_GAP_S))


def from_polls(method: str, updates: PowerUpdates, response: Response, most_w: float) -> Timeline:
    """Return a timeline from polled power, with its averaging or smoothing undone and no part above `most_w`."""
    power_w, gap = updates.power_w, updates.gap
    ends_s = updates.t_s - response.delay_s
    if response.is_averaged:
        edges_s, means_w, relative_sigma = _unaveraged(ends_s - response.smoothing_s, power_w, response, most_w)
        gap = np.pad(gap, (len(means_w) - len(gap), 0))
        return stepped_timeline(method, response, edges_s, means_w, gap=gap, relative_sigma=relative_sigma)
    if response.is_smoothed:
        means_w = np.clip(unsmoothed_w(ends_s, power_w, response.smoothing_s), power_w.min(), power_w.max())
        return stepped_timeline(method, response, ends_s - response.window_s / 2, means_w, gap=gap)
    # Each reading stands for the time that is nearer to it than to any other.
    edges_s = midpoints(ends_s - response.smoothing_s - response.window_s / 2)
    return stepped_timeline(method, response, edges_s, power_w[1:-1], gap=gap[1:] | gap[:-1])


def _with_repeated_values(
    changes: Ints, changed_s: Floats, polled_s: Floats, polled_w: Floats, period_s: float
) -> tuple[Ints, Floats]:
    """Add the updates that repeated the last value to those that changed it. Return their polls and their times.

    A steady card publishes one value again and again. Those updates are counted back from its next change.
    """
    repeats = np.flatnonzero(np.diff(polled_w) == 0) + 1
    if len(repeats) == 0:
        return changes, changed_s
    next_change = np.searchsorted(changes, repeats)
    grid_s = changed_s[np.minimum(next_change, len(changes) - 1)] if len(changes) else polled_s[0] - period_s / 2
    repeated_s = grid_s + np.floor((polled_s[repeats] - grid_s) / period_s) * period_s
    bounds_s = np.concatenate(([-np.inf], changed_s, [np.inf]))
    to_nearest_change_s = np.minimum(repeated_s - bounds_s[next_change], bounds_s[next_change + 1] - repeated_s)
    is_own_update = to_nearest_change_s > period_s / 2

    polls = np.append(changes, repeats[is_own_update])
    t_s = np.append(changed_s, repeated_s[is_own_update])
    order = np.argsort(polls)
    order = order[rising_indices(t_s[order], LEAST_SPACING_PERIODS * period_s)]
    return polls[order], t_s[order]


def _unaveraged(ends_s: Floats, averages_w: Floats, response: Response, most_w: float) -> tuple[Floats, Floats, Floats]:
    """Undo a moving average where that is possible. Return edges, the power between them, and its relative error."""
    # SciPy takes long to import, and most cards never need it.
    from powerbench.energy.timeline.deaverage import deaverage

    window_s = response.window_s
    edges_s, means_w, residuals_w = deaverage(
        ends_s, averages_w, window_s=window_s, period_s=response.period_s, most_w=most_w
    )
    # Where no power that the card can draw has these averages, undoing them would multiply their fault.
    unexplained_s = ends_s[np.abs(residuals_w) > DISAGREEMENT * averages_w.mean()]
    middles_s = midpoints(edges_s)
    affected = np.searchsorted(unexplained_s, middles_s) < np.searchsorted(unexplained_s, middles_s + window_s)
    means_w[affected] = np.interp(middles_s[affected], ends_s - window_s / 2, averages_w)
    return edges_s, means_w, np.where(affected, _STILL_AVERAGED_SIGMA, 0.0)
