"""Adds energies: of the consecutive parts of one window, and of one window on several devices."""

from collections.abc import Sequence
from typing import Any, get_args

from powerbench.core.energy import CONDITIONS, NOT_MEASURED, Energy, TimingsBasis
from powerbench.core.flags import in_order
from powerbench.energy.allowances import allow_for_gap, shared_sigma_of_sum_j, sigma_of_sum_j
from powerbench.stats.intervals import known_mean


def in_series(parts: Sequence[Energy]) -> Energy:
    """Return the sum of one device's consecutive windows.

    Parts with no joules take the mean power of the others. If they are most of the time, the sum has no joules either.
    """
    duration_s = sum(part.duration_s for part in parts)
    flags = in_order(flag for part in parts for flag in part.flags)
    seen = [part for part in parts if part.energy_j is not None]
    seen_s = sum(part.duration_s for part in seen)
    if seen_s < duration_s / 2:
        return Energy(duration_s, flags=flags)
    peak_w = max(part.peak_power_w or 0.0 for part in seen)
    summed = list(seen)
    if len(seen) < len(parts):
        unseen_s = duration_s - seen_s
        guessed_j = sum(part.energy_j or 0.0 for part in seen) * unseen_s / seen_s
        guess = allow_for_gap(Energy(unseen_s, guessed_j, sigma_j=0.0), unseen_s, ceiling_w=peak_w)
        summed.append(guess)
        flags = in_order((*flags, *guess.flags))
    return Energy(
        duration_s=duration_s,
        energy_j=sum(part.energy_j or 0.0 for part in summed),
        # The parts share their sensor's errors, so these add in full.
        sigma_j=sum(part.sigma_j or 0.0 for part in summed),
        shared_sigma_j=shared_sigma_of_sum_j(summed),
        method=joined_methods(seen),
        flags=flags,
        peak_power_w=peak_w,
        **weighted_conditions(parts, [part.duration_s for part in parts]),
        **worst_timings_and_tolerance(seen),
    )


def in_parallel(devices: Sequence[Energy]) -> Energy:
    """Return the sum of one window over several devices. It has no peak, and no joules if any device has none."""
    if len(devices) == 1:
        return devices[0]
    flags = in_order(flag for device in devices for flag in device.flags)
    duration_s = max(device.duration_s for device in devices)
    if any(device.energy_j is None for device in devices):
        return Energy(duration_s, flags=flags)
    return Energy(
        duration_s=duration_s,
        energy_j=sum(device.energy_j or 0.0 for device in devices),
        sigma_j=sigma_of_sum_j(devices),
        shared_sigma_j=shared_sigma_of_sum_j(devices),
        method=joined_methods(devices),
        flags=flags,
        idled=_all_idled(devices),
        **mean_conditions(devices),
        **worst_timings_and_tolerance(devices),
    )


def mean_conditions(energies: Sequence[Energy]) -> dict[str, Any]:
    """Return the mean clock, temperature and activities of some windows, by the names of those fields."""
    return {name: known_mean([getattr(energy, name) for energy in energies]) for name in CONDITIONS}


def weighted_conditions(energies: Sequence[Energy], weights: Sequence[float]) -> dict[str, Any]:
    """Return the weighted mean clock, temperature and activities of some windows, and `idled`, by their names."""
    means = {name: _weighted_mean([getattr(energy, name) for energy in energies], weights) for name in CONDITIONS}
    return {**means, "idled": _all_idled(energies)}


def worst_timings_and_tolerance(energies: Sequence[Energy]) -> dict[str, Any]:
    """Return the least certain `timings` of some windows, and their widest `sensor_tolerance` if all have one."""
    tolerances = [energy.sensor_tolerance for energy in energies if energy.sensor_tolerance is not None]
    bases = [energy.timings for energy in energies if energy.timings]
    return {
        "timings": max(bases, key=get_args(TimingsBasis).index, default=None),
        "sensor_tolerance": max(tolerances, default=None) if len(tolerances) == len(energies) else None,
    }


def joined_methods(energies: Sequence[Energy]) -> str:
    """Return the names of the methods behind some energies, each once and separated by commas."""
    names = (name for energy in energies for name in energy.method.split(", "))
    return ", ".join(dict.fromkeys(names)) or NOT_MEASURED


def _all_idled(parts: Sequence[Energy]) -> bool | None:
    """Return True if every part of a sum idled, False if any worked, and otherwise None."""
    if any(part.idled is False for part in parts):
        return False
    return True if all(part.idled for part in parts) else None


def _weighted_mean(values: Sequence[float | None], weights: Sequence[float]) -> float | None:
    """Return the weighted mean of the values that are not None, or None if there are none."""
    known = [(value, weight) for value, weight in zip(values, weights, strict=True) if value is not None]
    if not known:
        return None
    return sum(value * weight for value, weight in known) / sum(weight for _, weight in known)
