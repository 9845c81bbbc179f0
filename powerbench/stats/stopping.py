"""The rule for how many trials a wanted precision takes, and the interval that goes with it.

It is Stein's two-stage rule: a pilot alone fixes the number. Stopping once the interval looks tight would make the
interval too narrow. Its values are logarithms, so `precision` is a share of the measured value.
"""

import math
from collections.abc import Sequence
from statistics import stdev

from powerbench.stats.intervals import t95

LEAST_TRIALS = 3
"""So many are run however little time there is, since fewer give no useful interval."""
PILOT_TRIALS = 10
"""With ten, Student's t is 2.26, which is within a sixth of its least."""
_SPARE = 1.25
"""Without spare trials, half of all runs would end just short of their precision."""
_LEAST_ERROR = 1e-6
"""Trials that agree exactly, as simulated times do, still get an interval."""
_MOST_NEEDED = 1e9
"""This keeps the number of trials finite, however fine the precision."""


def trials_needed(log_values: Sequence[float], precision: float) -> int:
    """Return the number of trials in all that give a 95% interval of ± `precision`, by the pilot's scatter."""
    pilot = log_values[:PILOT_TRIALS]
    if len(pilot) < 2:
        return LEAST_TRIALS
    return math.ceil(min(_SPARE * (t95(len(pilot) - 1) * stdev(pilot) / precision) ** 2, _MOST_NEEDED))


def log_half_width(log_values: Sequence[float]) -> float:
    """Return half the 95% interval of the mean. It is Stein's, or wider if later trials scatter more than the pilot."""
    pilot = log_values[:PILOT_TRIALS]
    error = max(stdev(pilot), stdev(log_values)) / math.sqrt(len(log_values))
    return t95(len(pilot) - 1) * max(error, _LEAST_ERROR)


def falls_short(log_values: Sequence[float], precision: float) -> bool:
    """Whether time ran out before the trials that were needed, and left an interval wider than `precision`."""
    if len(log_values) < 2:
        return True
    return log_half_width(log_values) > precision and len(log_values) < trials_needed(log_values, precision)
