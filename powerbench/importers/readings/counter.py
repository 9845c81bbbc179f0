"""Cleans a logged energy counter, and finds where it shows that another log starts."""

import numpy as np

from powerbench.core.trace import Bools, Floats

_LEAP_STEPS, _LEAP_S = 100, 60.0
"""A rise worth this many rows and seconds is a leap. A counter that repeats and catches up rises by far less."""
_LEAP_AT_HEADER_RATIO, _LEAP_AT_HEADER_S = 2, 1.0
"""dcgmi repeats its header, so a header starts a new log only where the rise is well beyond all others."""


def without_strays(counter_j: Floats) -> Floats:
    """Return a counter with NaN for each value that is out of order between two that are in order."""
    known = np.flatnonzero(~np.isnan(counter_j))
    before = counter_j[known[:-2]]
    value = counter_j[known[1:-1]]
    after = counter_j[known[2:]]
    cleaned = counter_j.copy()
    cleaned[known[1:-1][(before <= after) & ((value < before) | (value > after))]] = np.nan
    return cleaned


def find_counter_restarts(counter_j: Floats, power_w: Floats | None, after_header: Bools, t_s: Floats | None) -> Bools:
    """Return, for each row but the first, whether the counter falls or leaps there, as it does at another log."""
    known = np.flatnonzero(~np.isnan(counter_j))
    rises_j = np.diff(counter_j[known])
    is_restart = rises_j < 0
    is_rising = rises_j > 0
    if is_rising.any():
        # The rise over the power tells how long a row took.
        known_w = np.ones(len(known)) if power_w is None else np.nan_to_num(power_w[known], nan=np.inf).clip(1.0)
        took_s = rises_j / np.maximum(known_w[1:], known_w[:-1]) / np.diff(known)
        if t_s is None:
            spans_header = np.diff(np.append(0, np.cumsum(after_header))[known]) > 0
            usual_s = float(np.quantile(took_s[is_rising], 0.5, method="lower"))
            longest_s = float(took_s[is_rising & ~spans_header].max(initial=0.0)) or 5 * usual_s
            is_restart |= spans_header & (took_s > max(_LEAP_AT_HEADER_RATIO * longest_s, _LEAP_AT_HEADER_S))
            is_restart |= took_s > max(_LEAP_STEPS * usual_s, _LEAP_S)
        elif power_w is not None:
            is_restart |= took_s > _LEAP_STEPS * np.diff(t_s[known]) + _LEAP_S
    restarts = np.zeros(len(after_header), bool)
    restarts[known[1:][is_restart] - 1] = True
    return restarts
