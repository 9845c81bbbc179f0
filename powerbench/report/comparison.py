"""Sets one run against another."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from powerbench.core.cell import Stage
from powerbench.core.clock import NS
from powerbench.core.energy import Energy
from powerbench.core.errors import PowerbenchError
from powerbench.core.flags import Flag, in_order
from powerbench.core.formats import listing
from powerbench.report.cell_text import cell_names
from powerbench.report.facts import PROVENANCE, facts
from powerbench.results.cells import by_cell
from powerbench.results.matching import match_cells
from powerbench.results.records import CellResult, MeasuredResult, RunResult, WindowTotal
from powerbench.stats.changes import Change, Repeats, change_of, error_of, usual_scatter
from powerbench.stats.intervals import known_mean
from powerbench.workloads.protocol import Workload
from powerbench.workloads.table import by_workload

FIGURES = ("power", "time", "energy")
WHOLE = "all"
"""The name of a recording from end to end."""
_A_RUN = "a run"
_BATCHES = 10
_BETWEEN_RUNS = {
    "gpu": {"power": 0.004, "time": 0.002, "energy": 0.004},
    "idle": {"power": 0.015},
    "cpu": {"power": 0.03, "time": 0.05, "energy": 0.05},
}
"""How much one device's figures move from run to run, beyond what their trials show."""
_A_DEGREE = 0.0015
"""The standard error that each °C between the runs adds to power and energy."""
_WARMER_C = 3.0
_ALWAYS = ("UUID", "driver", "power limit", "sensor", "regime", "method")
"""These are listed even if only one run tells them."""


@dataclass(frozen=True)
class Compared:
    """A cell or a window that both runs have. These records' field names are keys of --json."""

    name: str
    workload: str | None
    experiment: str | None
    parameter: float | None
    dtype: str | None
    unit: str | None
    power: Change | None
    time: Change | None
    energy: Change | None
    flags: tuple[Flag, ...]
    aside: bool = False
    """It only says how long a recording was, or what came before a command. The text and the gate leave it out."""


@dataclass(frozen=True)
class Difference:
    """A fact of the hardware or the method in which the runs differ."""

    what: str
    a: str | None
    b: str | None


@dataclass(frozen=True)
class Comparison:
    differences: tuple[Difference, ...]
    margin: float
    comparisons: int
    cells: tuple[Compared, ...]
    only_in_a: tuple[str, ...]
    only_in_b: tuple[str, ...]


@dataclass(frozen=True)
class _Measured:
    """A cell of one run, or the windows of one name."""

    name: str
    cell: CellResult | None
    figures: dict[str, Repeats]
    energies: Sequence[Energy]
    aside: bool = False


def compare(a: RunResult, b: RunResult, margin: float) -> Comparison:
    planned = all(each.manifest.plan is not None and not _with_parts(each) for each in (a, b))
    ours, theirs = (_cells(a), _cells(b)) if planned else (_windows(a), _windows(b))
    if planned:
        pairs = match_cells(a.cells, b.cells)
    else:
        places = {side.name: at for at, side in theirs.items()}
        pairs = [(at, places[side.name]) for at, side in ours.items() if side.name in places]
    matched = [
        (ours[at], theirs[other]) for at, other in pairs if ours[at].figures.keys() & theirs[other].figures.keys()
    ]
    if not matched:
        held = (listing((x.name for x in sides.values()), 3, "; ", 36) or "no figures" for sides in (ours, theirs))
        raise PowerbenchError("the runs measured nothing in common. A has: {}. B has: {}.".format(*held))

    usual = {
        name: usual_scatter([side.figures[name] for pair in matched for side in pair if name in side.figures])
        for name in FIGURES
    }
    errors = [_errors(one, other, usual) for one, other in matched]
    count = sum(error is not None for each in errors for error in each.values())
    cells = []
    for (one, other), found in zip(matched, errors, strict=True):
        changes = {
            name: change_of(one.figures[name], other.figures[name], error, count, margin)
            for name, error in found.items()
        }
        named = [getattr(one.cell, name, None) for name in ("workload", "experiment", "parameter", "dtype", "unit")]
        flags = in_order(flag for side in (one, other) for energy in side.energies for flag in energy.flags)
        cells.append(
            Compared(*list[Any]([one.name, *named, *map(changes.get, FIGURES), flags, one.aside and other.aside]))
        )
    used = {id(side) for pair in matched for side in pair}
    only_a, only_b = (
        tuple(side.name for side in sides.values() if id(side) not in used and not side.aside)
        for sides in (ours, theirs)
    )
    return Comparison(_differences(a, b, matched), margin, count, tuple(cells), only_a, only_b)


def _differences(a: RunResult, b: RunResult, matched: Sequence[tuple[_Measured, _Measured]]) -> tuple[Difference, ...]:
    ours, theirs = facts(a), facts(b)
    names = [name for name in ours | theirs if name not in PROVENANCE and ours.get(name) != theirs.get(name)]
    found = [
        Difference(name, ours.get(name), theirs.get(name))
        for name in names
        if name in ours.keys() & theirs.keys() or name in _ALWAYS
    ]
    temps_c = [
        known_mean([energy.temp_c for side in sides for energy in side.energies])
        for sides in zip(*matched, strict=True)
    ]
    if temps_c[0] is not None and temps_c[1] is not None and abs(temps_c[1] - temps_c[0]) >= _WARMER_C:
        found.append(Difference("temperature", f"{temps_c[0]:.0f} °C", f"{temps_c[1]:.0f} °C"))
    return tuple(found)


def _errors(one: _Measured, other: _Measured, usual: dict[str, float]) -> dict[str, tuple[float, float] | None]:
    """The error of the change in each figure that both have."""
    ours, theirs = (known_mean([energy.temp_c for energy in side.energies]) for side in (one, other))
    heat = 0.0 if ours is None or theirs is None else _A_DEGREE * abs(theirs - ours)
    shared = (name for name in FIGURES if name in one.figures and name in other.figures)
    return {x: error_of(one.figures[x], other.figures[x], usual[x], 0.0 if x == "time" else heat) for x in shared}


def _side(
    name: str, cell: CellResult | None, kind: str, energies: Sequence[Energy], **values: Sequence[float | None]
) -> _Measured:
    first = energies[0]
    sensor = first.sigma_j / first.energy_j if kind == "idle" and first.sigma_j and first.energy_j else None
    known = {name: [value for value in each if value] for name, each in values.items() if name in _BETWEEN_RUNS[kind]}
    figures = {name: Repeats(each, _BETWEEN_RUNS[kind][name], sensor) for name, each in known.items() if each}
    return _Measured(name, cell, figures, energies)


def _cells(result: RunResult) -> dict[int, _Measured]:
    trials_of, on_cpu, sides = by_cell(result.trials), result.manifest.devices[0].kind == "cpu", {}
    names = cell_names([each.cell for each in result.cells.values()], bool(result.experiments))
    for name, (at, cell) in zip(names, result.cells.items(), strict=True):
        trials, traits = trials_of[at], cell.cell.traits
        sides[at] = _side(
            name,
            cell,
            "cpu" if on_cpu or traits.paced_by_host else "gpu" if traits.stage is Stage.LOAD else "idle",
            [each.energy for each in trials],
            power=[each.energy.power_w for each in trials],
            time=[each.time_per_op_s for each in trials],
            energy=[each.energy_per_op_j for each in trials],
        )
    return sides


def _with_parts(result: RunResult) -> list[Workload[Any]]:
    return [each for each in by_workload(x.cell for x in result.cells.values()) if not each.cells_are_results]


def _parts(result: RunResult) -> dict[int, _Measured]:
    sides = []
    for part in (part for workload in _with_parts(result) for part in workload.parts(result) if part.trials):
        by_host = result.manifest.devices[0].kind == "cpu" or any(x.cell.traits.paced_by_host for x in part.trials)
        side = _side(part.name, None, "cpu" if by_host else "gpu", [x.energy for x in part.trials], **part.figures)
        sides.append(_widened(side, part.error))
    return dict(enumerate(sides))


def _windows(result: RunResult) -> dict[int, _Measured]:
    """A recording's windows. Those of one name are trials of one thing, and so are the runs of `exec --runs`."""
    manifest, named = result.manifest, dict[tuple[str, str], list[Energy]]()
    if manifest.plan is not None:
        return _parts(result) if _with_parts(result) else _cells(result)
    totals = [(WHOLE, *each) for each in zip(manifest.ids, result.totals, strict=True)]
    for name, identity, energy in totals + result.marked():
        name = re.sub(r"^run \d+$", _A_RUN, name) if manifest.command else name
        named.setdefault((name, identity), []).append(energy)
    has_runs = manifest.command is not None and any(name == _A_RUN for name, _ in named)
    sides = [
        replace(
            _side(
                f"{name} on {identity}" if len(manifest.ids) > 1 else name,
                None,
                "cpu" if manifest.devices[manifest.ids.index(identity)].kind == "cpu" else "gpu",
                energies,
                power=[each.power_w for each in energies],
                time=[each.duration_s for each in energies],
                energy=[each.energy_j for each in energies],
            ),
            aside=(has_runs and name != _A_RUN) or (name == WHOLE and bool(result.window_totals)),
        )
        for (name, identity), energies in named.items()
    ]
    if (measured := result.measured) is not None:
        sides += [_total(result, measured, each) for each in measured.totals if len(each.rows)]
    return dict(enumerate(sides))


def _total(result: RunResult, measured: MeasuredResult, total: WindowTotal) -> _Measured:
    """A program's windows of one name. Neighbours are alike, so its trials are the means of batches in a row."""
    windows, energy = measured.windows, total.energy
    batches = np.array_split(total.rows[np.argsort(windows.start_ns[total.rows])], min(len(total.rows), _BATCHES))
    time = [float(np.mean(windows.end_ns[rows] - windows.start_ns[rows])) / NS for rows in batches]
    joules = [float(measured.share_j[rows].mean()) for rows in batches]
    values: dict[str, Any] = {"time": time}
    if energy.energy_j and not np.isnan(joules).any():
        values |= {"power": np.divide(joules, time).tolist(), "energy": joules}
    manifest = result.manifest
    on_cpu = any(manifest.devices[manifest.ids.index(identity)].kind == "cpu" for identity in total.devices)
    side = _side(" / ".join(total.path), None, "cpu" if on_cpu or not total.devices else "gpu", [energy], **values)
    # What the sensor cannot place is the same in every batch.
    alike = energy.sigma_j / energy.energy_j if energy.sigma_j and energy.energy_j else 0.0
    return _widened(side, alike)


def _widened(side: _Measured, alike: float) -> _Measured:
    """Adds an error that all its trials share to its power and energy."""
    for name in side.figures.keys() - {"time"}:
        side.figures[name] = replace(
            side.figures[name], between_runs=math.hypot(side.figures[name].between_runs, alike)
        )
    return side
