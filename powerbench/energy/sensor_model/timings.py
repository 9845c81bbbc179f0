"""Corrects a source's timings where its readings show them to be otherwise."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from powerbench.core.architectures import slow_buffer
from powerbench.core.device import Source
from powerbench.core.energy import TimingsBasis
from powerbench.core.response import DEFAULT_MODEL, SLOW_BUFFER_S, Response
from powerbench.core.trace import Floats
from powerbench.energy.screening.screen import runs

_ASSUMED_LAG_ERROR_S = 0.012
_UNKNOWN_AVERAGING_S = 0.35
"""The standard error in the lag of a power that may be instant or a mean over a second."""
_JUDGED_STEPS = 40
_MOST_SMOOTHING_S = 0.12


@dataclass(frozen=True)
class Timings:
    """A source's response, and how well it is known."""

    response: Response
    basis: TimingsBasis
    on_demand: bool = False
    """A reading is dated by its own time, since the source's updates cannot be told apart."""
    lag_doubt_s: float = 0.0
    """The standard error of the lag, where it is more than for any assumed timings."""

    @property
    def lag_error_s(self) -> float:
        return max(self.lag_doubt_s, _ASSUMED_LAG_ERROR_S) if self.basis == "assumed" else 0.0

    def corrected(self, **changes: Any) -> "Timings":
        return replace(self, response=replace(self.response, **changes), basis="assumed")


def buffer_timings(expected: Timings, stamps_s: Floats) -> Timings | None:
    """The sample buffer's timings, with the period of its stamps. None if it is slow, and was not calibrated so."""
    if len(steps_s := np.diff(stamps_s)) == 0 or (usual_s := float(np.median(steps_s))) <= 0:
        return None
    period_s = max(round(float(steps_s[steps_s < 1.75 * usual_s].mean()), 3), 0.001)
    as_expected = abs(period_s / expected.response.period_s - 1) < 0.12
    if period_s > SLOW_BUFFER_S:
        return expected if as_expected and expected.basis == "calibrated" else None
    if as_expected or len(steps_s) < 10:
        return expected
    fast = replace(DEFAULT_MODEL.responses[Source.BUFFER], period_s=period_s, edge_error_s=period_s / 10)
    return Timings(fast, "assumed")


def repeats_slower_updates(stamps_s: Floats, samples_w: Floats, period_s: float) -> bool:
    """Whether a fast buffer only polls a sensor that updates more slowly."""
    return (_update_period_s(stamps_s, samples_w, period_s) or 0.0) > max(2 * period_s, SLOW_BUFFER_S)


def slow_buffer_timings(stamps_s: Floats) -> Timings | None:
    """The timings of a buffer whose samples come slowly, at least for a good part of the time."""
    steps_s = np.diff(stamps_s)
    slow_s = steps_s[(steps_s > SLOW_BUFFER_S) & (steps_s < 5.0)]
    if len(slow_s) and slow_s.sum() > 0.1 * steps_s.sum() and (len(slow_s) >= 3 or len(slow_s) == len(steps_s)):
        return Timings(slow_buffer(float(np.median(slow_s))), "assumed", on_demand=True)
    return None


def counter_timings(expected: Timings, t_s: Floats, energy_j: Floats) -> Timings:
    """The counter's timings, with the period at which it was seen to rise."""
    if expected.basis == "calibrated" or (period_s := _other_period_s(expected.response, t_s, energy_j)) is None:
        return expected
    timings = expected.corrected(period_s=period_s, window_s=period_s, edge_error_s=max(period_s / 8, 0.012))
    if period_s > 1.1 * _poll_s(t_s):
        return timings
    # It rose at every reading, so a value's age is anything up to the time between two.
    return replace(timings.corrected(delay_s=period_s / 5, edge_error_s=0.4 * period_s), on_demand=True)


def polled_timings(expected: Timings, t_s: Floats, power_w: Floats) -> Timings:
    """The timings of polled power, with the period at which it was seen to change, or was read if that is longer."""
    timings = expected
    if expected.basis != "calibrated" and (period_s := _other_period_s(expected.response, t_s, power_w)):
        window_s = expected.response.window_s
        if not expected.response.is_averaged:
            window_s = period_s / 2
        timings = expected.corrected(period_s=period_s, window_s=window_s, edge_error_s=max(0.4 * period_s, 0.008))
    response, poll_s = timings.response, _poll_s(t_s)
    if poll_s < 0.9 * response.period_s:
        return timings
    edge_error_s = float(np.hypot(response.edge_error_s, 0.3 * poll_s))
    delay_s = response.delay_s + response.period_s / 2
    polled = replace(response, period_s=max(poll_s, response.period_s), delay_s=delay_s, edge_error_s=edge_error_s)
    return replace(timings, response=polled, on_demand=True)


def with_averaging(timings: Timings, instant: Timings, sure: bool, rise_s: float | None) -> Timings:
    """The timings of power that is expected to be averaged, given how long its steps take, if it shows any.

    `instant` is what they are if it is not averaged. Without `sure`, only the readings tell which it is.
    """
    response = timings.response
    # Only cards that do not average update every few milliseconds.
    if rise_s == 0 or (not sure and response.period_s < 0.04):
        return instant.corrected()
    if rise_s is None:
        return timings if sure else replace(timings, lag_doubt_s=_UNKNOWN_AVERAGING_S)
    if rise_s < 0.7 * response.window_s:
        return replace(timings.corrected(window_s=round(rise_s, 1)), lag_doubt_s=rise_s / 5)
    if rise_s > 1.5 * response.window_s:
        # Either the average is longer, or the load itself rose slowly.
        return replace(timings.corrected(), lag_doubt_s=min((rise_s - response.window_s) / 3, _UNKNOWN_AVERAGING_S))
    return timings


def rise_time_s(t_s: Floats, power_w: Floats, period_s: float, limit_w: float) -> float | None:
    """How long updates take to follow a lasting step: 0 if too briefly for an average, and None if none shows it."""
    every = max(round(0.1 / period_s), 1)
    t_s, power_w, period_s = t_s[::every], power_w[::every], every * period_s
    changes_w = np.diff(power_w)
    moving = np.abs(changes_w) > 0.012 * power_w[1:]
    edges = [np.column_stack(runs(moving & (sign * changes_w > 0))) for sign in (1, -1)]
    firsts, lasts = np.concatenate(edges).T
    heights_w, tops_w = power_w[lasts] - power_w[firsts], np.maximum(power_w[lasts], power_w[firsts])
    sharp, ramps_s = 0, []
    for at in np.argsort(-np.abs(heights_w))[:_JUDGED_STEPS].tolist():
        step, height_w = slice(firsts[at], lasts[at] + 1), abs(heights_w[at])
        if height_w < 0.2 * tops_w[at] or np.diff(t_s[step]).max() > 2.5 * period_s:
            continue
        width_s = float(np.ptp(np.interp((0.1, 0.9), np.abs(power_w[step] - power_w[step][0]) / height_w, t_s[step])))
        # A burst enters an average as a quick step, and leaves it as another, up to a second later.
        apart_s = np.abs(t_s[firsts] - t_s[firsts[at]])
        mirrored = (apart_s > 0.35) & (apart_s < 1.25 + period_s / 2) & (heights_w * heights_w[at] < -0.3 * height_w**2)
        mirrored &= lasts - firsts <= 2 * (lasts[at] - firsts[at]) + 1
        lasting = not mirrored.any() and t_s[0] + 1.1 < t_s[step].mean() < t_s[-1] - 1.1
        glitch = np.any((apart_s > 0) & (apart_s < 1.5 * period_s) & (heights_w * heights_w[at] < -0.5 * height_w**2))
        too_steep = np.abs(np.diff(power_w[step])).max() > 1.5 * min(limit_w, 1000.0) * period_s
        if glitch:
            continue
        if width_s >= 0.2 + period_s:
            if lasting:
                ramps_s.append(width_s / 0.8)
        elif too_steep or (lasting and height_w > 0.3 * tops_w[at]):
            sharp += 1
    if sharp > len(ramps_s) / 2:
        return 0.0
    return float(np.median(ramps_s)) if ramps_s else None


def with_smoothing(timings: Timings, power_w: Floats) -> Timings:
    """The timings of fast updates, with the smoothing that their largest rises show."""
    period_s, rises_w = timings.response.period_s, np.diff(power_w)
    reach = round(0.3 / period_s)
    if timings.basis != "assumed" or period_s > 0.03 or len(rises_w) < 2 * reach:
        return timings
    found_s, most_left = [], np.exp(-2 * period_s / _MOST_SMOOTHING_S)
    for at in (np.argsort(rises_w[3:-reach])[-_JUDGED_STEPS:] + 3).tolist():
        sudden = rises_w[at] > 0.04 * power_w[at] and abs(power_w[at - 1] - power_w[at - 3]) < 0.2 * rises_w[at]
        near_w = rises_w[at - 1 : at + reach]
        if not sudden or rises_w[at] < near_w.max() or near_w.min() < -0.25 * rises_w[at]:
            continue
        # After its steepest update, a smoothed step leaves the same share of itself every two periods. A ramp does not.
        left_w = power_w[at + reach] - power_w[at + 1 : at + 6 : 2]
        if left_w[0] < 0.3 * rises_w[at] or left_w[1] <= 0:
            found_s.append(0.0)
        elif (share := left_w[1] / left_w[0]) < most_left and abs(left_w[2] / left_w[1] - share) < 0.2 * (1 - share):
            found_s.append(-2 * period_s / np.log(share))
    if not found_s:
        return timings
    if (smoothing_s := float(np.median(found_s))) > 1.5 * period_s:
        return replace(timings.corrected(smoothing_s=smoothing_s, window_s=0.0), lag_doubt_s=smoothing_s / 3)
    return timings.corrected(smoothing_s=period_s / 2) if timings.response.smoothing_s > 1.5 * period_s else timings


def _other_period_s(expected: Response, t_s: Floats, values: Floats) -> float | None:
    """The period at which a polled source changed, if the expected one cannot explain that."""
    poll_s = _poll_s(t_s)
    if (seen_s := _update_period_s(t_s, values, poll_s)) is None:
        return None
    changes = np.count_nonzero(np.diff(values))
    slack_s = 0.06 * expected.period_s + 2 * float(np.quantile(np.diff(t_s), 0.9)) / changes
    # Uneven polls also space the changes out, so fewer of them must have been seen than the period would give.
    chance = np.minimum(np.diff(t_s) / expected.period_s, 1.0)
    held = changes < chance.sum() - 3 * np.sqrt((chance * (1 - chance)).sum()) - 1
    faster = seen_s < expected.period_s - slack_s and _changes_more_often(t_s, values, expected.period_s)
    slower = held and seen_s > max(expected.period_s + slack_s, 1.2 * poll_s)
    # Firmware counts in round numbers, which are more exact than a few seconds of watching.
    round_s = round(seen_s * 200) / 200
    return (round_s if abs(round_s / seen_s - 1) < 0.04 else seen_s) if faster or slower else None


def _changes_more_often(t_s: Floats, values: Floats, period_s: float) -> bool:
    """Whether changes often come in runs that are too quick for this period, however uneven the polls were."""
    before = np.flatnonzero(np.diff(values))
    periods = min(len(before) - 1, 20)
    longest_s = t_s[before[periods:] + 1] - t_s[before[:-periods]]
    return bool(np.mean(longest_s < 0.94 * periods * period_s) > 0.25)


def _update_period_s(t_s: Floats, values: Floats, poll_s: float) -> float | None:
    """The usual time between a polled source's changes. None unless it changes often, and not just with the load."""
    new = np.flatnonzero(np.diff(values)) + 1
    if len(new) < 6 or len(np.unique(values[new[:200]])) < 5:
        return None
    between_s = np.diff(t_s[new])
    shortest_s = between_s[between_s <= np.quantile(between_s, 0.15) + 1.5 * poll_s]
    seen_s = float(shortest_s.mean())
    # A steady card changes now and then, at any multiple of its period.
    regular = len(shortest_s) >= 0.7 * len(between_s) or seen_s < 3 * poll_s
    return seen_s if regular and 0 < seen_s < 2.5 else None


def _poll_s(t_s: Floats) -> float:
    """The time between readings that holds for most of the time."""
    if len(between_s := np.sort(np.diff(t_s))) == 0:
        return 0.0
    # Quick reads count for little, and a stall for no more than one slow read.
    elapsed_s = np.cumsum(np.minimum(between_s, 0.5))
    return float(between_s[np.searchsorted(elapsed_s, elapsed_s[-1] / 2)])
