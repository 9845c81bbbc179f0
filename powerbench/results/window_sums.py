"""Sums the energy of a program's windows by their name and nesting."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.counts import UnitCost
from powerbench.core.energy import Z95, Energy
from powerbench.core.flags import Flag
from powerbench.core.trace import Floats, Ints
from powerbench.core.window_table import SERVING, MeasuredWindows
from powerbench.energy.windows import (
    OVERLAPS_BELOW,
    Accumulator,
    DeviceWindows,
    LogEstimator,
    ManyWindows,
    RunningTotal,
    empty_curve,
    in_parallel,
)
from powerbench.results.damage import energy_after_damage
from powerbench.results.records import MeasuredResult, WindowPath, WindowTotal
from powerbench.stats.intervals import t95
from powerbench.store.stored_run import StoredRun

_MOST_CLUSTERS_PER_NAME = 200
_MOST_CLUSTERS_PER_RUN = 3000
"""These limit the clusters of windows that are measured, since each takes the estimator about half a millisecond."""


class _NamedWindows(NamedTuple):
    """The windows of one name on one device, with a running total of energy for each cluster of them."""

    rows: Ints
    merged: ManyWindows
    running_totals: list[RunningTotal]


class _DeviceTotal(NamedTuple):
    """The energy of the windows of one name on one device."""

    energy: Energy
    share: float
    """The fraction of that energy which they keep, once overlapping windows of other names have theirs."""


class WindowSums:
    """Sums a program's windows by name and nesting, while a recording's readings are read in chunks.

    `sources` has each device's readings. Make it before any accumulator among them gets its readings, and call `result`
    once they have had all of them.
    """

    def __init__(
        self, stored: StoredRun, windows: MeasuredWindows, sources: Sequence[Accumulator] | Sequence[LogEstimator]
    ) -> None:
        self._stored = stored
        self._windows = windows
        self._sources = sources
        self.on_devices: dict[int, DeviceWindows] = {}
        """How each device's energy is divided among its windows, once `result` has been called."""
        order = np.argsort(windows.label, kind="stable")
        rows_by_label = np.split(order, np.searchsorted(windows.label[order], np.arange(1, len(windows.labels))))
        by_path: dict[WindowPath, list[Ints]] = {}
        by_device: dict[int, dict[WindowPath, list[Ints]]] = {}
        for label, rows in zip(windows.labels, rows_by_label, strict=False):
            by_path.setdefault(label.path, []).append(rows)
            if len(rows):
                for device in label.devices:
                    by_device.setdefault(device, {}).setdefault(label.path, []).append(rows)
        self._rows = {path: np.sort(np.concatenate(pieces)) for path, pieces in by_path.items()}
        most_clusters = _clusters_each(sum(map(len, by_device.values())))
        self._windows_by_device = {
            device: {
                path: self._open_totals(device, np.concatenate(rows), most_clusters) for path, rows in paths.items()
            }
            for device, paths in sorted(by_device.items())
        }
        self._partly_counted = self._open_partly_counted(sorted(by_device))
        """For each name and unit that only some of its windows count: those windows, on each of their devices."""
        for device in by_device:
            sources[device].curve = empty_curve(windows.only(windows.are_on(device)))

    def result(self, recording_totals: Sequence[Energy]) -> MeasuredResult | None:
        """Return the windows' energies and their totals by name, or None if the program measured no windows.

        `recording_totals` has each device's energy over the whole recording.
        """
        windows = self._windows
        if not windows.labels and not windows.notes:
            return None
        is_unrecorded = np.array([not label.devices for label in windows.labels], bool)[windows.label]
        energy_j = np.where(is_unrecorded, np.nan, 0.0)
        share_j = energy_j.copy()
        device_totals: dict[WindowPath, dict[int, _DeviceTotal]] = {path: {} for path in self._rows}
        for device in self._windows_by_device:
            for path, device_total in self._sum_on_device(device, energy_j, share_j):
                device_totals[path][device] = device_total
        totals = {
            path: self._total(path, device_totals[path], bool(is_unrecorded[rows].any()), share_j, recording_totals)
            for path, rows in self._rows.items()
        }

        def costliest_first(path: WindowPath) -> list[tuple[float, str]]:
            """Return a sort key that puts a name after the one around it, and the costlier of two siblings first."""
            return [(-(totals[path[: depth + 1]].share_j or 0.0), name) for depth, name in enumerate(path)]

        ordered = tuple(totals[path] for path in sorted(totals, key=costliest_first))
        return MeasuredResult(windows, ordered, energy_j, share_j)

    def _open_totals(self, device: int, rows: Ints, most_clusters: int) -> _NamedWindows:
        """Have a device's source keep a running total for each cluster of some windows."""
        windows = self._windows
        source = self._sources[device]
        merged = ManyWindows(
            windows.start_ns[rows], windows.end_ns[rows], source.response, most_clusters, self._stored.restarts_ns
        )
        return _NamedWindows(rows, merged, [source.open(*cluster) for cluster in merged.clusters])

    def _open_partly_counted(self, devices: Sequence[int]) -> dict[tuple[WindowPath, str], dict[int, _NamedWindows]]:
        """Have the windows that count a unit measured apart, wherever others of their name do not count it.

        Their edges add errors that the name's total does not have.
        """
        windows = self._windows
        counting = {}
        for unit, (counting_rows, _) in windows.counts.items():
            has_count = np.zeros(len(windows.label), bool)
            has_count[counting_rows] = True
            for path, rows in self._rows.items():
                if 0 < np.count_nonzero(has_count[rows]) < len(rows):
                    counting[path, unit] = rows[has_count[rows]]
        most_clusters = _clusters_each(len(counting) * len(devices))
        opened: dict[tuple[WindowPath, str], dict[int, _NamedWindows]] = {key: {} for key in counting}
        for device in devices if counting else ():
            is_on_device = windows.are_on(device)
            for key, rows in counting.items():
                if is_on_device[rows].any():
                    opened[key][device] = self._open_totals(device, rows[is_on_device[rows]], most_clusters)
        return opened

    def _energy_of_counting(self, path: WindowPath, unit: str) -> Energy:
        """Return the energy of those windows of a name that count a unit, on all their devices."""
        energies = []
        for device, named in self._partly_counted[path, unit].items():
            on_device = self.on_devices[device]
            cluster_energies = self._cluster_energies(device, named)
            limit_w = self._stored.manifest.devices[device].power_limit_w
            estimate = named.merged.energy(on_device.curve, cluster_energies, limit_w)
            energies.append(on_device.summed(estimate, *named.merged.spans_ns, cluster_energies))
        return in_parallel(energies)

    def _cluster_energies(self, device: int, named: _NamedWindows) -> list[Energy]:
        """Return the estimator's energy for each cluster of some windows on a device."""
        return [
            energy_after_damage(self._stored.damage, self._sources[device].energy(total), device, *cluster)
            for total, cluster in zip(named.running_totals, named.merged.clusters, strict=True)
        ]

    def _sum_on_device(
        self, device: int, energy_j: Floats, share_j: Floats
    ) -> Iterator[tuple[WindowPath, _DeviceTotal]]:
        """Yield each name's total on one device, and add each window's joules there to `energy_j` and `share_j`."""
        windows = self._windows
        damage = self._stored.damage
        sensor = self._stored.manifest.devices[device].sensor
        limit_w = sensor.power_limit_w if sensor else None
        source = self._sources[device]
        is_on_device = windows.are_on(device)
        on_device = self.on_devices[device] = DeviceWindows(
            windows.only(is_on_device), source.finished_curve(), limit_w
        )
        curve = on_device.curve
        index_on_device = np.cumsum(is_on_device) - 1

        for path, named in self._windows_by_device[device].items():
            rows, merged, _ = named
            cluster_energies = self._cluster_energies(device, named)
            estimate = merged.energy(curve, cluster_energies, limit_w)
            energy = on_device.summed(estimate, *merged.spans_ns, cluster_energies)
            added_energy_j = on_device.energy_j[index_on_device[rows]]
            if energy is estimate:
                added_energy_j = added_energy_j * merged.gains(curve, cluster_energies, windows.start_ns[rows])
            added_share_j = added_energy_j * on_device.fraction[index_on_device[rows]]
            energy_j[rows] += added_energy_j
            share_j[rows] += added_share_j

            share = 1.0
            if np.nansum(added_share_j) < OVERLAPS_BELOW * np.nansum(added_energy_j):
                seen_j = merged.seen_j(curve, cluster_energies) if energy is estimate else energy.energy_j
                share = float(np.nansum(added_share_j)) / (seen_j or math.inf)
                energy = energy.flagged(Flag.OVERLAPPING)
            if any(damage.touches(device, *cluster) for cluster in merged.clusters):
                energy = Energy(energy.duration_s, flags=(Flag.DAMAGED,))
            yield path, _DeviceTotal(energy, share)

    def _total(
        self,
        path: WindowPath,
        device_totals: dict[int, _DeviceTotal],
        any_unrecorded: bool,
        window_shares_j: Floats,
        recording_totals: Sequence[Energy],
    ) -> WindowTotal:
        """Return the total of one name's windows over all their devices, with its mean and its costs per unit."""
        windows = self._windows
        rows = self._rows[path]
        durations_s = (windows.end_ns[rows] - windows.start_ns[rows]) / NS
        devices = {self._stored.manifest.ids[device]: total.energy for device, total in device_totals.items()}
        recordings = [recording_totals[device] for device in device_totals]
        if device_totals and not any_unrecorded:
            energy = in_parallel(list(devices.values()))
        else:
            energy = Energy(float(durations_s.sum()))
        if any_unrecorded:
            energy = energy.flagged(Flag.NOT_RECORDED)
        if windows.damage:
            energy = energy.flagged(Flag.DAMAGED)
        energy = energy.flagged(*_foreign_process_flag(recordings))
        energy = energy.flagged(
            *(flag for label in np.unique(windows.label[rows]) for flag in windows.labels[label].flags)
        )

        costs = {}
        for unit, (counting_rows, amounts) in windows.counts.items():
            has_path = np.isin(counting_rows, rows)
            if has_path.any():
                is_measured_apart = energy.energy_j and (path, unit) in self._partly_counted
                counted = self._energy_of_counting(path, unit) if is_measured_apart else energy
                costs[unit] = _unit_cost(
                    unit, windows, counting_rows[has_path], amounts[has_path], window_shares_j, counted
                )
                if path == (SERVING,):
                    costs[unit] = costs[unit].with_count_error(windows.server_count_error)
        total = WindowTotal(
            path=path,
            rows=rows,
            energy=energy,
            devices=devices,
            share_j=None,
            run_share=None,
            mean_j=None,
            mean_ci_j=None,
            mean_s=float(durations_s.mean()) if len(rows) else None,
            costs=costs,
        )
        if not energy.energy_j:
            return total

        share_j = sum((on_device.energy.energy_j or 0.0) * on_device.share for on_device in device_totals.values())
        mean_j = share_j / len(rows)
        sensor_half_width_j = Z95 * mean_j * (energy.sigma_j or 0.0) / energy.energy_j
        half_width_j = math.hypot(sensor_half_width_j, _mean_half_width_j(window_shares_j[rows]))
        recording_j = None if self._stored.damage.lost else in_parallel(recordings).energy_j
        return replace(
            total,
            share_j=share_j,
            run_share=recording_j and share_j / recording_j,
            mean_j=mean_j,
            mean_ci_j=(max(mean_j - half_width_j, 0.0), mean_j + half_width_j),
        )


def _clusters_each(sum_count: int) -> int:
    """Return how many clusters each of so many sums of windows may be measured in."""
    return min(max(_MOST_CLUSTERS_PER_RUN // max(sum_count, 1), 1), _MOST_CLUSTERS_PER_NAME)


def _foreign_process_flag(energies: Sequence[Energy]) -> set[Flag]:
    """Return a set with the flag for a foreign process if any of these energies has it, and otherwise an empty set."""
    return {Flag.FOREIGN_PROCESS}.intersection(flag for energy in energies for flag in energy.flags)


def _mean_half_width_j(energies_j: Floats) -> float:
    """Return half the 95% interval of the mean of some energies, leaving out NaNs. It is 0 for fewer than two."""
    known_j = energies_j[~np.isnan(energies_j)]
    if len(known_j) < 2:
        return 0.0
    return float(t95(len(known_j) - 1) * known_j.std(ddof=1) / math.sqrt(len(known_j)))


def _unit_cost(
    unit: str, windows: MeasuredWindows, rows: Ints, amounts: Floats, window_shares_j: Floats, energy: Energy
) -> UnitCost:
    """Return a unit's cost in the windows `rows`, which counted `amounts` of it, and together used `energy`.

    As for a live window, the interval is that of the measured joules. A cost that varies between windows is no error.
    """
    count = float(amounts.sum())
    share_j = float(window_shares_j[rows].sum())
    open_s = _open_s(windows.start_ns[rows], windows.end_ns[rows])
    if not energy.energy_j or not share_j > 0:
        return UnitCost.of(unit, count, None, None, open_s)
    part = share_j / energy.energy_j
    interval_j = energy.energy_ci_j and (part * energy.energy_ci_j[0], part * energy.energy_ci_j[1])
    return UnitCost.of(unit, count, share_j, interval_j, open_s)


def _open_s(start_ns: Ints, end_ns: Ints) -> float:
    """Return the seconds in which any of these windows was open."""
    order = np.argsort(start_ns)
    start_ns = start_ns[order]
    latest_end_ns = np.maximum.accumulate(end_ns[order])
    gaps_ns = (start_ns[1:] - latest_end_ns[:-1]).clip(0)
    return float(latest_end_ns[-1] - start_ns[0] - gaps_ns.sum()) / NS
