"""Stores and opens a crossover: a folder of ordinary runs, and a file that lists them with the baseline first."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from powerbench.core.errors import PowerbenchError
from powerbench.store.checksums import JSON_ERRORS
from powerbench.store.files import CROSSOVER, MANIFEST, read_json_bytes, replace_file
from powerbench.store.reader import open_run
from powerbench.store.stored_run import StoredRun


class _CrossoverIndex(msgspec.Struct):
    """The content of crossover.json."""

    format: Literal[1]
    runs: tuple[Annotated[str, msgspec.Meta(pattern=r"^\w[\w-]*$")], ...]


def is_crossover(path: Path) -> bool:
    """Whether a folder holds the runs of `powerbench crossover`."""
    return (path / CROSSOVER).is_file()


def write_index(path: Path, names: Sequence[str]) -> None:
    """Write the file that lists the folders of a crossover's runs, with the baseline first."""
    replace_file(path / CROSSOVER, msgspec.json.encode(_CrossoverIndex(format=1, runs=tuple(names))) + b"\n")


def open_crossover(path: Path) -> list[StoredRun]:
    """Open those runs of a crossover that began, with the baseline first. There must be at least two."""
    try:
        names = msgspec.json.decode(read_json_bytes(path / CROSSOVER), type=_CrossoverIndex).runs
    except JSON_ERRORS as error:
        raise PowerbenchError(f"{path / CROSSOVER} is damaged, or from a later powerbench: {error}") from error
    begun = [*names[:1], *(name for name in names[1:] if (path / name / MANIFEST).exists())]
    runs = [open_run(path / name) for name in begun]
    if len(runs) < 2:
        raise PowerbenchError(f"{path} was stopped before its second device ran. `show` opens the folders in it.")
    return runs
