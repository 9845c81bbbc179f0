"""Chooses the readings of the energy counter that the samples are scaled to, and finds the time that each stands for.

A reading holds the counter's last update, whose time is not told. The phase of the updates is taken to be the one under
which the counter's rises best match the samples'. The constants here were tuned on recordings of H100s and on `sim`.
"""

from typing import NamedTuple

import numpy as np

from powerbench.core.response import Response
from powerbench.core.trace import Floats, Ints
from powerbench.energy.arrays import FunctionOfTime, block_bounds
from powerbench.energy.screening.counter import CounterReadings
from powerbench.energy.sensor_model.update_times import PHASES, best_phase

NO_GAP_S = 1e-6
"""Less time than this in gaps is only rounding."""
_LEAST_SPACING_S = 0.35
"""Between anchors that are closer than this, a millisecond of timing error would distort the shape."""
_BLOCK_S = 30.0
"""The phase is fitted anew for each block of this length, which is too short for it to drift."""
_BLOCKS_AT_ONCE = 30
"""One block at a time is slow, and all at once take a hundred times the memory of the readings."""
_FULL_COST_PERIODS = 0.25
"""A rise that is off by the energy of this many periods costs 1, which is the most that a rise can cost."""
_EQUAL_COST = 0.1
"""Phases that cost at most this much more than the best one are as good as it."""
_FEWEST_RISES_TO_SCALE = 16
"""In a block with more rises than this, the samples are first scaled to the counter's total."""
_LEAST_SIGMA_PERIODS, _SIGMA_PER_WIDTH = 0.03, 0.4
"""An anchor's time has this standard error, plus this share of the width of the phases that fit equally well."""
_MARGIN_PERIODS = 0.06
"""A call for the counter must be this clear of any phase that fits, or its value may be from either of two updates."""
_UNKNOWN_PHASE_WIDTH = 0.4
"""Where this share of all phases fit equally well, no call can be kept clear of them, and every reading is used."""


class Anchors(NamedTuple):
    """Well-spaced readings of the counter, at the times that they stand for."""

    t_s: Floats
    time_sigma_s: Floats
    readings: Ints
    """The index of each among the counter's readings."""


def find_anchors(
    counter: CounterReadings, response: Response, expected_j: FunctionOfTime, time_in_gaps_s: FunctionOfTime
) -> Anchors:
    """Return well-spaced readings of the counter whose update is known, with the time that each stands for.

    `expected_j` is what the counter would show, up to a constant, if the samples were exact. `time_in_gaps_s` is the
    running total of the time that the samples missed.
    """
    period_s = response.period_s
    asked = counter.asked_s / period_s
    answered = counter.answered_s / period_s
    middle = (asked + answered) / 2
    phase, width = _update_phases(counter, response, middle, expected_j, time_in_gaps_s)
    t_s = (np.floor(middle - phase) + phase) * period_s - response.delay_s
    time_sigma_s = period_s * (_LEAST_SIGMA_PERIODS + _SIGMA_PER_WIDTH * width)

    margin = _MARGIN_PERIODS + width / 2
    clear_of_updates = np.floor(asked - phase - margin) == np.floor(answered - phase + margin)
    usable = np.flatnonzero(clear_of_updates | (width >= _UNKNOWN_PHASE_WIDTH))
    chosen = []
    last_s = -np.inf
    for reading, reading_s in zip(usable.tolist(), t_s[usable].tolist(), strict=True):
        if reading_s - last_s >= _LEAST_SPACING_S:
            chosen.append(reading)
            last_s = reading_s
    readings = np.array(chosen, dtype=np.int64)
    return Anchors(t_s[readings], time_sigma_s[readings], readings)


def _update_phases(
    counter: CounterReadings,
    response: Response,
    polled_periods: Floats,
    expected_j: FunctionOfTime,
    time_in_gaps_s: FunctionOfTime,
) -> tuple[Floats, Floats]:
    """Return, for each reading, the phase of the counter's updates and the share of all phases that fit as well."""
    period_s = response.period_s
    sensed_s = counter.answered_s - period_s
    rises_j = np.diff(counter.energy_j)
    comparable = (np.diff(counter.epoch) == 0) & (np.diff(time_in_gaps_s(sensed_s)) < NO_GAP_S)
    power_w = np.diff(expected_j(sensed_s)) / np.maximum(np.diff(sensed_s), 1e-6)
    cost_per_j = np.where(comparable, 1 / (_FULL_COST_PERIODS * np.maximum(power_w * period_s, 1e-9)), 0.0)

    bounds = block_bounds(counter.answered_s, _BLOCK_S)
    costs = np.zeros((len(bounds) - 1, len(PHASES)))
    for first in range(0, len(costs), _BLOCKS_AT_ONCE):
        batch = bounds[first : first + _BLOCKS_AT_ONCE + 1]
        low, high = batch[0], batch[-1]
        updated_s = (np.floor(polled_periods[low:high, None] - PHASES) + PHASES) * period_s - response.delay_s
        costs[first : first + _BLOCKS_AT_ONCE] = _phase_costs(
            expected_j(updated_s), rises_j[low : high - 1], cost_per_j[low : high - 1], batch - low
        )
    phase, width = best_phase(costs, _EQUAL_COST)
    return np.repeat(phase, np.diff(bounds)), np.repeat(width, np.diff(bounds))


def _phase_costs(expected_j: Floats, rises_j: Floats, cost_per_j: Floats, bounds: Ints) -> Floats:
    """Return, for each block of readings and each phase, how badly the counter's rises miss the expected ones.

    `expected_j` has a row for each reading and a column for each phase. `bounds` cuts the readings into blocks.
    """
    firsts = bounds[:-1]
    expected_rises_j = np.diff(expected_j, axis=0, prepend=0.0)
    rises_j = np.append(0.0, rises_j)
    cost_per_j = np.append(0.0, cost_per_j)
    # The rise into a block's first reading belongs to neither block.
    cost_per_j[firsts] = 0.0
    counts = cost_per_j > 0
    counted_j = np.add.reduceat(np.where(counts, rises_j, 0), firsts)
    sampled_j = np.add.reduceat(np.where(counts, expected_rises_j[:, 0], 0), firsts)
    enough_rises = np.add.reduceat(counts, firsts, dtype=np.int64) > _FEWEST_RISES_TO_SCALE
    scale = np.where(enough_rises, counted_j / np.maximum(sampled_j, 1e-9), 1.0)

    # This array is the largest of the estimator's, so it is changed in place.
    costs = expected_rises_j
    costs *= (np.repeat(scale, np.diff(bounds)) * cost_per_j)[:, None]
    costs -= (rises_j * cost_per_j)[:, None]
    np.abs(costs, out=costs)
    np.minimum(costs, 1.0, out=costs)
    return np.add.reduceat(costs, firsts)
