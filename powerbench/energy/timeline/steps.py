"""Finds where, inside one update period, the power stepped.

GPU power moves in steps, and a source gives one mean a period. A mean that lies between its neighbours is
read as the earlier level followed by the later one, and its value tells when the change came.
"""

import numpy as np

from powerbench.core.trace import Bools, Floats, Ints

LEAST_STEP = 0.06
"""The smallest change that is a step, as a share of the power."""


def place_steps(
    edges_s: Floats, means_w: Floats, gap: Bools, period_s: float, smoothing_s: float
) -> tuple[Floats, Floats, Ints]:
    """New edges, the levels between them, and the period that each level came from.

    Each mean weighs its period's end most, with time constant `smoothing_s`; with 0, it weighs all alike.
    """
    width_s = np.diff(edges_s)
    padded = np.pad(means_w, 2, mode="edge")
    before_w, after_w = padded[1:-3].copy(), padded[3:-1].copy()
    rise_w, next_rise_w = means_w - before_w, after_w - means_w
    mixed_w = np.where(rise_w * next_rise_w > 0, np.minimum(np.abs(rise_w), np.abs(next_rise_w)), 0.0)
    # One step fills one period. Where two in a row are mixed, the less mixed is only creep or noise.
    padded_mixed_w = np.pad(mixed_w, 1)
    stepped = (mixed_w > padded_mixed_w[:-2]) & (mixed_w >= padded_mixed_w[2:])
    stepped &= np.abs(after_w - before_w) > LEAST_STEP * means_w

    for sign in (1, -1):
        first = _straddling_pulses(sign * padded)
        first = first[width_s[first] + width_s[first + 1] < 2.4 * period_s]
        pair = np.array([first, first + 1])
        base_w = np.array([before_w[first], after_w[first + 1]])
        level_w = _pulse_level(means_w[pair], base_w, width_s[pair], smoothing_s)
        after_w[first] = before_w[first + 1] = np.maximum(level_w, 0.0)
        stepped[first - 1] = stepped[first + 2] = False
        stepped[pair] = True

    at = np.flatnonzero(stepped & ~gap & (after_w != before_w))
    weight = (means_w[at] - before_w[at]) / (after_w[at] - before_w[at])
    levels_w = means_w.copy()
    levels_w[at] = before_w[at]
    return (
        np.insert(edges_s, at + 1, edges_s[at + 1] - _last_part_s(weight, width_s[at], smoothing_s)),
        np.insert(levels_w, at + 1, after_w[at]),
        np.insert(np.arange(len(means_w)), at + 1, at),
    )


def _last_part_s(weight: Floats, width_s: Floats, smoothing_s: float) -> Floats:
    """How long the last part of a period is, if it has this share of the weight in the period's mean."""
    weight = np.clip(weight, 1e-6, 1 - 1e-6)
    return -smoothing_s * np.log1p(weight * np.expm1(-width_s / smoothing_s)) if smoothing_s else weight * width_s


def _straddling_pulses(padded: Floats) -> Ints:
    """The first period of each upward pulse that touches just two."""
    earlier, before, first, second, after, later = (padded[i : len(padded) - 5 + i] for i in range(6))
    up, down = first - before, second - after
    size = up + down
    at = np.flatnonzero((np.minimum(up, down) > 0.03 * size) & (size > LEAST_STEP * np.abs(first)))
    level_outside = np.abs(before[at] - after[at]) < 0.25 * size[at]
    flat_outside = np.maximum(before[at] - earlier[at], after[at] - later[at]) < 0.025 * size[at]
    return at[level_outside & flat_outside]


def _pulse_level(means_w: Floats, base_w: Floats, width_s: Floats, smoothing_s: float) -> Floats:
    """The level of a pulse that straddles two periods. Neither shows it, so it is taken to fill half of the two.

    Each argument has a row for the first period and one for the second.
    """
    excess_w = means_w - base_w
    low_w = np.where(np.abs(excess_w[0]) > np.abs(excess_w[1]), means_w[0], means_w[1])
    high_w = low_w + 2 * excess_w.sum(axis=0)
    for _ in range(12):
        level_w = (low_w + high_w) / 2
        share = excess_w / (level_w - base_w)
        on_s = _last_part_s(share[0], width_s[0], smoothing_s)
        on_s += width_s[1] - _last_part_s(1 - share[1], width_s[1], smoothing_s)
        too_long = on_s > width_s.mean(axis=0)
        low_w, high_w = np.where(too_long, level_w, low_w), np.where(too_long, high_w, level_w)
    return np.asarray((low_w + high_w) / 2)
