"""What a workload has to say of a run, in sentences and tables, for a terminal or a page to show."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    # `predict` prints tables too, and should not wait for pyarrow.
    from powerbench.results.records import CellResult


class Table(NamedTuple):
    """Rows of text under a header."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Sequence[int] = (0,)
    """The columns that are aligned on the left."""

    def shown(self) -> list[int]:
        """Return the indices of the columns to show: the first, and any other that has something in it."""
        columns = range(len(self.header))
        return [column for column in columns if column == 0 or any(row[column] not in ("", "-") for row in self.rows)]


@dataclass(frozen=True)
class Section:
    """A table that a workload adds to a report. A page shows it under its caption, and a terminal after its text."""

    caption: str
    text: str
    table: Table | None = None


@dataclass
class Summary:
    """A workload's findings on one run."""

    findings: list[str] = field(default_factory=list)
    highlights: list[str] = field(default_factory=list)
    """More findings for a page, whose tables come last."""
    sections: list[Section] = field(default_factory=list)
    listed: list["CellResult"] = field(default_factory=list)
    """The cells that its sections list, which the common table then leaves out."""
    controls: list[str] = field(default_factory=list)
    """Sentences on how the workload held conditions steady."""
    facts: dict[str, str] = field(default_factory=dict)
    """What `compare` lists, where two runs differ in it."""
