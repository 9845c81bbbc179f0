"""Guesses which of a script's columns describe a row's GPU."""

import re
from collections.abc import Collection

from powerbench.core.errors import LogError
from powerbench.importers.columns.gpu_ids import ABSENT_ID, MOST_GPUS_PER_HOST, ROW_COUNTER_WORDS, GpuId, IdColumn
from powerbench.importers.columns.sample import TableSample
from powerbench.importers.formats.log_format import IdKind
from powerbench.importers.text.fields import is_numeric
from powerbench.importers.text.headings import Heading

_ID_WORDS: dict[IdKind, str] = {
    "index": r"(gpu|device|card|dev|cuda|accel)( ?(id|idx|index|num|number|no))?|"
    r"index|idx|id|entity|(local )?rank|minor number",
    "uuid": r"(gpu |device )?uuid",
    "bus": r"(pci |gpu )?bus id|(gpu )?serial( number)?|(pci )?bdf",
    "name": r"(gpu|device|product) (name|model)|card series",
    "host": r"hostname|(host|node|machine|server)( name| id)?",
    "tile": r"tile ?id",
    "driver": r"(system )?driver version",
    "gi": "gi",
    "ci": "ci",
}
_GPU_MODEL = re.compile(
    r"(NVIDIA|Tesla|GeForce|Quadro|AMD|Radeon|Intel|RTX|GTX)\b(?!.*[(#:]\d+\)?$)|[ABHLTV]\d+\b[^:#(]*$"
)
"""A model's name with no index after it, as there is in `Tesla V100 (2)`."""


def guess_id_columns(sample: TableSample) -> list[IdColumn]:
    """Return those of a script's columns whose heading and fields suggest that they describe a row's GPU."""
    kinds = {column: _guess_kind(sample, column) for column in sample.header.script_columns}
    return [IdColumn(kind, column) for column, kind in kinds.items() if kind]


def names_a_gpu(text: str) -> bool:
    """Return whether a field is a GPU's model, or a name such as `gpu0`."""
    return bool(_GPU_MODEL.match(text) or re.fullmatch(r"(?i)(gpu|card|cuda|device|nvidia)?[ _:]?\d+", text))


def check_index_is_no_load(heading: Heading, gpus: Collection[GpuId]) -> None:
    """Refuse a column headed `gpu` that began like an index, and whose later rows look like a load."""
    if heading.words == "gpu" and not _could_be_indices({gpu.local_label for gpu in gpus}):
        raise LogError("its column gpu may be a GPU's index or its load. Give --gpu-column gpu, or --gpu-column none.")


def _could_be_indices(fields: Collection[str]) -> bool:
    """Return whether distinct numbers could be GPUs' indices: they are whole, and small or all in a row."""
    if not all(re.fullmatch(r"\d{1,3}(\.0+)?", field) for field in fields):
        return False
    return max(map(float, fields), default=0) <= max(MOST_GPUS_PER_HOST - 1, len(fields))


def _guess_kind(sample: TableSample, column: int) -> IdKind | None:
    """Return what a column says about a row's GPU, or None if it says nothing."""
    heading = sample.headings[column]
    log_format = sample.header.format
    if heading.unit:
        return None
    if heading.name == "pci.bus":
        return "slot"
    if heading.words in ("name", "model"):
        return "name" if log_format.power or _GPU_MODEL.match(sample.fields(column)[0]) else None
    kind = next((kind for kind, words in _ID_WORDS.items() if re.fullmatch(words, heading.words)), None)
    if kind != "index":
        return kind
    if _GPU_MODEL.match(sample.fields(column)[0]):
        return "name"
    return "index" if not log_format.one_device and _holds_indices(sample, column) else None


def _holds_indices(sample: TableSample, column: int) -> bool:
    """Return whether a column that is headed like an index holds neither the rows' numbers nor a GPU's load."""
    fields = sample.fields(column)
    words = sample.headings[column].words
    repeats = len(set(fields)) < len(fields)
    if repeats and sample.header.format.power:
        # A tool has columns of its own for the load.
        return True
    if all(map(ABSENT_ID.fullmatch, fields)) or (words in ROW_COUNTER_WORDS and not repeats):
        return False
    return words != "gpu" or not is_numeric(fields[0]) or _could_be_indices(set(filter(is_numeric, fields)))
