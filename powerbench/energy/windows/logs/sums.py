"""Adds one GPU's figures over several logs."""

from collections.abc import Sequence

from powerbench.core.energy import NOT_MEASURED
from powerbench.core.flags import Flag, in_order
from powerbench.core.imported import LoggedEnergy
from powerbench.energy.allowances import shared_sigma_of_sum_j, sigma_of_sum_j
from powerbench.energy.windows.totals import joined_methods, weighted_conditions


def sum_over_logs(logs: Sequence[LoggedEnergy]) -> LoggedEnergy:
    """Return the sum of one GPU's figures over the logs that have it. What any of those lacks, the sum lacks too."""
    present = [log for log in logs if log.method != NOT_MEASURED]
    if len(present) < 2:
        return (present or logs)[0]
    # A log of one row has no duration and no energy, and must not take them from the sum.
    summed = [log for log in present if log.samples != 1]
    has_duration = all(log.duration_s for log in summed)
    has_energy = bool(summed) and all(log.energy_j is not None for log in summed)
    has_interval = has_energy and all(log.sigma_j is not None for log in summed)
    with_power = [log for log in present if log.samples]
    samples = sum(log.samples for log in with_power)
    return LoggedEnergy(
        duration_s=sum(log.duration_s for log in summed) if has_duration else 0.0,
        energy_j=sum(log.energy_j or 0.0 for log in summed) if has_energy else None,
        sigma_j=sigma_of_sum_j(summed) if has_interval else None,
        shared_sigma_j=shared_sigma_of_sum_j(summed),
        method=joined_methods(present),
        flags=in_order([Flag.LOGS_JOINED, *(flag for log in present for flag in log.flags)]),
        peak_power_w=max(log.peak_power_w or 0.0 for log in present) or None,
        **weighted_conditions(present, [log.samples or 1 for log in present]),
        samples=samples,
        left_out_s=sum(log.left_out_s or 0.0 for log in present) or None,
        mean_w=sum((log.mean_w or 0.0) * log.samples for log in with_power) / samples if samples else None,
        least_w=min((log.least_w or 0.0 for log in with_power), default=None),
    )
