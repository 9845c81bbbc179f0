"""Finds what a run offers to be compared: its cells, its profile's parts or its windows, each as a set of trials."""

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
"""What sets a subject's speed, which tells how far its values move from one run to the next."""
_SHARED_ERROR_FLAGS = {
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
    """By metric: `power`, `time` or `energy`. A metric that was not measured is left out."""
    energies: Sequence[Energy]
    """What the values rest on, for their flags and temperatures."""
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
        """The key that matches it in another run. Its name is not enough: a window may be named as the whole is."""
        return self.name, self.in_whole

    def work(self, wanted_unit: str | None) -> Mapping[str, ArrayLike]:
        """Return the amounts of work to judge it by: in `wanted_unit` if it can be, or else its own, or the run's."""
        available = {**self.borrowed, **self.counted}
        if wanted_unit is not None and wanted_unit in available:
            return {wanted_unit: available[wanted_unit]}
        return self.counted or self.borrowed


def has_comparable_cells(result: RunResult) -> bool:
    """Whether a run is a plan whose cells are its results, and not, as in a profile, a means to other values."""
    analyses = analyses_of(cell.cell for cell in result.cells.values())
    return result.manifest.plan is not None and all(analysis.cells_are_results for analysis in analyses)


def subjects_of(result: RunResult, other: RunResult) -> dict[int, Subject]:
    """Return the cells, parts or windows of `result` to compare with `other`. Cells go by their index in the plan."""
    if has_comparable_cells(result):
        return _cell_subjects(result)
    if result.manifest.plan is not None:
        return dict(enumerate(_part_subjects(result)))
    return dict(enumerate(_RecordingSubjects(result, other).subjects()))


def _cell_subjects(result: RunResult) -> dict[int, Subject]:
    """Make a subject to compare from each cell of a planned run, by the cell's index in the plan."""
    trials_by_cell = by_cell(result.trials)
    subjects = {}
    names = cell_names([cell.cell_as_run for cell in result.cells.values()], bool(result.experiments))
    for name, (index, cell) in zip(names, result.cells.items(), strict=True):
        trials = trials_by_cell[index]
        energies = [trial.energy for trial in trials]
        subjects[index] = Subject(
            name=name,
            pace=_pace_of_trials(result, trials),
            trials=_known_values(
                power=[energy.power_w for energy in energies],
                time=[trial.time_per_op_s for trial in trials],
                energy=[trial.energy_per_op_j for trial in trials],
            ),
            energies=energies,
            counted=dict(cell.cell.traits.counts),
            shared_error=_shared_error_of_flagged(energies),
            cell=cell,
        )
    return subjects


def _part_subjects(result: RunResult) -> Iterator[Subject]:
    """Yield a subject to compare for each result that is made from several cells, such as a profile's operator."""
    counts = {unit: count for cell in result.cells.values() for unit, count in cell.cell.traits.counts}
    for part in result.parts:
        if part.trials:
            yield Subject(
                name=part.name,
                pace="host" if _pace_of_trials(result, part.trials) == "host" else "gpu",
                trials=_known_values(**part.figures),
                energies=[trial.energy for trial in part.trials],
                counted=counts,
                shared_error=part.error,
            )


def _pace_of_trials(result: RunResult, trials: Sequence[TrialResult]) -> Pace:
    """Tell what sets the speed of some trials: the host, the GPU, or nothing because the GPU is idle."""
    if result.manifest.devices[0].kind == "cpu" or any(trial.cell.traits.paced_by_host for trial in trials):
        return "host"
    return "gpu" if trials[0].cell.traits.stage is Stage.LOAD else "idle"


class _RecordingSubjects:
    """Makes the subjects to compare from a recording. Their energies are totals, and never shares of an overlap."""

    def __init__(self, result: RunResult, other: RunResult) -> None:
        self._result = result
        self._manifest = result.manifest
        labels = [run_label(window.window.name) for window in result.windows] if self._manifest.command else []
        self._command_runs = sum(map(bool, labels))
        # A name that only one of the runs has must not add to that run's work.
        other_counts = counts_by_unit(other)
        self._counts: dict[str, float] = {}
        for unit, by_path in counts_by_unit(result).items():
            shared = {path: count for path, count in by_path.items() if path in other_counts.get(unit, by_path)}
            self._counts[unit] = without_repeats(shared)
        other_paths = {total.path for total in other.window_totals}
        self._window_count = sum(len(total.rows) for total in result.window_totals if total.path in other_paths)

    def subjects(self) -> list[Subject]:
        """Return the whole recording and each stored mark, on each device, and then the program's windows by name."""
        result = self._result
        measured = result.measured
        windows = (
            [self._subject_of_windows(measured, total) for total in measured.totals if len(total.rows)]
            if measured and not self._manifest.imported
            else []
        )
        by_name: dict[tuple[str, str], list[Energy]] = {}
        wholes = [(WHOLE, device, energy) for device, energy in zip(self._manifest.ids, result.totals, strict=True)]
        for name, device, energy in wholes + result.marked():
            is_counted_run = self._command_runs and run_label(name) == name
            by_name.setdefault((A_RUN if is_counted_run else name, device), []).append(energy)
        marks = [
            self._subject_of_marks(name, device, energies, windows) for (name, device), energies in by_name.items()
        ]
        return marks + windows

    def _subject_of_marks(
        self, name: str, device: str, energies: Sequence[Energy], windows: Sequence[Subject]
    ) -> Subject:
        """Make one subject from a device's marks of one name, each of which is a trial.

        The whole recording and a command's runs also get the work that the program's `windows` counted.
        """
        subject = Subject(
            name=f"{name} on {device}" if len(self._manifest.ids) > 1 else name,
            pace=self._pace_of_devices([device]),
            trials=_known_values(
                power=[energy.power_w for energy in energies],
                time=[energy.duration_s for energy in energies],
                energy=[energy.energy_j for energy in energies],
            ),
            energies=energies,
            shared_error=_shared_error_of_flagged(energies),
            aside=bool(self._command_runs) and name != A_RUN,
        )
        if name not in (WHOLE, A_RUN) or not windows:
            return subject
        repeats = len(energies)
        subject = replace(
            subject,
            counted={unit: count / repeats for unit, count in self._counts.items()},
            uncounted={None: 1.0, "window": (self._window_count or repeats) / repeats},
        )
        return subject if repeats > 1 else _with_borrowed_scatter(windows, subject)

    def _subject_of_windows(self, measured: MeasuredResult, total: WindowTotal) -> Subject:
        """Make one subject from a program's windows of one name. Its trials are batches of them, in order of time."""
        windows = measured.windows
        energy = total.energy
        rows = total.rows[np.argsort(windows.start_ns[total.rows])]
        batch_sizes = batch_sums(np.ones(len(rows)))
        time_s = batch_sums((windows.end_ns[rows] - windows.start_ns[rows]) / NS)
        trials = {"time": time_s.tolist()}
        unscaled_j = batch_sums(measured.energy_j[rows])
        if energy.energy_j and unscaled_j.sum() > 0:
            # Windows of one name may overlap each other, so their own energies only spread the total over the batches.
            energies_j = unscaled_j * energy.energy_j / unscaled_j.sum()
            trials["energy"] = energies_j.tolist()
            trials["power"] = per_unit(energies_j, time_s * energy.duration_s / time_s.sum())
        counted = {}
        for unit in total.costs:
            counting_rows, amounts = windows.counts[unit]
            amount_by_row = np.zeros(len(windows.label))
            amount_by_row[counting_rows] = amounts
            counted[unit] = batch_sums(amount_by_row[rows])
        part_of_run = batch_sizes / len(rows)
        return Subject(
            name=" / ".join(total.path),
            pace=self._pace_of_devices(total.devices),
            trials=trials,
            energies=[energy],
            counted=counted,
            borrowed={unit: count * part_of_run for unit, count in self._counts.items()},
            uncounted={None: batch_sizes, "run": (self._command_runs or 1) * part_of_run},
            shared_error=_relative_error(energy),
            in_whole=True,
        )

    def _pace_of_devices(self, ids: Collection[str]) -> Pace:
        """Tell what sets the speed of work on these devices: the GPU if all of them are GPUs, or else the host."""
        devices = [self._manifest.devices[self._manifest.ids.index(device)] for device in ids]
        return "gpu" if devices and all(device.kind != "cpu" for device in devices) else "host"


def _with_borrowed_scatter(windows: Sequence[Subject], whole: Subject) -> Subject:
    """Give trials to a recording that was made once. It is taken to scatter as its costliest repeated windows do."""
    repeated = [subject for subject in windows if len(subject.trials.get("energy", ())) > 1]
    if not repeated:
        return whole
    most_batches = max(len(subject.trials["energy"]) for subject in repeated)
    repeated = [subject for subject in repeated if len(subject.trials["energy"]) == most_batches]
    costliest = max(repeated, key=lambda subject: sum(subject.trials["energy"]))
    work = next((amounts for amounts in costliest.counted.values() if np.any(amounts)), costliest.uncounted[None])
    trials = {}
    for metric, (value,) in whole.trials.items():
        pattern = costliest.trials[metric] if metric == "power" else per_unit(costliest.trials[metric], work)
        trials[metric] = [value * batch / fmean(pattern) for batch in pattern]
    return replace(whole, trials=trials, shared_error=_relative_error(whole.energies[0]))


def _known_values(**metrics: Sequence[float | None]) -> dict[str, list[float]]:
    """Return each metric's values without the unknown or zero ones, and leave out a metric that has none left."""
    known = {name: [value for value in values if value] for name, values in metrics.items()}
    return {name: values for name, values in known.items() if values}


def _relative_error(energy: Energy) -> float:
    """Return an energy's standard error as a share of that energy, or 0 if either is unknown."""
    return energy.sigma_j / energy.energy_j if energy.sigma_j and energy.energy_j else 0.0


def _shared_error_of_flagged(energies: Sequence[Energy]) -> float:
    """Return the mean relative standard error of some energies, taking it as 0 unless a flag says all may share it."""
    return fmean(
        _relative_error(energy) if _SHARED_ERROR_FLAGS.intersection(energy.flags) else 0.0 for energy in energies
    )
