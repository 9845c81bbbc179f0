"""Removes or flags the energies that rest on damaged parts of a run's files."""

from dataclasses import replace
from typing import TypeVar

from powerbench.core.clock import NS
from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.run import WHOLE_RECORDING, Window
from powerbench.results.records import RunResult, TrialResult
from powerbench.store.damage import FOREVER_NS, Damage
from powerbench.store.stored_run import KILLED_MARGIN_NS, StoredRun

_MOST_UNDAMAGED_WINDOWS = 20
_Energy = TypeVar("_Energy", bound=Energy)


def undamaged_windows(stored: StoredRun) -> list[Window]:
    """Return a window for each of the longest spans of a recording that a damaged device's readings still cover."""
    imported = stored.manifest.imported
    damage = stored.damage
    if imported is not None:
        # A log with no times has no seconds to name a window by.
        recorded = [(part.start_ns, part.end_ns) for part in imported.parts if part.timing != "rows"]
        start_ns = imported.parts[0].start_ns
    else:
        recorded = [(window.start_ns, window.end_ns) for window in stored.windows if window.name == WHOLE_RECORDING]
        start_ns = stored.manifest.stretches[0].start_ns
        if not recorded:
            last_reading_ns = max((chunk[0].end_ns or 0 for chunk in stored.chunks()), default=0)
            recorded = [(start_ns, last_reading_ns - KILLED_MARGIN_NS)]
    undamaged: set[tuple[int, int]] = set()
    for device in {span.device for span in damage.lost}:
        for recorded_span in recorded:
            if damage.touches(device, *recorded_span):
                undamaged.update(damage.spared(device, *recorded_span))
    longest = sorted(undamaged, key=lambda span: (span[0] - span[1], span))[:_MOST_UNDAMAGED_WINDOWS]
    return [
        Window(f"undamaged, {(first_ns - start_ns) / NS:,.1f} to {(last_ns - start_ns) / NS:,.1f} s", first_ns, last_ns)
        for first_ns, last_ns in sorted(longest)
    ]


def trials_after_damage(damage: Damage, trials: list[TrialResult]) -> list[TrialResult]:
    """Return the trials, with the energy removed from any whose readings are lost."""
    if not damage.notes:
        return trials
    for device in {0, *(span.device for span in damage.lost)}:
        trials = [
            replace(
                result,
                energy=energy_after_damage(damage, result.energy, device, result.trial.start_ns, result.trial.end_ns),
            )
            for result in trials
        ]
    return trials


def recording_after_damage(damage: Damage, result: RunResult) -> RunResult:
    """Return a recording's results, with the energy removed from any total or window whose readings are lost."""
    if not damage.notes:
        return result

    def on_each_device(energies: tuple[Energy, ...], start_ns: int, end_ns: int) -> tuple[Energy, ...]:
        """Apply the damage to each device's energy over one span."""
        return tuple(
            energy_after_damage(damage, energy, device, start_ns, end_ns) for device, energy in enumerate(energies)
        )

    windows = [
        replace(marked, energies=on_each_device(marked.energies, marked.window.start_ns, marked.window.end_ns))
        for marked in result.windows
    ]
    totals = on_each_device(result.totals, -FOREVER_NS, FOREVER_NS)
    if damage.lost and (result.manifest.imported or not result.complete):
        # Only the readings tell how long these were.
        damaged_devices = {span.device for span in damage.lost}
        totals = tuple(
            replace(total, duration_s=0.0) if device in damaged_devices else total
            for device, total in enumerate(totals)
        )
        result = replace(result, wall_s=None)
    return replace(result, totals=totals, windows=tuple(windows))


def energy_after_damage(damage: Damage, energy: _Energy, device: int, start_ns: int, end_ns: int) -> _Energy:
    """Return a span's energy with no joules if its readings are lost, or only flagged if the manifest is damaged."""
    if damage.touches(device, start_ns, end_ns):
        return type(energy)(energy.duration_s, flags=(Flag.DAMAGED,))
    return energy.flagged(Flag.DAMAGED) if damage.in_manifest else energy
