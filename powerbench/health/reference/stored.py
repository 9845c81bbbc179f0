"""Reads, writes and looks up references: what is normal for a model. docs/nightly.md describes the format."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable, shortened
from powerbench.core.text import decode
from powerbench.health.nights import Night, Positive, Temperature
from powerbench.health.setup import work_key
from powerbench.health.verdicts import METRICS
from powerbench.store.checksums import JSON_ERRORS, Versioned, as_file, refuse_if_changed
from powerbench.store.files import reading

FORMAT = 1
MOST_PER_C = 0.1
"""The largest share that a reference may say a degree adds or takes away."""
_MOST_READ_BYTES = 4 << 20
"""A reference takes about 2 kB, so a larger file is of another kind and need not be read to its end."""
_Count = Annotated[int, Meta(ge=1)]


class ReferenceValue(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The value of one metric, as healthy cards have it."""

    value: Positive
    temp_c: Temperature | None
    """The temperature that `value` holds at."""
    per_c: Annotated[float, Meta(ge=-MOST_PER_C, le=MOST_PER_C)]
    """What a degree adds to its logarithm."""
    spread: Annotated[float, Meta(ge=0, le=1)]
    """The standard deviation of one check's logarithm, over cards and nights."""
    cards: _Count
    checks: _Count


class Reference(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The normal values of one model of GPU, at one power limit and for one setup."""

    name: str
    limit_w: Positive | None
    setup: str | None
    simulated: bool
    figures: Annotated[dict[str, ReferenceValue], Meta(min_length=1)]
    """By the keys of `METRICS`. The name is the stored key."""

    @property
    def cards(self) -> int:
        """The most cards that any of its values is from."""
        return max(value.cards for value in self.figures.values())

    @property
    def checks(self) -> int:
        """The most checks that any of its values is from."""
        return max(value.checks for value in self.figures.values())


class _ReferenceFile(Struct):
    """The content of a file of references."""

    format: Literal[1]
    references: Annotated[list[Reference], Meta(min_length=1)]


Kind = tuple[str, bool, float | None, tuple[str, ...]]


def kind_of(subject: Night | Reference) -> Kind:
    """Return a key that is equal for nights and references of the same model, power limit and work."""
    return subject.name, subject.simulated, subject.limit_w, work_key(subject.setup)


def describe(subject: Night | Reference) -> str:
    """Name the model and the power limit of a night or a reference, such as "NVIDIA H200 at 700 W"."""
    return _model_name(subject) + (f" at {subject.limit_w:g} W" if subject.limit_w else "")


def _model_name(subject: Night | Reference) -> str:
    """Name the model of a night or a reference, and say so if it is simulated."""
    is_unmarked = subject.simulated and "simulated" not in subject.name.lower()
    return printable(f"a simulated {subject.name}" if is_unmarked else subject.name)


class References:
    """The shipped references, and those of a site's file, which come first.

    A file that cannot be used leaves the shipped ones and an `error`, so that it costs no night's check.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.error: str | None = None
        self._known = {kind_of(reference): (reference, "shipped") for reference in _shipped()}
        try:
            if path is not None:
                self._known |= {kind_of(reference): (reference, printable(str(path))) for reference in read(path)}
        except PowerbenchError as error:
            self.error = printable(str(error))

    def find(self, night: Night) -> tuple[Reference, str] | None:
        """Return the reference for a night with its source, "shipped" or a path, or None if there is none."""
        return self._known.get(kind_of(night))

    def why_none(self, night: Night) -> str:
        """Say in a sentence why no reference fits a night: none has its model, its power limit or its work."""
        limits_w = {
            reference.limit_w
            for reference, _ in self._known.values()
            if (reference.name, reference.simulated) == (night.name, night.simulated)
        }
        if not limits_w:
            return f"There is no reference for {_model_name(night)}"
        if night.limit_w in limits_w:
            return f"The reference for {describe(night)} is of other work, such as another backend's"
        limits = ", ".join(sorted({f"{limit_w:g} W" if limit_w else "no known limit" for limit_w in limits_w}))
        return f"There is no reference for {describe(night)}, only for {limits}"


@cache
def _shipped() -> list[Reference]:
    """Return the references that come with powerbench."""
    return [reference for path in sorted(Path(__file__).parent.glob("*.json")) for reference in read(path)]


def encode(references: Iterable[Reference]) -> bytes:
    """Return the content of a file that holds these references."""
    return as_file(_ReferenceFile(format=1, references=list(references)))


def read(path: Path) -> Sequence[Reference]:
    """Read a file of references. One that is damaged, ambiguous or from a later release raises a PowerbenchError."""
    with reading(path), path.open("rb") as file:
        content = file.read(_MOST_READ_BYTES)
    try:
        document = msgspec.json.decode(decode(content))
        version = msgspec.convert(document, Versioned).format
        if version > FORMAT and "references" in document:
            raise PowerbenchError(f"{path} has format {version}, from a later powerbench. Upgrade to read it.")
        references = msgspec.convert(document, _ReferenceFile).references
    except JSON_ERRORS as error:
        why = shortened(str(error), 150)
        raise PowerbenchError(f"{path} is no reference file: {why}. `history reference` writes one.") from error
    refuse_if_changed(path, document)
    seen = set()
    for reference in references:
        unknown = sorted(set(reference.figures).difference(metric.key for metric in METRICS))
        if unknown:
            raise PowerbenchError(f"{path} has a figure that this powerbench does not know: {shortened(unknown[0])}")
        if kind_of(reference) in seen:
            raise PowerbenchError(f"{path} has two references for {describe(reference)} and the same work. Keep one.")
        seen.add(kind_of(reference))
    return references
