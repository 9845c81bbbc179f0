"""Describes the logs that a run was imported from, and the values derived from them."""

import textwrap
from dataclasses import dataclass
from typing import Literal, NamedTuple

from powerbench.core.energy import Energy

Timing = Literal["timestamps", "coarse", "interval", "rows"]
"""This tells where the times of a log's readings come from. With `rows` they only count rows, a second for each."""
Scope = Literal["chip", "board", "module", "wall"]
"""This is the hardware that a log's power covers."""
STALE_S = 300.0
"""Prometheus repeats the last sample of a series for up to this long."""
_COVERS: dict[Scope | None, str] = {
    "chip": "It covers the chip, and not the rest of its board.",
    "board": "It covers the board, with its memory.",
    "module": "It covers the module, with its CPU.",
    "wall": "It covers all that is plugged into the meter at the wall.",
    None: "The log does not say what it covers: --scope takes chip, board, module or wall.",
}


def heading_says_averaged(heading: str | None) -> bool | None:
    """Return whether a power column's heading calls it an average (True), instant (False), or neither (None)."""
    words = (heading or "").lower()
    if "inst" in words:
        return False
    return True if "average" in words else None


@dataclass(frozen=True)
class Part:
    """The rows of one file under one kind of header. Parts follow one another on the run's clock."""

    file: str
    tool: str
    column: str | None
    """The heading of the column that power was read from, or None if the log has only a counter."""
    timing: Timing
    start_ns: int
    end_ns: int
    started: str | None = None
    """The first timestamp in ISO 8601, if it tells a date."""
    damaged: bool = False
    """Whether lines among its rows were skipped."""
    scope: Scope | None = "board"
    """The hardware that its power covers, or None if the log does not tell."""
    delay_s: float = 0.0
    """How much older than NVML's own readings the rows are, on average, because the tool relays them."""
    column_averaged: bool | None = None
    """Whether the power column is a moving average, as opposed to instant power. None if its heading does not tell."""
    scraped: bool = False
    """Whether it is a monitoring system's history, whose readings are far apart and of unknown age."""


class LabelSpan(NamedTuple):
    """A time in which a GPU's series had one value of a label, such as a pod's name. It is empty if they had none."""

    name: str
    device: int
    start_ns: int
    end_ns: int
    on_mig_instance: bool


@dataclass(frozen=True)
class Imported:
    """The logs that a run was imported from, and the notes that were made on reading them."""

    source: str
    parts: tuple[Part, ...]
    skipped_lines: int = 0
    notes: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    """The labels that a history is totalled by."""
    label_spans: tuple[LabelSpan, ...] = ()

    @property
    def power_notes(self) -> list[str]:
        """Sentences that tell which column the power is from and what it covers, for the first few kinds of log."""
        kinds = list(dict.fromkeys((part.column, part.scope) for part in self.parts if part.column))
        return [f"Power is from {textwrap.shorten(column, 200)}. {_COVERS[scope]}" for column, scope in kinds[:6]]


@dataclass(frozen=True)
class LoggedEnergy(Energy):
    """The energy of a log or a mark, with the statistics of its rows. An unknown duration is 0."""

    samples: int = 0
    """The number of rows that have power."""
    mean_w: float | None = None
    least_w: float | None = None
    left_out_s: float | None = None
    """The time within its span that it does not count, or None if the log does not tell."""

    @property
    def power_w(self) -> float | None:
        """The mean power, which is the plain mean of the rows unless the estimator gave the energy."""
        return self.mean_w
