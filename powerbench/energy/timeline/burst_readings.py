"""Gathers the readings that bear on one short burst, each as a weighted mean of the smoothed power.

The constants here were tuned on recordings of uneven bursts on H100s, other than those that docs/accuracy.md reports.
"""

from dataclasses import dataclass

import numpy as np

from powerbench.core.response import Response
from powerbench.core.trace import Floats
from powerbench.energy.arrays import change_indices
from powerbench.energy.timeline.timeline import CounterPolls, SensedPower

# The samples.
_SAMPLE_NOISE = 0.008
"""One sample scatters by this share of itself."""
_PERIODS_BEFORE, _PERIODS_AFTER = 3.5, 4
"""The samples of this many periods before and after a burst show the idle power around it."""
_FEWEST_IDLE_SAMPLES = 2
"""A burst is fitted only if it has this many samples on each side."""
_TIME_SIGMA_EDGE_ERRORS, _TIME_SIGMA_PERIODS = 0.75, 0.01
"""A sample's time has a standard error of this share of the edge error, plus this share of the period."""

# The counter. Its own period is meant, except where a name says that of the samples.
_POLL_PERIODS_BEFORE, _POLL_PERIODS_AFTER = 1 / 3, 2.4
"""Polls are used from this long before a burst until this long after it has settled, which spans two more updates."""
_LONGEST_PAUSE_PERIODS = 0.8
"""After a longer pause between polls, an update may have been missed."""
_GRID_WITHIN_PERIODS = 0.1
"""The polls must place the counter's updates on one grid to within this."""
_LATE_START_SAMPLE_PERIODS = 0.25
"""The update that opens the burst's rise may come this long after its start."""
_MARGIN_SAMPLE_PERIODS = 3
"""The samples reach a little beyond the updates if those are brought in by this much."""
_READ_AGE_S = 0.0015
"""The card reads its sensor this long before a call for the counter returns."""
_READ_EARLY, _READ_TIME_SIGMA = 0.25, 0.15
"""The time between two known reads is sensed this share of it before its end, with this share as standard error.

The card charges that time at the power of its end, but it also reads at moments that we do not know.
"""
_UPDATE_SIGMA_S = 0.0007
"""This is the standard error of the time up to which an update of the counter has counted."""


@dataclass(frozen=True, kw_only=True)
class BurstReadings:
    """Readings in watts, each of which is a weighted mean of the smoothed power at the times `t_s`."""

    power_w: Floats
    t_s: Floats
    time_sigma_s: Floats
    weights: Floats
    """It has a row for each reading, and a column for each time."""
    errors_w: Floats
    """It has a row for each reading, and a column for each independent cause of error."""


def samples_around(samples: SensedPower, response: Response, start_s: float, end_s: float) -> BurstReadings | None:
    """Return the samples of a burst and of the time on either side, or None unless both sides were seen."""
    period_s = response.period_s
    bounds_s = start_s - _PERIODS_BEFORE * period_s, end_s + _PERIODS_AFTER * period_s
    near = slice(*np.searchsorted(samples.t_s, bounds_s))
    t_s, power_w = samples.t_s[near], samples.power_w[near]
    if min(np.sum(t_s < start_s), np.sum(t_s > end_s)) < _FEWEST_IDLE_SAMPLES or power_w.min() <= 0:
        return None
    usual_sigma_s = _TIME_SIGMA_EDGE_ERRORS * response.edge_error_s + _TIME_SIGMA_PERIODS * period_s
    return BurstReadings(
        power_w=power_w,
        t_s=t_s,
        time_sigma_s=np.hypot(usual_sigma_s, samples.time_sigma_s[near]),
        weights=np.eye(len(t_s)),
        errors_w=np.diag(_SAMPLE_NOISE * power_w),
    )


def samples_and_counter_around(
    samples: SensedPower, polls: CounterPolls, response: Response, start_s: float, end_s: float, *, gain_sigma: float
) -> BurstReadings | None:
    """Return a burst's samples, and the counter's rises over the burst and over the idle period after it.

    Return None unless the counter was polled rapidly through the burst. `response` is the samples', and `gain_sigma`
    is the share by which they may differ from the counter.
    """
    settled_s = end_s + response.settling_s
    bounds_s = start_s - _POLL_PERIODS_BEFORE * polls.period_s, settled_s + _POLL_PERIODS_AFTER * polls.period_s
    near = slice(*np.searchsorted(polls.t_s, bounds_s))
    polls = CounterPolls(polls.t_s[near], polls.energy_j[near], polls.period_s)
    polls_in_burst = np.sum((polls.t_s > start_s) & (polls.t_s < settled_s))
    if polls_in_burst < (settled_s - start_s) / response.period_s:
        return None
    updates = _three_updates(polls, start_s, settled_s)
    if updates is None:
        return None
    updates_s, counter_j = updates
    if updates_s[0] > start_s + _LATE_START_SAMPLE_PERIODS * response.period_s:
        return None
    margin_s = _MARGIN_SAMPLE_PERIODS * response.period_s
    sampled = samples_around(samples, response, min(start_s, updates_s[0] + margin_s), updates_s[-1] - margin_s)
    if sampled is None:
        return None

    # The card reads its sensor at every poll, sample and update, and each rise is the sum over the reads in it.
    reads_s = np.sort(np.concatenate((polls.t_s - _READ_AGE_S, sampled.t_s, updates_s)))
    between_reads_s = np.diff(reads_s)
    spans_s = np.diff(updates_s)[:, None]
    rise_weights = np.diff(np.clip(reads_s, updates_s[:-1, None], updates_s[1:, None])) / spans_s
    update_errors_w = np.diff(np.eye(3), axis=0) * _UPDATE_SIGMA_S * sampled.power_w[0] / spans_s
    gain_errors_w = np.append(gain_sigma * sampled.power_w, (0.0, 0.0))
    return BurstReadings(
        power_w=np.append(sampled.power_w, np.diff(counter_j) / spans_s[:, 0]),
        t_s=np.append(sampled.t_s, reads_s[1:] - _READ_EARLY * between_reads_s),
        time_sigma_s=np.append(sampled.time_sigma_s, _READ_TIME_SIGMA * between_reads_s),
        weights=_block_diagonal(sampled.weights, rise_weights),
        errors_w=np.column_stack((_block_diagonal(sampled.errors_w, update_errors_w), gain_errors_w)),
    )


def _three_updates(polls: CounterPolls, start_s: float, settled_s: float) -> tuple[Floats, Floats] | None:
    """Return the times and values of the counter's last update before a burst, and of its first two after it.

    Return None if the polls do not show them all, or do not place them on one grid.
    """
    period_s = polls.period_s
    changes = change_indices(polls.energy_j)
    if len(changes) < 2 or np.diff(polls.t_s).max() > _LONGEST_PAUSE_PERIODS * period_s:
        return None
    # Each update came before the poll that first shows it, and after the poll before that one.
    offsets_s = period_s * np.arange(len(changes) + 1)
    earliest_s = np.max(polls.t_s[changes - 1] - offsets_s[1:])
    latest_s = np.min(polls.t_s[changes] - offsets_s[1:])
    if earliest_s > latest_s + _GRID_WITHIN_PERIODS * period_s:
        return None
    updates_s = offsets_s + (earliest_s + latest_s) / 2
    before, after = np.searchsorted(updates_s, (start_s, settled_s - _GRID_WITHIN_PERIODS * period_s))
    if after + 1 >= len(updates_s):
        return None
    chosen = np.array([max(before - 1, 0), after, after + 1])
    return updates_s[chosen], polls.energy_j[np.append(0, changes)][chosen]


def _block_diagonal(first: Floats, second: Floats) -> Floats:
    """Return two matrices on one diagonal. SciPy has this, but its import would slow every program that measures."""
    upper = np.pad(first, ((0, 0), (0, second.shape[1])))
    lower = np.pad(second, ((0, 0), (first.shape[1], 0)))
    return np.vstack((upper, lower))
