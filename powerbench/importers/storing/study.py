"""Reads a folder in the layout of Gregersen, Patel and Choukse's data as the cells and trials of a plan."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from powerbench.core.cell import BASELINE, UNKNOWN_SIZE, Cell
from powerbench.core.errors import LogError
from powerbench.core.formats import printable
from powerbench.core.plan import Plan
from powerbench.core.run import Trial
from powerbench.core.trace import Channel
from powerbench.importers.options import ImportOptions
from powerbench.importers.readings.files import LogFile, read_files
from powerbench.importers.storing.collection import LogCollection
from powerbench.workloads.gemm.cell import GemmCell
from powerbench.workloads.gemm.engines import Unit
from powerbench.workloads.gemm.experiments import EXPERIMENTS
from powerbench.workloads.gemm.number_formats import FORMATS, Dtype
from powerbench.workloads.memory.cell import FlipCell, Hold, HoldCell

_TYPE_FOLDERS: dict[str, tuple[Dtype, Unit]] = {
    **{dtype: (dtype, "simt") for dtype in FORMATS},
    **{f"{dtype}-t": (dtype, "tensor") for dtype in FORMATS},
}
_HOLDS: dict[str, Hold] = {"ones": "16-ones", "zeros": "17-zeros", "idle": "idle"}
_EXTENSION = r"\.(?:tsv|txt|log|csv)(?:\.gz)?$"
_MEMORY_PATH = re.compile(rf"/other_expt/(?:(?P<hold>ones|zeros|idle)|bit_flips/(?P<bits>\d{{1,2}})){_EXTENSION}")
_GEMM_PATH = re.compile(
    rf"/(?P<type>[\w-]+)/(?P<experiment>[^/]+)/(?P<seed>\d{{1,9}})(?:_(?P<parameter>-?\d{{1,12}}(?:\.\d+)?))?{_EXTENSION}"
)
_PARAMETER_PRECISION = 1e-4
"""File names have four decimals, so 2⁻⁵ is 0.0312."""
_RAMP_ROWS, _RAMP_TOLERANCE = 5, 0.02
"""The study left out its first five rows. An H100's averaged power needs ten, so the ramp is followed to its end."""


@dataclass(frozen=True)
class StudyFile:
    """A log whose path tells its cell and its seed."""

    path: Path
    study_folder: str
    cell: Cell
    seed: int


def parse_study_path(path: Path) -> StudyFile | None:
    """Return the cell and the seed that a path stands for in the study's layout, or None if it is not in it."""
    text = path.absolute().as_posix()
    memory = _MEMORY_PATH.search(text)
    if memory:
        cell: Cell
        if memory["hold"]:
            cell = HoldCell(experiment=_HOLDS[memory["hold"]], size_bytes=UNKNOWN_SIZE, hold_s=0.0, rounds=1)
        else:
            cell = FlipCell(bits=int(memory["bits"]), size_bytes=UNKNOWN_SIZE)
        return StudyFile(path, text[: memory.start()], cell, seed=0)
    gemm = _GEMM_PATH.search(text)
    if gemm is None or gemm["type"] not in _TYPE_FOLDERS or (not gemm["parameter"] and gemm["experiment"] != BASELINE):
        return None
    dtype, unit = _TYPE_FOLDERS[gemm["type"]]
    experiment = printable(gemm["experiment"])
    parameter = None if experiment == BASELINE else float(gemm["parameter"])
    if parameter is not None and experiment in EXPERIMENTS:
        swept = EXPERIMENTS[experiment].sweep(FORMATS[dtype])
        parameter = next((float(value) for value in swept if abs(value - parameter) < _PARAMETER_PRECISION), parameter)
    cell = GemmCell(experiment=experiment, parameter=parameter, dtype=dtype, unit=unit, size=UNKNOWN_SIZE)
    return StudyFile(path, text[: gemm.start()], cell, seed=int(gemm["seed"]))


def read_study(
    folder: Path, files: Sequence[StudyFile], logs: LogCollection, options: ImportOptions
) -> tuple[Plan, list[Trial]]:
    """Add a study's logs to a collection, and return its plan and a trial for each log. Each seed is a round."""
    studies = sorted({file.study_folder for file in files})
    if len(studies) > 1:
        names = printable(", ".join(Path(study).name for study in studies[:8]))
        raise LogError(f"{folder} holds {len(studies)} studies, and a run is of one GPU. Import one of: {names}")
    seeds = sorted({file.seed for file in files if isinstance(file.cell, GemmCell)})
    cells: dict[Cell, int] = {}
    trials: dict[tuple[Cell, int], Trial] = {}
    files = sorted(files, key=_plan_order)
    for file, log in zip(files, read_files(folder, [file.path for file in files], options), strict=True):
        try:
            if (file.cell, file.seed) in trials:
                raise LogError(f"{file.path.relative_to(folder).as_posix()}: another file has the same cell and seed")
            if isinstance(log, LogError):
                raise log
            logs.notes.add_file(log)
            first_ns, last_ns = _steady_interval_ns(log)
        except LogError as error:
            logs.notes.add("Files left out", str(error))
            continue
        began_ns = logs.add_part(log.parts[0])
        round_number = seeds.index(file.seed) if isinstance(file.cell, GemmCell) else 0
        cell_number = cells.setdefault(file.cell, len(cells))
        trials[file.cell, file.seed] = Trial(
            round_number, cell_number, file.seed, began_ns, start_ns=began_ns + first_ns, end_ns=began_ns + last_ns + 1
        )
    name = printable(folder.resolve().name)
    plan = Plan(name=name, seed=0, rounds=max(len(seeds), 1), settle_s=0, count_s=0, cells=tuple(cells))
    return plan, list(trials.values())


def _plan_order(file: StudyFile) -> tuple[object, ...]:
    """Return a key that sorts GEMMs by type, experiment, parameter and seed, and then holds, and then bit flips."""
    cell = file.cell
    if isinstance(cell, GemmCell):
        number = re.match(r"\d{1,9}", cell.experiment)
        return (
            0,
            cell.dtype,
            cell.unit,
            int(number[0]) if number else 0,
            cell.experiment,
            cell.parameter or 0,
            file.seed,
        )
    return (2, cell.bits) if isinstance(cell, FlipCell) else (1, file.path.name)


def _steady_interval_ns(log: LogFile) -> tuple[int, int]:
    """Return the times of a trial's first and last rows at the level of its second half. Refuse several GPUs."""
    if log.history is not None:
        raise LogError(f"{log.name}: it is a monitoring history, and no trial's log")
    gpus = log.parts[0].gpus
    if len(log.parts) > 1 or len(gpus) > 1:
        labels = ", ".join(gpu.label for gpu in gpus)
        raise LogError(f"{log.name}: it has several GPUs or headers: {labels}. Give --device.")
    (readings,) = gpus.values()
    power_w = readings.channels.get(Channel.LOGGED_W, np.empty(0))
    rows = np.flatnonzero(~np.isnan(power_w))
    rows = rows[rows >= _RAMP_ROWS]
    if len(rows) == 0:
        raise LogError(f"{log.name}: it ends within its ramp")
    level_w = np.median(power_w[rows[len(rows) // 2 :]])
    steady = rows[power_w[rows] >= (1 - _RAMP_TOLERANCE) * level_w]
    return int(readings.t_ns[steady[0]]), int(readings.t_ns[steady[-1]])
