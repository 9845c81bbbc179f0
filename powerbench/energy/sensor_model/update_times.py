"""Recovers when a source really updated. Sources update on a steady grid of times, and are only seen late."""

import numpy as np

from powerbench.core.trace import Bools, Floats, Ints
from powerbench.energy.arrays import block_bounds, blocks, change_indices, rising_indices

_PHASE_COUNT = 100
PHASES = np.arange(_PHASE_COUNT) / _PHASE_COUNT
"""The candidate positions of a grid, in periods."""
_PHASES_ON_CIRCLE = np.exp(2j * np.pi * PHASES)
LEAST_SPACING_PERIODS = 0.25
"""Two updates that seem closer together than this are one update."""

_STAMPED, _READ, _READ_SIGMA = np.array(
    [
        (-0.1, -0.1, 0.0),
        (0.0, 0.0, 0.0),
        (0.12, 0.11, 0.025),
        (0.13, 0.01, 0.025),
        (0.16, 0.01, 0.025),
        (0.44, 0.14, 0.14),
        (0.46, 0.03, 0.06),
        (0.57, 0.07, 0.06),
        (0.58, 0.44, 0.08),
        (0.9, 0.76, 0.08),
    ]
).T
"""These tell when a sample was stamped, when it was then read, and the error of that, in periods after the grid.

They were measured on H100s' falling edges. A busy driver reads a sample late, and stamps it 0, 3 or 9 ms later still.
`calibrate` tells whether a card does so.
"""
_SAMPLE_BLOCK_S, _POLL_BLOCK_S = 10.0, 20.0
"""A grid is fitted anew for each block of this length, which is too short for it to drift against the host's clock."""
_ON_TIME_BINS = 2
"""Stamps that are on time fall within this many of the `PHASES` on either side of the grid."""
_ON_TIME_PERIODS = 0.0251
"""This is the same reach in periods, out to just past the edge of the last of those bins."""
_LEAST_ON_TIME = 0.2
"""Stamps show a grid if this share of them is on time. Stamps with no grid would put a twentieth there."""
_MOST_MISSES = 0.1
"""Polls show a grid if some phase explains all but this share of their changes."""
_EQUAL_MISSES = 0.01
"""Phases that miss at most this share more than the best one are as good as it."""
_PHASE_MARGIN = 0.02
"""An update this many periods outside the time between two polls may still lie inside it."""


def best_phase(costs: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """Return, for each row of costs of the `PHASES`, the middle of the cheapest phases and their share of all.

    A phase counts as cheapest if it costs at most `tolerance` more than the least.
    """
    cheapest = costs <= costs.min(axis=-1, keepdims=True) + tolerance
    middle = np.angle(np.where(cheapest, _PHASES_ON_CIRCLE, 0).sum(axis=-1)) / (2 * np.pi) % 1
    return middle, cheapest.mean(axis=-1)


def sample_times(stamps_s: Floats, period_s: float) -> tuple[Floats, Floats]:
    """Return when a buffer's samples were really read, and the standard error of each time, given their late stamps.

    Stamps that show no grid of this period are returned as they are.
    """
    if len(stamps_s) == 0:
        return stamps_s, stamps_s
    periods = stamps_s / period_s
    phase, on_grid = _grid_of_stamps(periods, block_bounds(stamps_s, _SAMPLE_BLOCK_S))
    earliest = _STAMPED[0]
    stamped = _fraction(periods - (phase + earliest)) + earliest
    scale_s = np.where(on_grid, period_s, 0.0)
    read_s = stamps_s + (np.interp(stamped, _STAMPED, _READ) - stamped) * scale_s
    return read_s, np.interp(stamped, _STAMPED, _READ_SIGMA) * scale_s


def grid_times(stamps_s: Floats, period_s: float) -> Floats:
    """Return the time on the buffer's grid that each stamp follows. Stamps that show no grid stay as they are."""
    if len(stamps_s) == 0:
        return stamps_s
    periods = stamps_s / period_s
    phase, on_grid = _grid_of_stamps(periods, block_bounds(stamps_s, _SAMPLE_BLOCK_S))
    earliest = _STAMPED[0]
    late_periods = _fraction(periods - (phase + earliest)) + earliest
    return np.asarray(stamps_s - np.where(on_grid, late_periods * period_s, 0.0))


def update_times(asked_s: Floats, answered_s: Floats, values: Floats, period_s: float) -> tuple[Ints, Floats]:
    """Return the indices of the polls that hold a new value, and the time at which the source published each.

    A poll whose value may be from either of two updates is left out.
    """
    changes = change_indices(values)
    earliest_s = np.maximum(asked_s[changes - 1], asked_s[changes] - period_s)
    latest_s = answered_s[changes]
    times_s = (earliest_s + latest_s) / 2
    unambiguous = np.ones(len(changes), bool)
    for block in blocks(latest_s, _POLL_BLOCK_S):
        earliest = earliest_s[block] / period_s
        latest = latest_s[block] / period_s
        explained = np.floor(latest[:, None] - PHASES) >= np.ceil(earliest[:, None] - PHASES)
        misses = len(earliest) - explained.sum(axis=0)
        if misses.min() <= _MOST_MISSES * len(earliest):
            phase, _ = best_phase(misses.astype(float), _EQUAL_MISSES * len(earliest))
            times_s[block] = (np.round((earliest + latest) / 2 - phase) + phase) * period_s
            unambiguous[block] = np.floor(latest - phase + _PHASE_MARGIN) <= np.ceil(earliest - phase - _PHASE_MARGIN)
    changes, times_s = changes[unambiguous], times_s[unambiguous]
    rising = rising_indices(times_s, LEAST_SPACING_PERIODS * period_s)
    return changes[rising], times_s[rising]


def on_demand_times(asked_s: Floats, answered_s: Floats, period_s: float) -> tuple[Ints, Floats]:
    """Return the indices and times of the polls to use from a source that measures whenever it is asked.

    At most two are kept in a period. Between closer polls, a counter's own steps would pass for power.
    """
    t_s = (asked_s + answered_s) / 2
    spaced = np.flatnonzero(np.diff(np.floor(2 * t_s / period_s), prepend=-np.inf))
    kept = spaced[rising_indices(t_s[spaced], LEAST_SPACING_PERIODS * period_s)]
    return kept, t_s[kept]


def _grid_of_stamps(periods: Floats, bounds: Ints) -> tuple[Floats, Bools]:
    """Return, for each stamp, the phase at which most stamps of its block fall, and whether enough of them do.

    `periods` holds the stamps' times in periods, and `bounds` cuts them into blocks.
    """
    firsts, sizes = bounds[:-1], np.diff(bounds)
    bins = np.minimum((_fraction(periods) * _PHASE_COUNT).astype(np.int64), _PHASE_COUNT - 1)
    bins += np.repeat(_PHASE_COUNT * np.arange(len(sizes)), sizes)
    counts = np.bincount(bins, minlength=_PHASE_COUNT * len(sizes)).reshape(-1, _PHASE_COUNT)
    nearby = np.sum([np.roll(counts, shift, axis=1) for shift in range(-_ON_TIME_BINS, _ON_TIME_BINS + 1)], axis=0)
    phase = (nearby.argmax(axis=1) + 0.5) / _PHASE_COUNT

    # The mean of the stamps that are on time places the grid more finely than the bins do.
    offsets = _fraction(periods - np.repeat(phase - 0.5, sizes)) - 0.5
    on_time = np.abs(offsets) <= _ON_TIME_PERIODS
    phase += np.add.reduceat(np.where(on_time, offsets, 0.0), firsts) / np.add.reduceat(on_time, firsts, dtype=np.int64)
    return np.repeat(phase, sizes), np.repeat(nearby.max(axis=1) >= _LEAST_ON_TIME * sizes, sizes)


def _fraction(values: Floats) -> Floats:
    """Return the fractional part of each value, several times faster than `values % 1` does."""
    return np.asarray(values - np.floor(values))
