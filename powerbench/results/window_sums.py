"""A program's windows, summed by name and nesting."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from powerbench.core.clock import NS
from powerbench.core.counts import UnitCost
from powerbench.core.energy import Z95, Energy
from powerbench.core.flags import Flag
from powerbench.core.formats import half_width
from powerbench.core.trace import Floats, Ints
from powerbench.energy.windows import (
    Accumulator,
    EnergyCurve,
    ManyWindows,
    RunningTotal,
    enclosing_windows,
    in_parallel,
    shares_j,
)
from powerbench.results.damage import sound_energy
from powerbench.results.records import MeasuredResult, WindowTotal
from powerbench.stats.intervals import mean_interval, t95
from powerbench.stats.ratios import batch_sums, per_unit
from powerbench.store.measured import MeasuredWindows
from powerbench.store.stored_run import StoredRun

_Path = tuple[str, ...]
_MOST_STRETCHES, _ALL_STRETCHES = 200, 3000
"""For one name on one device, and for the run. Each takes the estimator about half a millisecond."""


class WindowSums:
    """Asks the accumulators for what it needs. Once they have had all the readings, `result` gives the sums."""

    def __init__(self, stored: StoredRun, accumulators: Sequence[Accumulator]) -> None:
        self._stored, self._accumulators = stored, accumulators
        windows, manifest = stored.measured, stored.manifest
        order = np.argsort(windows.label, kind="stable")
        by_label = np.split(order, np.searchsorted(windows.label[order], np.arange(1, len(windows.labels))))
        named: dict[_Path, list[Ints]] = {}
        placed: dict[int, dict[_Path, list[Ints]]] = {}
        for label, rows in zip(windows.labels, by_label, strict=False):
            named.setdefault(label.path, []).append(rows)
            for device in label.devices if len(rows) else ():
                placed.setdefault(device, {}).setdefault(label.path, []).append(rows)
        self._rows = {path: np.sort(np.concatenate(rows)) for path, rows in named.items()}
        most = min(max(_ALL_STRETCHES // max(sum(map(len, placed.values())), 1), 1), _MOST_STRETCHES)
        self._asked: dict[int, dict[_Path, tuple[Ints, ManyWindows, list[RunningTotal]]]] = {}
        for device, paths in sorted(placed.items()):
            sensor, model, asked = manifest.devices[device].sensor, manifest.models[device], {}
            response = model.best(sensor.sources) if sensor else next(iter(model.responses.values()))
            for path, pieces in paths.items():
                rows = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
                many = ManyWindows(windows.start_ns[rows], windows.end_ns[rows], response, most)
                asked[path] = rows, many, [accumulators[device].open(*each) for each in many.clusters]
            rows = np.concatenate([rows for rows, *_ in asked.values()])
            accumulators[device].curve = EnergyCurve(np.sort(np.append(windows.start_ns[rows], windows.end_ns[rows])))
            self._asked[device] = asked

    def result(self, wholes: Sequence[Energy]) -> MeasuredResult | None:
        windows = self._stored.measured
        if not windows.labels and not windows.notes:
            return None
        unrecorded = np.array([not label.devices for label in windows.labels], bool)[windows.label]
        energy_j = np.where(unrecorded, np.nan, 0.0)
        share_j = energy_j.copy()
        found: dict[_Path, dict[int, tuple[Energy, float]]] = {path: {} for path in self._rows}
        for device in self._asked:
            for path, figures in self._on_device(device, energy_j, share_j):
                found[path][device] = figures
        totals = {
            path: self._total(path, found[path], bool(unrecorded[rows].any()), share_j, wholes)
            for path, rows in self._rows.items()
        }

        def place(path: _Path) -> list[tuple[float, str]]:
            return [(-(totals[path[: at + 1]].share_j or 0.0), name) for at, name in enumerate(path)]

        return MeasuredResult(windows, tuple(totals[path] for path in sorted(totals, key=place)), energy_j, share_j)

    def _on_device(
        self, device: int, energy_j: Floats, share_j: Floats
    ) -> Iterator[tuple[_Path, tuple[Energy, float]]]:
        """Each name's energy, and the part of it that is its share. It adds to each window's own two figures."""
        windows, damage, accumulator = self._stored.measured, self._stored.damage, self._accumulators[device]
        curve, sensor = accumulator.curve, self._stored.manifest.devices[device].sensor
        assert curve is not None
        curve.extend(accumulator.estimator, int(curve.t_ns[-1]))
        counted = windows.are_on(device)
        holder = enclosing_windows(windows.parent, windows.start_ns, windows.end_ns, counted)[counted]
        places = np.cumsum(counted) - 1
        marks_ns = np.column_stack((windows.start_ns[counted], windows.end_ns[counted]))
        marks_j = curve.at(marks_ns)
        own_j = marks_j[:, 1] - marks_j[:, 0]
        shared_j = shares_j(np.where(holder >= 0, places[holder], -1), marks_ns, marks_j)
        for path, (rows, many, running) in self._asked[device].items():
            spans = zip(running, many.clusters, strict=True)
            stretches = [sound_energy(damage, accumulator.energy(total), device, *span) for total, span in spans]
            gains = many.gains(curve, stretches, windows.start_ns[rows])
            own, shared = own_j[places[rows]] * gains, shared_j[places[rows]] * gains
            energy_j[rows] += own
            share_j[rows] += shared
            energy = many.energy(curve, stretches, sensor.power_limit_w if sensor else None)
            if any(damage.touches(device, *span) for span in many.clusters):
                energy = Energy(energy.duration_s, flags=(Flag.DAMAGED,))
            if np.nansum(shared) < (1 - 1e-6) * np.nansum(own):
                yield path, (energy.flagged(Flag.OVERLAPPING), float(np.nansum(shared)) / many.seen_j(curve, stretches))
            else:
                yield path, (energy, 1.0)

    def _total(
        self,
        path: _Path,
        found: dict[int, tuple[Energy, float]],
        unrecorded: bool,
        each_j: Floats,
        wholes: Sequence[Energy],
    ) -> WindowTotal:
        stored, rows = self._stored, self._rows[path]
        windows = stored.measured
        seconds = (windows.end_ns[rows] - windows.start_ns[rows]) / NS
        devices = {stored.manifest.ids[device]: energy for device, (energy, _) in found.items()}
        energy = in_parallel(list(devices.values())) if found and not unrecorded else Energy(float(seconds.sum()))
        energy = energy.flagged(Flag.NOT_RECORDED) if unrecorded else energy
        energy = energy.flagged(Flag.DAMAGED) if windows.damage else energy
        energy = energy.flagged(*_foreign_flags([wholes[device] for device in found]))
        costs = {
            unit: _unit_cost(unit, windows, counting[is_own], amounts[is_own], each_j, energy)
            for unit, (counting, amounts) in windows.counts.items()
            if (is_own := np.isin(counting, rows)).any()
        }
        mean_s = float(seconds.mean()) if len(rows) else None
        total = WindowTotal(path, rows, energy, devices, None, None, None, None, mean_s, costs)
        if not energy.energy_j:
            return total
        share_j = sum((each.energy_j or 0.0) * part for each, part in found.values())
        mean_j, known_j = share_j / len(rows), each_j[rows][~np.isnan(each_j[rows])]
        scatter_j = t95(len(known_j) - 1) * known_j.std(ddof=1) / math.sqrt(len(known_j)) if len(known_j) > 1 else 0.0
        half_j = math.hypot(Z95 * mean_j * (energy.sigma_j or 0.0) / energy.energy_j, scatter_j)
        whole_j = None if stored.damage.lost else in_parallel([wholes[device] for device in found]).energy_j
        return replace(
            total,
            share_j=share_j,
            run_share=whole_j and share_j / whole_j,
            mean_j=mean_j,
            mean_ci_j=(max(mean_j - half_j, 0.0), mean_j + half_j),
        )


def _foreign_flags(wholes: Sequence[Energy]) -> set[Flag]:
    return {Flag.FOREIGN_PROCESS}.intersection(flag for whole in wholes for flag in whole.flags)


def _unit_cost(
    unit: str, windows: MeasuredWindows, rows: Ints, amounts: Floats, shares_j: Floats, total: Energy
) -> UnitCost:
    """Work out a unit's cost in the windows `rows`, which counted `amounts` of it. `total` is their name's energy."""
    count, joules = float(amounts.sum()), shares_j[rows]
    open_s = _open_s(windows.start_ns[rows], windows.end_ns[rows])
    energy_j = float(joules.sum())
    if not count or not total.energy_j or not energy_j > 0:
        return UnitCost.of(unit, count, None, None, open_s)
    order = np.argsort(windows.start_ns[rows])
    batches = per_unit(batch_sums(joules[order]), batch_sums(amounts[order]))
    scatter_j = count * (half_width(mean_interval(batches)) or 0.0)
    half_j = math.hypot(Z95 * energy_j * (total.sigma_j or 0.0) / total.energy_j, scatter_j)
    return UnitCost.of(unit, count, energy_j, (max(energy_j - half_j, 0.0), energy_j + half_j), open_s)


def _open_s(start_ns: Ints, end_ns: Ints) -> float:
    """Return the seconds in which any of these windows was open."""
    order = np.argsort(start_ns)
    start_ns, reach_ns = start_ns[order], np.maximum.accumulate(end_ns[order])
    gaps_ns = (start_ns[1:] - reach_ns[:-1]).clip(0)
    return float(reach_ns[-1] - start_ns[0] - gaps_ns.sum()) / NS
