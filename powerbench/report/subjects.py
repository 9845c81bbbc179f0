"""What a run offers to be compared: its cells, the parts of its profile, or its windows, each as a set of trials."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from powerbench.core.cell import Stage
from powerbench.core.clock import NS
from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.run import run_label
from powerbench.report.cell_text import cell_names
from powerbench.results.analysis import analyses_of
from powerbench.results.cells import by_cell
from powerbench.results.records import CellResult, MeasuredResult, RunResult, TrialResult, WindowTotal
from powerbench.results.run_counts import counts_by_unit, without_repeats
from powerbench.stats.ratios import batch_sums, per_unit

WHOLE = "all"
"""The name of a recording from end to end."""
A_RUN = "a run"
"""The name under which the runs of a command are trials of one thing."""
Pace = Literal["gpu", "idle", "host"]
"""What sets a subject's speed, which tells how far its figures move from one run to the next."""
_WIDER_INTERVAL = {
    Flag.ALIASING,
    Flag.SENSOR_GAP,
    Flag.SOURCES_DISAGREE,
    Flag.TIMINGS_ASSUMED,
    Flag.WINDOW_TOO_SHORT,
}
"""These widen a trial's own interval, for an error that all trials may share and their scatter does not show."""


@dataclass(frozen=True, kw_only=True)
class Subject:
    """One thing that a run measured, with its power, time and energy in each trial."""

    name: str
    pace: Pace
    trials: Mapping[str, Sequence[float]]
    """By figure: `power`, `time` or `energy`. A figure that was not measured is left out."""
    energies: Sequence[Energy]
    """What the figures rest on, for their flags and temperatures."""
    counted: Mapping[str, ArrayLike] = field(default_factory=dict)
    """For each unit that the program counted: the work of every trial, or of each."""
    uncounted: Mapping[str | None, ArrayLike] = field(default_factory=lambda: {None: 1.0})
    """The same for what can stand for work where none is counted. None is one op, window or run of its own."""
    borrowed: Mapping[str, ArrayLike] = field(default_factory=dict)
    """The same for units that only other windows of the run counted."""
    shared_error: float = 0.0
    """A standard error that all its trials have in common, as a share of its energy."""
    cell: CellResult | None = None
    aside: bool = False
    """Whether it only says how long a recording was, or what came before or after a command's runs."""
    in_whole: bool = False
    """Whether its energy is also in a whole recording that is compared."""

    @property
    def key(self) -> tuple[str, bool]:
        """What finds it in another run. A program may give a window the name of the whole recording."""
        return self.name, self.in_whole

    def work(self, wanted: str | None) -> Mapping[str, ArrayLike]:
        """Return the counted units to judge it by: `wanted` if it can be, or else its own, or else the run's."""
        every = {**self.borrowed, **self.counted}
        if wanted is not None and wanted in every:
            return {wanted: every[wanted]}
        return self.counted or self.borrowed


def has_comparable_cells(result: RunResult) -> bool:
    """Whether a run is a plan whose cells are its results, and not a means to other figures."""
    analyses = analyses_of(cell.cell for cell in result.cells.values())
    return result.manifest.plan is not None and all(analysis.cells_are_results for analysis in analyses)


def subjects_of(result: RunResult, other: RunResult) -> dict[int, Subject]:
    """Return all that `result` can set against `other`. A plan's cells go by their index in the plan."""
    if has_comparable_cells(result):
        return _cells(result)
    if result.manifest.plan is not None:
        return dict(enumerate(_parts(result)))
    return dict(enumerate(_Recording(result, other).subjects()))


def _cells(result: RunResult) -> dict[int, Subject]:
    trials_of, subjects = by_cell(result.trials), {}
    names = cell_names([cell.cell for cell in result.cells.values()], bool(result.experiments))
    for name, (index, cell) in zip(names, result.cells.items(), strict=True):
        trials = trials_of[index]
        energies = [trial.energy for trial in trials]
        subjects[index] = Subject(
            name=name,
            pace=_pace(result, trials),
            trials=_known(
                power=[energy.power_w for energy in energies],
                time=[trial.time_per_op_s for trial in trials],
                energy=[trial.energy_per_op_j for trial in trials],
            ),
            energies=energies,
            counted=dict(cell.cell.traits.counts),
            shared_error=_flagged_error(energies),
            cell=cell,
        )
    return subjects


def _parts(result: RunResult) -> Iterator[Subject]:
    counts = {unit: count for cell in result.cells.values() for unit, count in cell.cell.traits.counts}
    for part in result.parts:
        if part.trials:
            yield Subject(
                name=part.name,
                pace="host" if _pace(result, part.trials) == "host" else "gpu",
                trials=_known(**part.figures),
                energies=[trial.energy for trial in part.trials],
                counted=counts,
                shared_error=part.error,
            )


def _pace(result: RunResult, trials: Sequence[TrialResult]) -> Pace:
    if result.manifest.devices[0].kind == "cpu" or any(trial.cell.traits.paced_by_host for trial in trials):
        return "host"
    return "gpu" if trials[0].cell.traits.stage is Stage.LOAD else "idle"


class _Recording:
    """The subjects of one recording. Their energies are totals, which no convention for sharing moves."""

    def __init__(self, result: RunResult, other: RunResult) -> None:
        self._result, self._manifest = result, result.manifest
        labels = [run_label(window.window.name) for window in result.windows] if self._manifest.command else []
        self._runs = sum(map(bool, labels))
        # A name that only one of the runs has must not add to that run's work.
        their_counts = counts_by_unit(other)
        self._counts = {
            unit: without_repeats(
                {path: count for path, count in by_path.items() if path in their_counts.get(unit, by_path)}
            )
            for unit, by_path in counts_by_unit(result).items()
        }
        their_paths = {total.path for total in other.window_totals}
        self._window_count = sum(len(total.rows) for total in result.window_totals if total.path in their_paths)

    def subjects(self) -> list[Subject]:
        """Return the whole recording and each stored mark, on each device, and then the program's windows by name."""
        result, measured = self._result, self._result.measured
        windows = [self._windows(measured, total) for total in measured.totals if len(total.rows)] if measured else []
        by_name: dict[tuple[str, str], list[Energy]] = {}
        wholes = [(WHOLE, device, energy) for device, energy in zip(self._manifest.ids, result.totals, strict=True)]
        for name, device, energy in wholes + result.marked():
            is_counted_run = self._runs and run_label(name) == name
            by_name.setdefault((A_RUN if is_counted_run else name, device), []).append(energy)
        marks = [self._marks(name, device, energies, windows) for (name, device), energies in by_name.items()]
        return marks + windows

    def _marks(self, name: str, device: str, energies: Sequence[Energy], windows: Sequence[Subject]) -> Subject:
        subject = Subject(
            name=f"{name} on {device}" if len(self._manifest.ids) > 1 else name,
            pace=self._pace([device]),
            trials=_known(
                power=[energy.power_w for energy in energies],
                time=[energy.duration_s for energy in energies],
                energy=[energy.energy_j for energy in energies],
            ),
            energies=energies,
            shared_error=_flagged_error(energies),
            aside=bool(self._runs) and name != A_RUN,
        )
        if name not in (WHOLE, A_RUN) or not windows:
            return subject
        times = len(energies)
        subject = replace(
            subject,
            counted={unit: count / times for unit, count in self._counts.items()},
            uncounted={None: 1.0, "window": (self._window_count or times) / times},
        )
        return subject if times > 1 else _with_scatter_of(windows, subject)

    def _windows(self, measured: MeasuredResult, total: WindowTotal) -> Subject:
        """Make a subject of the windows of one name. Its trials are batches of them, in their order in time."""
        windows, energy = measured.windows, total.energy
        rows = total.rows[np.argsort(windows.start_ns[total.rows])]
        sizes = batch_sums(np.ones(len(rows)))
        time_s = batch_sums((windows.end_ns[rows] - windows.start_ns[rows]) / NS)
        trials = {"time": time_s.tolist()}
        own_j = batch_sums(measured.energy_j[rows])
        if energy.energy_j and own_j.sum() > 0:
            # Windows of one name may overlap each other, so their own energies only spread the total over the batches.
            energies_j = own_j * energy.energy_j / own_j.sum()
            trials["energy"] = energies_j.tolist()
            trials["power"] = per_unit(energies_j, time_s * energy.duration_s / time_s.sum())
        counted = {}
        for unit in total.costs:
            counting, amounts = windows.counts[unit]
            of_every_row = np.zeros(len(windows.label))
            of_every_row[counting] = amounts
            counted[unit] = batch_sums(of_every_row[rows])
        part_of_run = sizes / len(rows)
        return Subject(
            name=" / ".join(total.path),
            pace=self._pace(total.devices),
            trials=trials,
            energies=[energy],
            counted=counted,
            borrowed={unit: count * part_of_run for unit, count in self._counts.items()},
            uncounted={None: sizes, "run": (self._runs or 1) * part_of_run},
            shared_error=_relative_error(energy),
            in_whole=True,
        )

    def _pace(self, ids: Collection[str]) -> Pace:
        devices = [self._manifest.devices[self._manifest.ids.index(device)] for device in ids]
        return "gpu" if devices and all(device.kind != "cpu" for device in devices) else "host"


def _with_scatter_of(windows: Sequence[Subject], whole: Subject) -> Subject:
    """Give trials to a recording that was made once. It is taken to scatter as its costliest repeated windows do."""
    repeated = [subject for subject in windows if len(subject.trials.get("energy", ())) > 1]
    if not repeated:
        return whole
    most_batches = max(len(subject.trials["energy"]) for subject in repeated)
    repeated = [subject for subject in repeated if len(subject.trials["energy"]) == most_batches]
    costliest = max(repeated, key=lambda subject: sum(subject.trials["energy"]))
    work = next((amounts for amounts in costliest.counted.values() if np.any(amounts)), costliest.uncounted[None])
    trials = {}
    for figure, (value,) in whole.trials.items():
        pattern = costliest.trials[figure] if figure == "power" else per_unit(costliest.trials[figure], work)
        trials[figure] = [value * batch / fmean(pattern) for batch in pattern]
    return replace(whole, trials=trials, shared_error=_relative_error(whole.energies[0]))


def _known(**figures: Sequence[float | None]) -> dict[str, list[float]]:
    """Drop the trials in which a figure is unknown, and the figures that are unknown in all."""
    known = {name: [value for value in values if value] for name, values in figures.items()}
    return {name: values for name, values in known.items() if values}


def _relative_error(energy: Energy) -> float:
    return energy.sigma_j / energy.energy_j if energy.sigma_j and energy.energy_j else 0.0


def _flagged_error(energies: Sequence[Energy]) -> float:
    return fmean(_relative_error(energy) if _WIDER_INTERVAL.intersection(energy.flags) else 0.0 for energy in energies)
