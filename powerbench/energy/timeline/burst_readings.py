"""The readings that bear on one short burst, each as a weighted sum of the smoothed power."""

from dataclasses import dataclass

import numpy as np

from powerbench.core.response import Response
from powerbench.core.trace import Floats

_NOISE = 0.008
"""The scatter of one sample, as a share of it."""
_READ_AGE_S = 0.0015
"""How long before a call for the counter returns the card reads its sensor."""
_READ_EARLY, _READ_DOUBT = 0.25, 0.15
"""How long before its end the time between two known reads is sensed, and the standard error, as shares of it.

The card charges that time at the power of its end, but it also reads at moments that we do not know.
"""
_UPDATE_DOUBT_S = 0.0007
"""The standard error of the time up to which an update of the counter has counted."""


@dataclass(frozen=True)
class SensedPower:
    """Power as a source gave it, at the times that it stands for."""

    t_s: Floats
    power_w: Floats
    doubt_s: Floats
    """The standard error of each time, beyond the sensor's usual."""


@dataclass(frozen=True)
class CounterPolls:
    """The energy counter's values, and when each call for one returned."""

    t_s: Floats
    energy_j: Floats
    period_s: float


@dataclass(frozen=True)
class BurstReadings:
    """Readings in watts. Each is a weighted mean of the smoothed power at the times `t_s`."""

    power_w: Floats
    t_s: Floats
    doubt_s: Floats
    """The standard error of each time."""
    weights: Floats
    """A row for each reading, and a column for each time."""
    errors_w: Floats
    """A row for each reading, and a column for each independent cause of error."""


def from_buffer(samples: SensedPower, response: Response, start_s: float, end_s: float) -> BurstReadings | None:
    """The samples of a burst and its neighbours. None unless both neighbours were seen."""
    period_s = response.period_s
    near = slice(*np.searchsorted(samples.t_s, (start_s - 3.5 * period_s, end_s + 4 * period_s)))
    t_s, power_w = samples.t_s[near], samples.power_w[near]
    if np.sum(t_s < start_s) < 2 or np.sum(t_s > end_s) < 2 or power_w.min() <= 0:
        return None
    doubt_s = np.hypot(0.75 * response.edge_error_s + period_s / 100, samples.doubt_s[near])
    return BurstReadings(power_w, t_s, doubt_s, np.eye(len(t_s)), np.diag(_NOISE * power_w))


def with_counter(
    samples: SensedPower, polls: CounterPolls, gain_doubt: float, response: Response, start_s: float, end_s: float
) -> BurstReadings | None:
    """The samples, and the counter's rises over the burst and over the idle period after it.

    None unless the counter was polled rapidly through the burst. The samples may differ from it by `gain_doubt`.
    """
    period_s, settled_s = polls.period_s, end_s + response.settling_s
    near = slice(*np.searchsorted(polls.t_s, (start_s - period_s / 3, settled_s + 2.4 * period_s)))
    polled_s, energy_j = polls.t_s[near], polls.energy_j[near]
    new = np.flatnonzero(np.diff(energy_j)) + 1
    rapid = np.sum((polled_s > start_s) & (polled_s < settled_s)) >= (settled_s - start_s) / response.period_s
    if not rapid or len(new) < 2 or np.diff(polled_s).max() > 0.8 * period_s:
        return None
    # Each update came before the poll that first shows it, and after the poll before that one.
    updates_s = period_s * np.arange(len(new) + 1)
    earliest_s, latest_s = np.max(polled_s[new - 1] - updates_s[1:]), np.min(polled_s[new] - updates_s[1:])
    if earliest_s > latest_s + period_s / 10:
        return None
    updates_s += (earliest_s + latest_s) / 2
    before, after = np.searchsorted(updates_s, (start_s, settled_s - period_s / 10))
    chosen = np.array([max(before - 1, 0), after, after + 1])
    if chosen[-1] >= len(updates_s) or updates_s[chosen[0]] > start_s + response.period_s / 4:
        return None
    updates_s, rises_j = updates_s[chosen], np.diff(energy_j[np.append(0, new)][chosen])
    margin_s = 3 * response.period_s
    sampled = from_buffer(samples, response, min(start_s, updates_s[0] + margin_s), updates_s[-1] - margin_s)
    if sampled is None:
        return None

    reads_s = np.sort(np.concatenate((polled_s - _READ_AGE_S, sampled.t_s, updates_s)))
    held_s, spans_s = np.diff(reads_s), np.diff(updates_s)[:, None]
    errors_w = _block_diagonal(
        sampled.errors_w, np.diff(np.eye(3), axis=0) * _UPDATE_DOUBT_S * sampled.power_w[0] / spans_s
    )
    return BurstReadings(
        power_w=np.append(sampled.power_w, rises_j / spans_s[:, 0]),
        t_s=np.append(sampled.t_s, reads_s[1:] - _READ_EARLY * held_s),
        doubt_s=np.append(sampled.doubt_s, _READ_DOUBT * held_s),
        weights=_block_diagonal(
            sampled.weights, np.diff(np.clip(reads_s, updates_s[:-1, None], updates_s[1:, None])) / spans_s
        ),
        errors_w=np.column_stack((errors_w, np.append(gain_doubt * sampled.power_w, (0.0, 0.0)))),
    )


def _block_diagonal(first: Floats, second: Floats) -> Floats:
    """Two matrices on one diagonal. SciPy has this, but its import would slow every program that measures."""
    return np.vstack((np.pad(first, ((0, 0), (0, second.shape[1]))), np.pad(second, ((0, 0), (first.shape[1], 0)))))
