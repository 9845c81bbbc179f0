"""Defines the stored cell of `bench --command`, which is one shell command at one value of each parameter."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import Struct

from powerbench.benchmarking.cell import BenchCell, Values
from powerbench.core.cell import Axes, Traits
from powerbench.core.setting import Setting

FileStamps = tuple[tuple[str, int, int], ...]
"""The path, the size and the time of the last change of some files."""


class CommandOptions(Struct, frozen=True, kw_only=True):
    """The options that only commands have. They are stored, so that a resumed run has the same ones."""

    directory: str
    warmup: int
    runs: int | None
    """The number of rounds, or None to go by precision and time."""
    window: str | None
    """The name of the marked window to measure, or None for the whole command."""


class CommandCell(BenchCell, frozen=True, kw_only=True, tag="command"):
    """One shell command to measure, at one value of each parameter."""

    command: str
    """The command as it was given, with the parameters' names in braces."""
    command_options: CommandOptions
    files: FileStamps | None = None
    """The files that it names and does not change, which a resumed run must find the same. None until it has run."""
    marks_note: str | None = None
    """The first thing that was wrong with its marks."""

    @property
    def pattern(self) -> None:
        """A parameter is only text, even if it is named `pattern`."""
        return None

    @property
    def values_without_pattern(self) -> Values:
        return self.values

    @property
    def traits(self) -> Traits:
        return replace(super().traits, settles=False)

    def axes(self, settings: Sequence[Setting] = ()) -> Axes:
        return replace(super().axes(settings), workload=self.tag)

    def notes(self) -> list[str]:
        return [f"In {self.label()}: {self.marks_note}"] if self.marks_note else []
