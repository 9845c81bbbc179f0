"""Reads which GPU a row is of."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from powerbench.core.imported import Scope
from powerbench.importers.columns.sample import TableSample
from powerbench.importers.formats.log_format import IdKind
from powerbench.importers.text.fields import PADDING

MOST_GPUS = 255
"""A run stores a reading's device in one byte."""
MOST_GPUS_PER_HOST = 16
ABSENT_ID = re.compile(r"-?|N/A|\[.*\]")
BLANKED_UUID = re.compile(r"(GPU-)?[0xX-]+")
"""A UUID that has been blanked out is the same on every GPU."""
ROW_COUNTER_WORDS = ("index", "idx", "id")
"""A column with one of these headings may number the rows, and not the GPUs."""
_INDEX = re.compile(r"(?:(?P<entity>[A-Za-z-]+) +)?(?P<number>\d{1,5})(?:\.0+)?(?P<link> +LINK +\d+)?", re.ASCII)
_MIG_ENTITIES = ("GPU-I", "GPU-CI")
_GPU_ENTITIES = ("GPU", "CARD", "DEVICE", "CUDA", *_MIG_ENTITIES)


class IdColumn(NamedTuple):
    """A column that describes a row's GPU."""

    kind: IdKind
    column: int


@dataclass(frozen=True)
class GpuId:
    """The GPU of a row, as far as the log describes it."""

    index: str | None = None
    uuid: str | None = None
    bus: str | None = None
    name: str | None = None
    is_mig_slice: bool = False
    host: str | None = None
    """The host, or whatever else tells apart GPUs with one index. It is shown only where a log has several."""
    driver: str | None = None
    scope: Scope | None = None

    @property
    def is_identified(self) -> bool:
        """Whether the log tells this GPU apart from others of its model on its host."""
        return bool(self.index or self.uuid or self.bus)

    @property
    def local_label(self) -> str:
        """What this GPU is called on its host."""
        return self.index or self.uuid or self.bus or self.name or "0"

    @property
    def label(self) -> str:
        """What this GPU is called among those of several hosts."""
        if self.host is None:
            return self.local_label
        return f"{self.host}/{self.local_label}" if self.is_identified else self.host


NOT_A_GPU = GpuId(name="not a GPU")
"""This stands for a switch, a link or a CPU."""


def stated_id_columns(sample: TableSample) -> list[IdColumn]:
    """Return the columns that the format says describe a row's GPU."""
    kinds = sample.header.format.ids
    ids = [IdColumn(kinds[name], column) for column, name in enumerate(sample.header.names) if name in kinds]
    return [IdColumn(kind, column) for kind, column in ids if kind != "index" or _holds_indices(sample, column)]


def _holds_indices(sample: TableSample, column: int) -> bool:
    """Return whether a tool's index column holds indices, and not only blanks or the row numbers that pandas adds."""
    fields = sample.fields(column)
    if len(set(fields)) < len(fields):
        return True
    numbers_rows = sample.headings[column].words in ROW_COUNTER_WORDS and len(fields) > MOST_GPUS_PER_HOST
    return not numbers_rows and not all(map(ABSENT_ID.fullmatch, fields))


def choose_id_columns(sample: TableSample, candidates: Sequence[IdColumn]) -> tuple[IdColumn, ...]:
    """Return one column of each kind: the first, or for the index the one that tells the most GPUs apart."""
    chosen: dict[IdKind, int] = {}
    for kind, column in candidates:
        if kind != "index":
            chosen.setdefault(kind, column)
    slot = chosen.pop("slot", None)

    def merit(column: int) -> tuple[int, bool]:
        """Rank an index column by how many GPUs it tells apart, and then by how specific its heading is."""
        return len(set(sample.fields(column))), sample.headings[column].words not in ("gpu", "id")

    indices = [column for kind, column in candidates if kind == "index"]
    if indices:
        best = max(indices, key=merit)
        fields = sample.fields(best)
        is_numbered = 2 * sum(_INDEX.fullmatch(field) is not None for field in fields) >= len(fields)
        chosen["index" if is_numbered else "label"] = best
    elif slot is not None and chosen.keys().isdisjoint({"uuid", "bus", "host"}):
        chosen["host"] = slot
    return tuple(IdColumn(kind, column) for kind, column in chosen.items())


def host_column(sample: TableSample, ids: Collection[IdColumn]) -> tuple[IdColumn, ...]:
    """Return the one id column that counts where each GPU has a power column: a host, or any id that varies."""
    hosts = [column for kind, column in ids if kind == "host"]
    for kind, column in ids:
        if kind in ("index", "label", "uuid", "bus") and len(set(sample.fields(column))) > 1:
            hosts.append(column)
    return (IdColumn("host", hosts[0]),) if hosts else ()


def parse_gpu_id(ids: Sequence[IdColumn], fields: Sequence[str]) -> GpuId | None:
    """Return the GPU that a row's fields in the id columns describe, or None if they are garbled."""
    kinds = [kind for kind, _ in ids]
    present = [(kind, text) for kind, text in zip(kinds, map(_unwrap, fields), strict=True) if text]
    by_kind = dict(present)
    index = "/".join(text for kind, text in present if kind == "label") or None
    uuid = by_kind.get("uuid")
    is_mig_slice = bool(uuid and uuid.startswith("MIG-"))
    if "index" in kinds:
        parts = _INDEX.fullmatch(by_kind.get("index", ""))
        if parts is None:
            return None
        if parts["link"] or (parts["entity"] or "GPU").upper() not in _GPU_ENTITIES:
            return NOT_A_GPU
        instances = [f"{kind.upper()} {text}" for kind, text in present if kind in ("gi", "ci")]
        words = (
            [parts["entity"], parts["number"]] if parts["entity"] in _MIG_ENTITIES else [parts["number"], *instances]
        )
        index = " ".join(words)
        is_mig_slice |= len(words) > 1
    if ("label" in kinds and index is None) or (uuid and not re.fullmatch(r"[\w/-]+", uuid, re.ASCII)):
        return None
    return GpuId(
        index=f"{index} tile {by_kind['tile']}" if "tile" in by_kind else index,
        uuid=uuid,
        bus=by_kind.get("bus"),
        name=by_kind.get("name"),
        is_mig_slice=is_mig_slice,
        host=by_kind.get("host"),
        driver=by_kind.get("driver"),
    )


def _unwrap(field: str) -> str:
    """Return an id without its padding or the b'' that Python prints around NVML's bytes. An absent id is empty."""
    text = re.sub(r"^b'(.*)'$", r"\1", field.strip(PADDING)[:100])
    return "" if ABSENT_ID.fullmatch(text) else text
