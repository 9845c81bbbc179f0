"""Tells apart the GPUs in a log."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from powerbench.core.imported import Scope
from powerbench.core.trace import Floats
from powerbench.importers.columns.sample import Sample
from powerbench.importers.formats.log_format import is_figure, split_fields
from powerbench.importers.hints import Hints
from powerbench.importers.readings.timing import SAME_S
from powerbench.importers.text import strings
from powerbench.importers.text.numbers import parse_numbers

MOST_GPUS = 255
_LOOKED_AT = 2000
_WILD_W = 1500.0
_ID_WORDS = {
    "index": r"(gpu|device|card|dev|cuda|accel)( ?(id|idx|index|num|number|no))?|"
    r"index|idx|id|entity|(local )?rank|minor number",
    "uuid": r"(gpu |device )?uuid",
    "bus": r"(pci |gpu )?bus id|(gpu )?serial( number)?|(pci )?bdf",
    "name": r"(gpu|device|product) (name|model)|card series",
    "host": r"hostname|(host|node|machine|server)( name| id)?",
    "tile": r"tile ?id",
    "driver": r"(system )?driver version",
    # nvidia-smi dmon fills these in the rows of MIG slices.
    "gi": "gi",
    "ci": "ci",
}
_STATE = "pstate|phase|stage|state|status|reasons"
_COUNT = "steps?|batch|iter|iteration|epoch|trial|rep|repeat|run|round|sample|layer|tick|util|utilization|load|busy"
_ADDRESS = re.compile(r"(?i)([\da-f]{4,8}:)?[\da-f]{2}:[\da-f]{2}\.[0-7]|\d{1,3}(\.\d{1,3}){3}(:\d+)?")
_ABSENT = re.compile(r"-?|N/A|\[.*\]")
_INDEX = re.compile(r"(?:([A-Za-z-]+) +)?(\d{1,5})(?:\.0+)?( +LINK +\d+)?")
_MODEL = re.compile(r"(NVIDIA|Tesla|GeForce|Quadro|AMD|Radeon|Intel|RTX|GTX)\b(?!.*[(#:]\d+\)?$)|[ABHLTV]\d+\b[^:#(]*$")

IdColumns = tuple[tuple[str, int], ...]
"""The kind and place of each column that tells of a row's GPU. A `label` is an index in free text."""


@dataclass(frozen=True)
class GpuId:
    """The GPU of a row, as far as the log tells."""

    index: str | None = None
    uuid: str | None = None
    bus: str | None = None
    name: str | None = None
    is_slice: bool = False
    host: str | None = None
    """Or whatever else tells apart GPUs with one index. It is shown only where a log has several."""
    driver: str | None = None
    scope: Scope | None = None

    @property
    def own_label(self) -> str:
        """What it is called on its host."""
        return self.index or self.uuid or self.bus or self.name or "0"

    @property
    def label(self) -> str:
        if self.host is None:
            return self.own_label
        return f"{self.host}/{self.own_label}" if self.index or self.uuid or self.bus else self.host


NOT_A_GPU = GpuId(name="not a GPU")
"""Stands for a switch, a link or a CPU."""


def find_id_columns(sample: Sample, taken: Collection[int], hints: Hints) -> IdColumns:
    """The columns that tell of a row's GPU, among those that are not `taken`."""
    found: dict[str, int] = {}
    indices = []
    for place, column in enumerate(sample.columns):
        kind = next((kind for kind, words in _ID_WORDS.items() if re.fullmatch(words, column.words)), None)
        if column.words in ("name", "model") and (sample.header.format.power or _MODEL.match(sample[place][0])):
            kind = "name"
        if place in taken or column.unit or kind is None:
            continue
        if kind == "index" and any(map(_MODEL.match, sample[place][:1])):
            found.setdefault("name", place)
        elif kind == "index":
            indices += [] if sample.header.format.one_device else [place]
        else:
            found.setdefault(kind, place)
    if hints.gpu_column:
        told = [(kind, place) for kind, place in found.items() if kind in ("name", "driver")]
        return (*(("label", place) for place in sample.places_of(hints.gpu_column)), *told)
    if indices := [place for place in indices if _holds_ids(sample, place)]:
        best = max(indices, key=lambda at: (len(set(sample[at])), sample.columns[at].words not in ("gpu", "id")))
        numbered = 2 * sum(_INDEX.fullmatch(field) is not None for field in sample[best]) >= len(sample[best])
        found["index" if numbered else "label"] = best
    elif not found.keys() & {"uuid", "bus", "host"} and "pci.bus" in sample.header.names:
        found["host"] = sample.header.names.index("pci.bus")
    return tuple(found.items())


def _holds_ids(sample: Sample, place: int) -> bool:
    """Whether a column with an index's name holds neither a count of rows nor a GPU's load."""
    fields, words, of_a_tool = sample[place], sample.columns[place].words, bool(sample.header.format.power)
    if words == "entity" or (of_a_tool and len(set(fields)) < len(fields)):
        return True
    if not any(field for field in fields if not _ABSENT.fullmatch(field)):
        return False
    if words in ("index", "idx", "id") and len(set(fields)) == len(fields):
        # A tool numbers no rows, and may have been asked once.
        return len(fields) <= 16 and of_a_tool
    return words != "gpu" or not is_figure(fields[0]) or are_indices(set(filter(is_figure, fields)))


def are_indices(fields: Collection[str]) -> bool:
    """Whether numbers may be GPUs' indices: they are whole, and small or all in a row."""
    if not all(re.fullmatch(r"\d{1,3}(\.0+)?", field) for field in fields):
        return False
    return max(map(float, fields), default=0) <= max(15, len(fields))


def _bare(field: str) -> str:
    """A field without its padding, or the b'' that a script puts around NVML's bytes."""
    return re.sub(r"^b'(.*)'$", r"\1", field.strip(' \t"')[:100])


def parse_gpu_id(fields: list[tuple[str, str]]) -> GpuId | None:
    """The GPU that a row's fields name, given with their kinds. None if they are garbled."""
    texts = [(kind, text) for kind, field in fields if not _ABSENT.fullmatch(text := _bare(field))]
    told, kinds = dict(texts), {kind for kind, _ in fields}
    index, uuid = "/".join(text for kind, text in texts if kind == "label") or None, told.get("uuid")
    is_slice = bool(uuid and uuid.startswith("MIG-"))
    if "index" in kinds:
        if (found := _INDEX.fullmatch(told.get("index", ""))) is None:
            return None
        if found[3] or (found[1] or "GPU").upper() not in ("GPU", "GPU-I", "GPU-CI", "CARD", "DEVICE", "CUDA"):
            return NOT_A_GPU
        slices = [f"{name.upper()} {told[name]}" for name in ("gi", "ci") if name in told]
        index = " ".join([found[1], found[2]] if found[1] in ("GPU-I", "GPU-CI") else [found[2], *slices])
        is_slice |= not index.isdecimal()
    if ("label" in kinds and index is None) or (uuid and not re.fullmatch(r"[\w/-]+", uuid)):
        return None
    if "tile" in told:
        index = f"{index} tile {told['tile']}"
    return GpuId(index, uuid, told.get("bus"), told.get("name"), is_slice, told.get("host"), told.get("driver"))


class Turns(NamedTuple):
    """An unknown column whose fields take turns among one GPU's rows."""

    heading: str
    period: int
    is_text: bool
    """Whether its fields are names, addresses or numbers in a row. Other figures may take turns by chance."""
    is_regular: bool = True


def column_in_turn(sample: Sample, ids: IdColumns, powers: Collection[int], clocks: Collection[int]) -> Turns | None:
    """The column that most looks as if it told several GPUs apart, given the places of power and of the time."""
    rows = [split_fields(line, sample.header.delimiter) for line in sample.lines if sample.header.delimiter]
    rows = [
        row
        for row in rows
        if len(row) == len(rows[0])
        and all(row[at] == rows[0][at] for _, at in ids if at < len(row))
        and any(is_figure(field) for at, field in enumerate(row) if at in powers)
    ]
    stamps = [[field for at, field in enumerate(row) if at in clocks] for row in rows] if clocks else []
    at_once = sum(stamp == stamps[0] for stamp in stamps)
    found = []
    for place, (column, fields) in enumerate(zip(sample.columns, zip(*rows, strict=True), strict=False)):
        if (count := len(set(fields))) < 2 or place in powers or column.has(_STATE):
            continue
        is_text = not any(map(is_figure, fields)) or (place not in clocks and all(map(_ADDRESS.fullmatch, fields)))
        # Names that each come once at the first time need not be seen to repeat.
        often = count <= len(fields) / 3 or (is_text and count == at_once)
        if often and fields[count:] == fields[:-count]:
            numbered = fields[:count] in (tuple(map(str, range(first, first + count))) for first in (0, 1))
            is_index = numbered and not column.unit and not column.has(_COUNT) and place not in clocks
            found.append(Turns(column.heading, count, is_text or is_index))
        elif (is_text or column.has("id|pid")) and _explains(fields, [row[min(powers)] for row in rows]):
            found.append(Turns(column.heading, count, True, is_regular=False))
    return max(found, key=lambda each: (each.is_text, each.is_regular), default=None)


def _explains(names: Sequence[str], powers: list[str]) -> bool:
    """Whether a few names keep changing from row to row, and each has a power of its own."""
    which, watts = np.unique(names, return_inverse=True)[1], np.nan_to_num(parse_numbers(strings.of(powers))[0])
    if len(names) < 20 or np.bincount(which).min() < 4 or np.mean(np.diff(which) != 0) < 0.5:
        return False
    means_w = np.bincount(which, watts) / np.bincount(which)
    return bool(np.abs(watts - means_w[which]).mean() < 0.2 * np.abs(np.diff(watts)).mean())


def gpus_in_turn(t_s: Floats | None, power_w: Floats | None, named: bool, is_nvml: bool) -> int | None:
    """How many GPUs seem to take turns: rows come in bunches of so many, or power repeats so."""
    if power_w is not None and (known := ~np.isnan(power_w[:_LOOKED_AT])).any():
        # Rows between the readings may tell of other things.
        t_s, power_w = None if t_s is None else t_s[:_LOOKED_AT][known], power_w[:_LOOKED_AT][known]
    gaps_s = np.empty(0) if t_s is None else np.diff(t_s[:_LOOKED_AT])
    coarse = np.count_nonzero(np.abs(gaps_s) <= SAME_S) > 0.4 * len(gaps_s)
    watts = np.empty(0) if power_w is None else _without_faults(np.nan_to_num(power_w[:_LOOKED_AT]))
    bunch = _bunch(gaps_s)
    if named:
        # These rows claim to be one GPU's, so it takes both signs.
        return bunch if bunch and bunch == _period(watts, 0.05) else None
    # Ten rows to a stamp are one GPU at 100 ms more often than ten GPUs.
    if bunch and not (coarse and bunch == 10):
        return bunch
    if t_s is None or coarse:
        return _period(watts, 0.0)
    # GPUs are asked in quick succession, and slow rows are more likely a load that repeats.
    step_s = float(np.median(gaps_s)) if len(gaps_s) else 1.0
    return None if is_nvml and step_s > 0.9 else _period(watts, 0.05 if step_s < 0.25 else 0.3)


def _without_faults(watts: Floats) -> Floats:
    """Power with the last sound reading in place of each zero or wild one, unless those are many."""
    sound = (watts > 0) & (watts < max(_WILD_W, 8 * np.median(watts)))
    if sound.mean() < 0.6:
        return watts
    return watts[np.maximum.accumulate(np.where(sound, np.arange(len(watts)), sound.argmax()))]


def _bunch(gaps_s: Floats) -> int | None:
    """The rows of each sweep, if the pauses between sweeps stand far above the gaps within one."""
    if len(gaps_s) < 2:
        return None
    pauses = np.flatnonzero(gaps_s > max(float(np.quantile(gaps_s, 0.97, method="lower")) / 3, SAME_S))
    sizes = np.diff(pauses, prepend=-1) if len(pauses) < 3 else np.diff(pauses)
    count = int(np.bincount(sizes).argmax()) if len(sizes) else 1
    return count if 1 < count <= 16 and np.mean(sizes == count) >= 0.9 else None


def _period(watts: Floats, least_swing: float) -> int | None:
    """The rows after which power repeats, if it swings from row to row by over this share of its mean."""
    lags = range(2, min(len(watts) // 3, 16) + 1)
    if not lags or (swing_w := np.abs(steps_w := np.diff(watts)).mean()) <= least_swing * watts.mean():
        return None
    for lag in lags:
        if lag > 8 and np.count_nonzero(np.abs(steps_w[:lag]) > swing_w) <= 2:
            # One rise and one fall in so many rows are a load that is switched on and off.
            continue
        # A load that repeats drifts against the rows, and GPUs do not.
        in_step = any(abs(np.sign(steps_w[first::lag]).mean()) > 0.8 for first in range(lag))
        if np.abs(watts[lag:] - watts[:-lag]).mean() < 0.25 * swing_w and (in_step or (not least_swing and lag <= 8)):
            return lag
    return None
