"""Stage 4: works with the estimator's windows. It sums and shares them, judges them, and finds them in logs."""

from powerbench.energy.conditions import most_processes, recent_values
from powerbench.energy.timeline.fast_readings import FastReadings, MeanPowers
from powerbench.energy.windows.accumulator import Accumulator, EnergyCurve, RunningTotal
from powerbench.energy.windows.device_windows import OVERLAPS_BELOW, DeviceWindows, empty_curve
from powerbench.energy.windows.logs.log_estimator import LogEstimator
from powerbench.energy.windows.logs.rows import long_gaps
from powerbench.energy.windows.many_windows import ManyWindows
from powerbench.energy.windows.oscillation import oscillation_period_s
from powerbench.energy.windows.phases.fit import PhasePowers
from powerbench.energy.windows.phases.resolved import UNFITTED_S
from powerbench.energy.windows.settling import SETTLED_WITHIN, is_far_below_cap, is_settled
from powerbench.energy.windows.shares import shares_j
from powerbench.energy.windows.totals import in_parallel, in_series, mean_conditions, worst_timings_and_tolerance

__all__ = [
    "OVERLAPS_BELOW",
    "SETTLED_WITHIN",
    "UNFITTED_S",
    "Accumulator",
    "DeviceWindows",
    "EnergyCurve",
    "FastReadings",
    "LogEstimator",
    "ManyWindows",
    "MeanPowers",
    "PhasePowers",
    "RunningTotal",
    "empty_curve",
    "in_parallel",
    "in_series",
    "is_far_below_cap",
    "is_settled",
    "long_gaps",
    "mean_conditions",
    "most_processes",
    "oscillation_period_s",
    "recent_values",
    "shares_j",
    "worst_timings_and_tolerance",
]
