"""Plans as users write them, and the built-in ones."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from powerbench.records.errors import PowerbenchError
from powerbench.records.formats import printable
from powerbench.records.plan import IDLE_STATES, IdleState
from powerbench.records.work import Dtype

_LARGEST_FILE = 1 << 20
Fraction = Annotated[float, Meta(ge=0, le=1)]


class PiEntry(Struct, forbid_unknown_fields=True):
    samples: Annotated[int, Meta(ge=1, le=2**42)] | None = None
    groups: Annotated[int, Meta(ge=1, le=2**16)] | None = None
    group_size: Annotated[int, Meta(ge=1, le=1024)] = 256


class GemmEntry(Struct, forbid_unknown_fields=True):
    experiment: str = "baseline"
    parameter: Fraction | Annotated[list[Fraction], Meta(min_length=1)] | None = None
    dtype: Dtype | None = None
    size: Annotated[int, Meta(ge=1, le=16384)] | None = None
    sms: Annotated[int, Meta(ge=1, le=1024)] | None = None


class PlanFile(Struct, forbid_unknown_fields=True):
    """What is left out is chosen for the device and its sensor."""

    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 1
    rounds: Annotated[int, Meta(ge=1, le=1000)] = 4
    settle_s: Annotated[float, Meta(ge=0, le=600)] | None = None
    count_s: Annotated[float, Meta(ge=0.01, le=600)] | None = None
    idle: list[IdleState] = []
    pi: list[PiEntry] = []
    gemm: list[GemmEntry] = []


BUILT_IN = {
    "quick": PlanFile(
        idle=list(IDLE_STATES),
        pi=[PiEntry()],
        gemm=[GemmEntry(), GemmEntry("8-sort-rows", 1.0), GemmEntry("11-sparsity", [0.5, 1.0])],
    ),
    "idle": PlanFile(idle=list(IDLE_STATES), pi=[PiEntry()]),
}


def read_plan(source: str | Path) -> tuple[str, PlanFile]:
    """A plan's name and content, from a built-in name or a TOML file."""
    if isinstance(source, str) and source in BUILT_IN:
        return source, BUILT_IN[source]
    path = Path(source)
    try:
        with path.open("rb") as file:
            raw = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise PowerbenchError(
            f"cannot read the plan {path}: {error.strerror}. Give a TOML file, or one of: {', '.join(BUILT_IN)}."
        ) from error
    if len(raw) > _LARGEST_FILE:
        raise PowerbenchError(f"{path} is over 1 MiB, the limit for a plan")
    text = _decode(raw)
    try:
        # Not strict, so that `samples = 1e9` is a whole number.
        return path.stem, msgspec.convert(tomllib.loads(text), PlanFile, strict=False)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        reason = str(error).replace("`$.", "`")
        if isinstance(error, tomllib.TOMLDecodeError) and (place := re.search(r"at line (\d+)", reason)):
            reason += ": " + text.split("\n")[int(place[1]) - 1][:80]
        raise PowerbenchError(f"{path} is not a valid plan: {printable(reason)}") from error


def _decode(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = raw.decode("utf-16", errors="replace")
    else:
        # Only a comment can hold anything but ASCII, so an old Windows encoding does no harm.
        text = raw.decode("utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
