"""Corrects a source's update period where its readings show another than the expected one.

The thresholds here were tuned on the simulated cards of scripts/bench_sim_cards.py and the wattmeter's recordings.
"""

from dataclasses import replace

import numpy as np

from powerbench.core.architectures import slow_buffer_response
from powerbench.core.device import Source
from powerbench.core.response import DEFAULT_MODEL, SLOW_BUFFER_S
from powerbench.core.trace import Floats
from powerbench.energy.arrays import change_indices
from powerbench.energy.sensor_model.timings import Timings

# The sample buffer.
_LOST_SAMPLE_STEPS = 1.75
"""A step between stamps of this many usual ones spans a lost sample. A late stamp makes a shorter one."""
_SAME_BUFFER_PERIOD = 0.12
"""A buffer has the expected period if its stamps give one within this share of it."""
_FEWEST_BUFFER_STEPS = 10
"""Fewer steps between stamps than this do not overrule the expected period."""
_BUFFER_EDGE_ERROR_PERIODS = 0.1
"""The edge error of a buffer with another period is the same share of its period as the default buffer's."""
_LONGEST_BUFFER_STEP_S = 5.0
"""A longer step between stamps is a gap, and not the period of a slow buffer."""
_LEAST_SLOW_SHARE, _FEWEST_SLOW_STEPS = 0.1, 3
"""A buffer can serve as a slow one if slow steps take this share of its time, and are this many or all of them."""

# The edge errors of sources with an unexpected period.
_COUNTER_EDGE_ERROR_PERIODS, _LEAST_COUNTER_EDGE_ERROR_S = 0.125, 0.012
"""A counter's edge error is about the same share of its period as the default counter's, and never less than that."""
POINT_EDGE_ERROR_PERIODS, _LEAST_POINT_EDGE_ERROR_S = 0.4, 0.008
"""A value that may be from any time in a period has the same share of it as default instant power's edge error."""
_UNSEEN_UPDATE_DELAY_PERIODS = 0.2
"""This is the age assumed for a counter's value when its updates are too quick to be seen."""
_POLL_SIGMA = 0.3
"""A time that may lie anywhere between two polls has this standard error, as a share of their spacing: about 1/√12."""
_COUNTER_SEEN_POLLS = 1.1
"""A counter's updates are told apart only if its period is over this many polls."""
_POWER_SEEN_PERIODS = 0.9
"""The updates of power are told apart only if polls are under this share of its period apart."""

# Telling a polled source's period from its changes.
_SAME_POLLED_PERIOD = 0.06
"""A polled source has the expected period if its changes give one within this share of it."""
_SLOW_POLL_QUANTILE = 0.9
"""Polls as far apart as this quantile blur the time of the first change and of the last."""
_HELD_SIGMAS = 3
"""A source is slower than expected only if it changed this many standard deviations too seldom."""
_SLOWER_THAN_POLLS = 1.2
"""A period that is longer than expected must also be this many polls long, or the polls explain it."""
_ROUND_PERIODS_PER_S, _ROUND_WITHIN = 200, 0.04
"""Firmware counts in round numbers, so a period within this share of a multiple of 5 ms is taken to be that."""
_RUN_OF_CHANGES, _QUICK_RUN_SHARE = 20, 0.25
"""A source is faster than expected if this share of its runs of so many changes are too quick."""
_FEWEST_CHANGES, _FEWEST_VALUES, _VALUES_CHECKED = 6, 5, 200
"""A source shows its period only if it changes this often, among this many distinct values in its first changes."""
_SHORTEST_QUANTILE, _SHORTEST_WITHIN_POLLS = 0.15, 1.5
"""The times between changes that are within so many polls of this quantile are each a single period."""
_REGULAR_SHARE, _REGULAR_POLLS = 0.7, 3
"""Changes are regular if this share of them are a single period apart, or if that is under so many polls."""
_LONGEST_PERIOD_S = 2.5
"""Changes that are further apart follow the load, and not the source's updates."""
_STALL_S = 0.5
"""A pause between polls counts for no more than this, which is about the sampler's slowest pace for power."""


def buffer_timings(expected: Timings, stamps_s: Floats) -> Timings | None:
    """Return a sample buffer's timings, with the period of its stamps.

    Return None if it has no period, or if it is slow and was not calibrated so.
    """
    steps_s = np.diff(stamps_s)
    usual_s = float(np.median(steps_s)) if len(steps_s) else 0.0
    if usual_s <= 0:
        return None
    mean_step_s = float(steps_s[steps_s < _LOST_SAMPLE_STEPS * usual_s].mean())
    period_s = max(round(mean_step_s, 3), 0.001)
    as_expected = abs(period_s / expected.response.period_s - 1) < _SAME_BUFFER_PERIOD
    if period_s > SLOW_BUFFER_S:
        return expected if as_expected and expected.basis == "calibrated" else None
    if as_expected or len(steps_s) < _FEWEST_BUFFER_STEPS:
        return expected
    default = DEFAULT_MODEL.responses[Source.BUFFER]
    return Timings(replace(default, period_s=period_s, edge_error_s=_BUFFER_EDGE_ERROR_PERIODS * period_s), "assumed")


def repeats_slower_updates(stamps_s: Floats, samples_w: Floats, period_s: float) -> bool:
    """Return whether a fast sample buffer only repeats the values of a sensor that updates more slowly."""
    update_period_s = _period_of_changes_s(stamps_s, samples_w, poll_s=period_s)
    return update_period_s is not None and update_period_s > max(2 * period_s, SLOW_BUFFER_S)


def slow_buffer_timings(stamps_s: Floats) -> Timings | None:
    """Return the timings of a buffer whose samples come slowly for a good part of the time, or None if they do not."""
    steps_s = np.diff(stamps_s)
    slow_s = steps_s[(steps_s > SLOW_BUFFER_S) & (steps_s < _LONGEST_BUFFER_STEP_S)]
    enough_steps = len(slow_s) >= _FEWEST_SLOW_STEPS or 0 < len(slow_s) == len(steps_s)
    if enough_steps and slow_s.sum() > _LEAST_SLOW_SHARE * steps_s.sum():
        return Timings(slow_buffer_response(float(np.median(slow_s))), "assumed", on_demand=True)
    return None


def counter_timings(expected: Timings, t_s: Floats, energy_j: Floats) -> Timings:
    """Return an energy counter's timings, with the period at which it was seen to rise."""
    period_s = _unexpected_period_s(expected, t_s, energy_j)
    if period_s is None:
        return expected
    edge_error_s = max(_COUNTER_EDGE_ERROR_PERIODS * period_s, _LEAST_COUNTER_EDGE_ERROR_S)
    timings = expected.assumed(period_s=period_s, window_s=period_s, edge_error_s=edge_error_s)
    if period_s > _COUNTER_SEEN_POLLS * _poll_spacing_s(t_s):
        return timings
    # It rose at every reading, so a value's age is anything up to the time between two.
    timings = timings.assumed(
        delay_s=_UNSEEN_UPDATE_DELAY_PERIODS * period_s, edge_error_s=POINT_EDGE_ERROR_PERIODS * period_s
    )
    return replace(timings, on_demand=True)


def polled_timings(expected: Timings, t_s: Floats, power_w: Floats) -> Timings:
    """Return polled power's timings, with the period at which it was seen to change, or polled if that is longer."""
    timings = expected
    period_s = _unexpected_period_s(expected, t_s, power_w)
    if period_s:
        timings = expected.assumed(
            period_s=period_s,
            window_s=expected.response.window_s if expected.response.is_averaged else period_s / 2,
            edge_error_s=max(POINT_EDGE_ERROR_PERIODS * period_s, _LEAST_POINT_EDGE_ERROR_S),
        )
    response = timings.response
    poll_s = _poll_spacing_s(t_s)
    if poll_s < _POWER_SEEN_PERIODS * response.period_s:
        return timings
    slowly_polled = replace(
        response,
        period_s=max(poll_s, response.period_s),
        delay_s=response.delay_s + response.period_s / 2,
        edge_error_s=float(np.hypot(response.edge_error_s, _POLL_SIGMA * poll_s)),
    )
    return replace(timings, response=slowly_polled, on_demand=True)


def _unexpected_period_s(expected: Timings, t_s: Floats, values: Floats) -> float | None:
    """Return the period at which a polled source changed, or None if the expected one was calibrated or explains it."""
    if expected.basis == "calibrated":
        return None
    expected_s = expected.response.period_s
    poll_s = _poll_spacing_s(t_s)
    seen_s = _period_of_changes_s(t_s, values, poll_s)
    if seen_s is None:
        return None
    changes = np.count_nonzero(np.diff(values))
    slack_s = _SAME_POLLED_PERIOD * expected_s + 2 * float(np.quantile(np.diff(t_s), _SLOW_POLL_QUANTILE)) / changes
    faster = seen_s < expected_s - slack_s and _changes_faster_than(t_s, values, expected_s)

    # Uneven polls also space the changes out, so fewer of them must have been seen than the period would give.
    chance = np.minimum(np.diff(t_s) / expected_s, 1.0)
    too_few_changes = changes < chance.sum() - _HELD_SIGMAS * np.sqrt((chance * (1 - chance)).sum()) - 1
    slower = too_few_changes and seen_s > max(expected_s + slack_s, _SLOWER_THAN_POLLS * poll_s)
    if not (faster or slower):
        return None
    round_s = round(seen_s * _ROUND_PERIODS_PER_S) / _ROUND_PERIODS_PER_S
    return round_s if abs(round_s / seen_s - 1) < _ROUND_WITHIN else seen_s


def _changes_faster_than(t_s: Floats, values: Floats, period_s: float) -> bool:
    """Return whether a source's changes often come in runs too quick for this period, however uneven the polls were."""
    before_change = np.flatnonzero(np.diff(values))
    periods = min(len(before_change) - 1, _RUN_OF_CHANGES)
    longest_s = t_s[before_change[periods:] + 1] - t_s[before_change[:-periods]]
    return bool(np.mean(longest_s < (1 - _SAME_POLLED_PERIOD) * periods * period_s) > _QUICK_RUN_SHARE)


def _period_of_changes_s(t_s: Floats, values: Floats, poll_s: float) -> float | None:
    """Return the usual time between a polled source's changes, or None if it changes seldom or only with the load."""
    changes = change_indices(values)
    if len(changes) < _FEWEST_CHANGES or len(np.unique(values[changes[:_VALUES_CHECKED]])) < _FEWEST_VALUES:
        return None
    between_s = np.diff(t_s[changes])
    single_s = between_s[between_s <= np.quantile(between_s, _SHORTEST_QUANTILE) + _SHORTEST_WITHIN_POLLS * poll_s]
    period_s = float(single_s.mean())
    # A steady card changes now and then, at any multiple of its period.
    regular = len(single_s) >= _REGULAR_SHARE * len(between_s) or period_s < _REGULAR_POLLS * poll_s
    return period_s if regular and 0 < period_s < _LONGEST_PERIOD_S else None


def _poll_spacing_s(t_s: Floats) -> float:
    """Return the median time between polls, weighted by its length so that bursts of rapid polls count for little."""
    between_s = np.sort(np.diff(t_s))
    if len(between_s) == 0:
        return 0.0
    elapsed_s = np.cumsum(np.minimum(between_s, _STALL_S))
    return float(between_s[np.searchsorted(elapsed_s, elapsed_s[-1] / 2)])
