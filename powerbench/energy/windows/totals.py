"""Adds energies: of the parts of one window, and of one window on several devices."""

from collections.abc import Sequence
from typing import Any, get_args

from powerbench.core.energy import CONDITIONS, NOT_MEASURED, Energy, TimingsBasis
from powerbench.core.flags import in_order
from powerbench.energy.allowances import allow_for_gap, shared_sigma_of_sum_j, sigma_of_sum_j
from powerbench.stats.intervals import known_mean


def in_series(parts: Sequence[Energy]) -> Energy:
    """The sum of consecutive parts. Unseen parts take the others' mean power, unless they are most of the time."""
    duration_s = sum(part.duration_s for part in parts)
    flags = in_order(flag for part in parts for flag in part.flags)
    seen = [part for part in parts if part.energy_j is not None]
    seen_s = sum(part.duration_s for part in seen)
    if seen_s < duration_s / 2:
        return Energy(duration_s, flags=flags)
    seen_j = sum(part.energy_j or 0.0 for part in seen)
    peak_w = max(part.peak_power_w or 0.0 for part in seen)
    summed = list(seen)
    if len(seen) < len(parts):
        unseen_s = duration_s - seen_s
        guess = Energy(unseen_s, seen_j * unseen_s / seen_s, sigma_j=0.0)
        summed.append(allow_for_gap(guess, unseen_s, peak_w))
    means: dict[str, Any] = {
        name: _weighted([(getattr(part, name), part.duration_s) for part in parts]) for name in CONDITIONS
    }
    return Energy(
        duration_s,
        sum(part.energy_j or 0.0 for part in summed),
        # Parts share their sensor's errors, so these add in full.
        sum(part.sigma_j or 0.0 for part in summed),
        _methods(seen),
        in_order((*flags, *summed[-1].flags)),
        peak_w,
        shared_sigma_j=shared_sigma_of_sum_j(summed),
        **means,
        **least_sure(seen),
    )


def in_parallel(devices: Sequence[Energy]) -> Energy:
    """The sum of one window over several devices. If one has no figure, neither has the sum. Peaks do not add."""
    if len(devices) == 1:
        return devices[0]
    flags = in_order(flag for device in devices for flag in device.flags)
    duration_s = max(device.duration_s for device in devices)
    if any(device.energy_j is None for device in devices):
        return Energy(duration_s, flags=flags)
    return Energy(
        duration_s,
        sum(device.energy_j or 0.0 for device in devices),
        sigma_of_sum_j(devices),
        _methods(devices),
        flags,
        shared_sigma_j=shared_sigma_of_sum_j(devices),
        **mean_conditions(devices),
        **least_sure(devices),
    )


def mean_conditions(energies: Sequence[Energy]) -> dict[str, Any]:
    return {name: known_mean([getattr(each, name) for each in energies]) for name in CONDITIONS}


def least_sure(parts: Sequence[Energy]) -> dict[str, Any]:
    """The worst of the parts' timings, and the widest of their sensors' tolerances if all are known."""
    tolerances = [part.sensor_tolerance for part in parts if part.sensor_tolerance is not None]
    bases = [part.timings for part in parts if part.timings]
    return {
        "timings": max(bases, key=get_args(TimingsBasis).index, default=None),
        "sensor_tolerance": max(tolerances, default=None) if len(tolerances) == len(parts) else None,
    }


def _methods(parts: Sequence[Energy]) -> str:
    return ", ".join(dict.fromkeys(name for part in parts for name in part.method.split(", "))) or NOT_MEASURED


def _weighted(values: list[tuple[float | None, float]]) -> float | None:
    known = [(value, seconds) for value, seconds in values if value is not None]
    return sum(value * seconds for value, seconds in known) / sum(s for _, s in known) if known else None
