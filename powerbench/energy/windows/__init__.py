"""Stage 4: works with the estimator's windows. It sums and shares them, judges them, and finds them in logs."""

from powerbench.energy.conditions import most_processes, recent
from powerbench.energy.windows.accumulator import Accumulator, EnergyCurve, RunningTotal
from powerbench.energy.windows.log_energy import long_gaps
from powerbench.energy.windows.log_estimator import LogEstimator
from powerbench.energy.windows.many_windows import ManyWindows
from powerbench.energy.windows.oscillation import swing_period_s
from powerbench.energy.windows.settling import SETTLED_WITHIN, is_far_below_cap, is_settled
from powerbench.energy.windows.shares import holders, shares_j
from powerbench.energy.windows.totals import in_parallel, in_series, least_sure, mean_conditions

__all__ = [
    "SETTLED_WITHIN",
    "Accumulator",
    "EnergyCurve",
    "LogEstimator",
    "ManyWindows",
    "RunningTotal",
    "holders",
    "in_parallel",
    "in_series",
    "is_far_below_cap",
    "is_settled",
    "least_sure",
    "long_gaps",
    "mean_conditions",
    "most_processes",
    "recent",
    "shares_j",
    "swing_period_s",
]
