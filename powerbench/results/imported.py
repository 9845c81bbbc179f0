"""Derives the results of a run that was imported from logs."""

from collections.abc import Mapping, Sequence

import numpy as np

from powerbench.core.flags import Flag
from powerbench.core.imported import Imported, LoggedEnergy, Part
from powerbench.core.plan import Plan
from powerbench.core.run import Trial, Window
from powerbench.core.trace import Channel, Floats
from powerbench.core.window_table import MeasuredWindows, RowKind, are_peers, nested
from powerbench.energy.windows import SETTLED_WITHIN, DeviceWindows, LogEstimator
from powerbench.results.label_totals import label_totals
from powerbench.results.records import RunResult, TrialResult, WindowResult
from powerbench.results.window_sums import WindowSums
from powerbench.store.stored_run import StoredRun

_FEWEST_ROWS_TO_SETTLE = 4
"""Each half of a trial needs two rows for its mean."""
_OUTSIDE_THE_LOGS = LoggedEnergy(0.0, flags=(Flag.OUTSIDE_LOG,))


def imported_trials(stored: StoredRun, plan: Plan, imported: Imported) -> list[TrialResult]:
    """Return the mean power and flags of each trial of an imported study."""
    (gpu,) = _estimators(stored, imported)
    return [_trial_result(gpu, plan, trial, gpu.part_at(trial.start_ns)) for trial in stored.trials]


def imported_recording(stored: StoredRun, imported: Imported) -> RunResult:
    """Return the totals and marked windows of imported logs. With several parts, each is a window too."""
    parts = imported.parts
    gpus = _estimators(stored, imported)
    energies_by_gpu = [[gpu.part_energy(part) for part in parts] for gpu in gpus]
    totals = tuple(gpu.total_energy(energies) for gpu, energies in zip(gpus, energies_by_gpu, strict=True))

    windows = []
    if len(parts) > 1:
        for part, energies in zip(parts, zip(*energies_by_gpu, strict=True), strict=True):
            windows.append(WindowResult(Window(part.file, part.start_ns, part.end_ns), energies))
    sums = WindowSums(stored, marks_table(stored.windows, len(gpus)), gpus)
    measured = sums.result(totals)
    windows += [_mark_result(gpus, sums.on_devices, mark) for mark in stored.windows]

    wall_s = max(total.duration_s for total in totals)
    return RunResult(
        stored.path,
        stored.manifest,
        wall_s or None,
        totals=totals,
        windows=tuple(windows),
        measured=measured,
        label_totals=label_totals(stored, imported, gpus),
    )


def marks_table(marks: Sequence[Window], device_count: int) -> MeasuredWindows:
    """Return the marks that lie in a log as a table of windows. A mark lies in any of another name that spans it."""
    marks = sorted((mark for mark in marks if mark.end_ns >= 0), key=lambda mark: (mark.start_ns, -mark.end_ns))
    parents = []
    still_open: list[int] = []
    for row, mark in enumerate(marks):
        still_open = [other for other in still_open if marks[other].end_ns > mark.start_ns]
        holders = (
            other
            for other in reversed(still_open)
            if marks[other].end_ns >= mark.end_ns and not are_peers(marks[other].name, mark.name)
        )
        parents.append(next(holders, -1))
        still_open.append(row)
    names = {name: number for number, name in enumerate(dict.fromkeys(mark.name for mark in marks))}
    rows = [(names[mark.name], parent, mark.start_ns, mark.end_ns) for mark, parent in zip(marks, parents, strict=True)]
    kinds = [RowKind(name, tuple(range(device_count))) for name in names]
    return nested(kinds, *np.array(rows, np.int64).reshape(-1, 4).T)


def _estimators(stored: StoredRun, imported: Imported) -> list[LogEstimator]:
    """Return an estimator for each of the run's GPUs."""
    gpus = zip(stored.traces(), stored.manifest.devices, strict=True)
    return [LogEstimator(trace, device, imported.parts) for trace, device in gpus]


def _mark_result(gpus: Sequence[LogEstimator], on_devices: Mapping[int, DeviceWindows], mark: Window) -> WindowResult:
    """Return a mark's energy on each GPU. A mark that lies in no log is stored with negative times."""
    if mark.end_ns < 0:
        return WindowResult(mark, (_OUTSIDE_THE_LOGS,) * len(gpus))
    marks_ns = mark.start_ns, mark.end_ns
    energies = (on_devices[device].single(gpu.mark_energy(*marks_ns), *marks_ns) for device, gpu in enumerate(gpus))
    return WindowResult(mark, tuple(energies))


def _trial_result(gpu: LogEstimator, plan: Plan, trial: Trial, part: Part) -> TrialResult:
    """Return one imported trial's mean power, flagged if lines of its log were skipped or power was still moving."""
    energy = gpu.mean_of_rows(trial.start_ns, trial.end_ns)
    if part.damaged:
        energy = energy.flagged(Flag.LINES_SKIPPED)
    if not _halves_agree(gpu.trace[Channel.LOGGED_W].between(trial.start_ns, trial.end_ns).values):
        energy = energy.flagged(Flag.NOT_SETTLED)
    return TrialResult(trial, plan.cells[trial.cell], energy)


def _halves_agree(power_w: Floats) -> bool:
    """Return whether the first and second halves of some rows have the same mean power, to within 3%."""
    if len(power_w) < _FEWEST_ROWS_TO_SETTLE:
        return False
    early_w, late_w = np.array_split(power_w, 2)
    return bool(abs(late_w.mean() - early_w.mean()) <= SETTLED_WITHIN * power_w.mean())
