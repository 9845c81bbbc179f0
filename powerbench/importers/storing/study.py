"""A folder in the layout of Gregersen, Patel and Choukse's data, as the cells and trials of a plan."""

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
from powerbench.core.trace import Channel, Floats
from powerbench.importers.hints import Hints
from powerbench.importers.readings.files import read_files
from powerbench.importers.storing.collection import LogCollection
from powerbench.workloads.gemm.cell import GemmCell
from powerbench.workloads.gemm.engines import Unit
from powerbench.workloads.gemm.experiments import EXPERIMENTS
from powerbench.workloads.gemm.number_formats import FORMATS, Dtype
from powerbench.workloads.memory.workload import FlipCell, Hold, HoldCell

_TYPES: dict[str, tuple[Dtype, Unit]] = {
    **{dtype: (dtype, "simt") for dtype in FORMATS},
    **{f"{dtype}-t": (dtype, "tensor") for dtype in FORMATS},
}
_HOLDS: dict[str, Hold] = {"ones": "16-ones", "zeros": "17-zeros", "idle": "idle"}
_ENDING = r"\.(?:tsv|txt|log|csv)(?:\.gz)?$"
_RAMP_ROWS, _LEVEL = 5, 0.02
"""The study left out its first five rows. An H100's averaged power needs ten, so the ramp is followed to its end."""


@dataclass(frozen=True)
class StudyFile:
    """A log whose path tells its cell and seed."""

    path: Path
    root: str
    cell: Cell
    seed: int


def study_file(path: Path) -> StudyFile | None:
    """What a path stands for in the study's layout, if anything."""
    where = path.absolute().as_posix()
    if found := re.search(rf"/other_expt/(?:(ones|zeros|idle)|bit_flips/(\d{{1,2}})){_ENDING}", where):
        hold = found[1] and HoldCell(experiment=_HOLDS[found[1]], size_bytes=UNKNOWN_SIZE, hold_s=0.0, rounds=1)
        return StudyFile(path, where[: found.start()], hold or FlipCell(bits=int(found[2]), size_bytes=UNKNOWN_SIZE), 0)
    found = re.search(rf"/([\w-]+)/([^/]+)/(\d{{1,9}})(?:_(-?\d{{1,12}}(?:\.\d+)?))?{_ENDING}", where)
    if found is None or found[1] not in _TYPES or (found[4] is None and found[2] != BASELINE):
        return None
    (dtype, unit), experiment = _TYPES[found[1]], printable(found[2])
    parameter = None if experiment == BASELINE else float(found[4])
    if parameter is not None and experiment in EXPERIMENTS:
        # File names have four decimals, so 2⁻⁵ is 0.0312.
        swept = EXPERIMENTS[experiment].sweep(FORMATS[dtype])
        parameter = next((float(value) for value in swept if abs(value - parameter) < 1e-4), parameter)
    cell = GemmCell(experiment=experiment, parameter=parameter, dtype=dtype, unit=unit, size=UNKNOWN_SIZE)
    return StudyFile(path, where[: found.start()], cell, int(found[3]))


def read_study(folder: Path, files: Sequence[StudyFile], logs: LogCollection, hints: Hints) -> tuple[Plan, list[Trial]]:
    if len(roots := sorted({file.root for file in files})) > 1:
        names = printable(", ".join(Path(root).name for root in roots[:8]))
        raise LogError(f"{folder} holds {len(roots)} studies, and a run is of one GPU. Import one of: {names}")
    rounds = {
        seed: number
        for number, seed in enumerate(sorted({file.seed for file in files if isinstance(file.cell, GemmCell)}))
    }
    cells: dict[Cell, int] = {}
    trials: dict[tuple[Cell, int], Trial] = {}
    files = sorted(files, key=_order)
    for file, content in zip(files, read_files(folder, [file.path for file in files], hints), strict=True):
        name = file.path.relative_to(folder).as_posix()
        try:
            if (file.cell, file.seed) in trials:
                raise LogError(f"{name}: another file has the same cell and seed")
            read, *more = logs.accept(content)
            if more or len(read.gpus) > 1:
                labels = ", ".join(gpu.label for gpu in read.gpus)
                raise LogError(f"{name}: it has several GPUs or headers: {labels}. Give --device.")
            (readings,) = read.gpus.values()
            power_w = readings.columns.get(Channel.LOGGED_W, np.empty(0))
            if (rows := _after_ramp(power_w)) is None:
                raise LogError(f"{name}: it ends within its ramp")
        except LogError as error:
            logs.note("Files left out", str(error))
            continue
        began_ns = logs.add(read).part.start_ns
        start_ns, end_ns = (began_ns + int(readings.t_ns[row]) for row in rows)
        number = rounds[file.seed] if isinstance(file.cell, GemmCell) else 0
        trials[file.cell, file.seed] = Trial(
            number, cells.setdefault(file.cell, len(cells)), file.seed, began_ns, start_ns, end_ns + 1
        )
    plan = Plan(
        name=printable(folder.resolve().name),
        seed=0,
        rounds=max(len(rounds), 1),
        settle_s=0,
        count_s=0,
        cells=tuple(cells),
    )
    return plan, list(trials.values())


def _order(file: StudyFile) -> tuple[object, ...]:
    cell = file.cell
    if isinstance(cell, GemmCell):
        number = re.match(r"\d{0,9}", cell.experiment)
        return (
            0,
            cell.dtype,
            cell.unit,
            int((number and number[0]) or 0),
            cell.experiment,
            cell.parameter or 0,
            file.seed,
        )
    return (2, cell.bits) if isinstance(cell, FlipCell) else (1, file.path.name)


def _after_ramp(power_w: Floats) -> tuple[int, int] | None:
    """The first and the last row at the level of the trace's second half."""
    known = np.flatnonzero(~np.isnan(power_w))
    if len(known := known[known >= _RAMP_ROWS]) == 0:
        return None
    level_w = np.median(power_w[known[len(known) // 2 :]])
    reached = known[power_w[known] >= (1 - _LEVEL) * level_w]
    return int(reached[0]), int(reached[-1])
