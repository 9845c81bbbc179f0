"""A cell: one workload with one choice of inputs and settings, whose trials are averaged into one row of results."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, Literal, cast

from msgspec import Struct
from msgspec.structs import asdict

from powerbench.core.counts import Counts
from powerbench.core.formats import printable, shortened

AxisValue = bool | int | float | str | None
Regime = Literal["uncapped", "full"]
"""On so little of the chip that it stays below its power limit, or on all of it."""
BASELINE = "baseline"
"""The experiment with random inputs, which others are set against."""
UNKNOWN_SIZE = -1
"""The size of an imported cell, which its log does not tell."""


class Stage(Enum):
    """When in a run a cell is measured. Only at LOAD does a kernel run."""

    COLD = auto()
    """Once, before anything else."""
    HELD = auto()
    """Before the first load, in shuffled rounds of its own, and without waiting for power to settle."""
    LOAD = auto()
    HOT = auto()
    """At the end of each round, without waiting for power to settle."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What planning, running and analysis need to know of a cell."""

    stage: Stage = Stage.LOAD
    holds_context: bool = True
    code: Hashable = None
    """Equal for a workload's cells that run the same kernel. Their trials are kept together."""
    family: Hashable = None
    """Equal for a workload's cells that differ only in their data, and so can be set against one baseline."""
    is_baseline: bool = False
    is_reference: bool = False
    """Whether it keeps its inputs and recurs through each round, to show drift."""
    rounds: int | None = None
    """In place of the plan's, for a cell that is not a load."""
    repeats: int = 1
    """A reference's trials in each round."""
    count_s: float | None = None
    """In place of the plan's."""
    counted_ops: int | None = None
    """The ops to count, in place of a time."""
    device_bytes: int = 0
    stays_loaded: bool = False
    """Whether its job is kept, to take the inputs of its family's later trials."""
    host_bytes: int = 0
    """For making and checking one trial's inputs."""
    search_s: float = 0.0
    """About how long it takes to find its code's Setting."""
    at_cap: bool = False
    paced_by_host: bool = False
    """Whether the host sets its speed, which then moves from run to run as much as a CPU's does."""
    counts: Counts = ()
    """The work of one op, in the user's units."""
    pulses: bool = False
    """Whether its power rises and falls by design, so that a count's halves differ even when it has settled."""


@dataclass(frozen=True, kw_only=True)
class Axes:
    """What a cell ran. Each workload names its own axes, and every one is a column of the results."""

    workload: str
    experiment: str | None = None
    parameter: float | None = None
    """The value that its experiment varies."""
    inputs: Mapping[str, AxisValue] = field(default_factory=dict)
    """The axes that say what data it ran on, besides its experiment."""
    inputs_name: str = ""
    """The same in a few words."""
    op: Mapping[str, AxisValue] = field(default_factory=dict)
    """The axes that say what one op is. An op that runs on a share of the chip has `regime` and `sms` among them."""
    op_name: str = ""
    """The same in a few words, without the share of the chip."""

    def axis_columns(self) -> dict[str, AxisValue]:
        """Return every axis by the name of its column."""
        named = {"workload": self.workload, "experiment": self.experiment, "parameter": self.parameter}
        return {**named, **self.inputs, **self.op}

    @property
    def op_key(self) -> Hashable:
        """A value that is equal for cells of one op."""
        return frozenset(self.op.items())

    @property
    def regime(self) -> str | None:
        """Whether it ran on the whole chip or below the cap. None where its workload has no such choice."""
        return cast(str | None, self.op.get("regime"))

    @property
    def sms(self) -> int | None:
        """The multiprocessors that it ran on, if they were fewer than all."""
        return cast(int | None, self.op.get("sms"))

    @property
    def op_summary(self) -> str:
        """Its op in a few words, with its share of the chip."""
        if self.regime is None:
            return self.op_name
        return f"{self.op_name}, {f'{self.sms} multiprocessors' if self.sms else 'whole chip'}"

    @property
    def experiment_label(self) -> str:
        """Its experiment, with the patterns or files that the user gave it."""
        name = self.experiment or self.workload
        return printable(f"{name} [{self.inputs_name}]" if self.inputs_name else name)


@dataclass(frozen=True)
class Probe:
    """A short load of one input on one part of the chip, in the search for a Setting."""

    sms: int | None
    cell: str
    power_w: float | None
    sm_mhz: float | None
    temp_c: float | None
    time_per_op_s: float
    limited: bool
    """Whether the GPU reached its cap, reported heat, or lowered its clock."""


@dataclass(frozen=True)
class Setting:
    """How one op runs throughout a plan, as found by measuring before its first trial."""

    op: dict[str, Any]
    """In its workload's own terms."""
    regime: Regime
    """`full` also where `uncapped` was asked for and no part of the chip would do."""
    sms: int | None
    period_s: float | None = None
    """Of the rise and fall of power at the cap."""
    probes: tuple[Probe, ...] = ()


class Cell(Struct, frozen=True, kw_only=True, dict=True, forbid_unknown_fields=True, tag_field="workload"):
    """The base of each workload's cells. A subclass's fields are stored in the run, and its tag names the workload."""

    @property
    def tag(self) -> str:
        return str(self.__struct_config__.tag)

    @cached_property
    def traits(self) -> Traits:
        return Traits()

    def axes(self, settings: Sequence[Setting] = ()) -> Axes:
        """Say what the cell runs. By default, each of its fields is an axis of its op."""
        op = asdict(self)
        return Axes(workload=self.tag, op=op, op_name=", ".join(f"{name}={value}" for name, value in op.items()))

    def notes(self) -> list[str]:
        """Return what a reader of its figures must know first."""
        return []

    def label(self, numbered: bool = False) -> str:
        """Its name in a table. With `numbered`, a cell of a sweep goes by its experiment and parameter."""
        axes = self.axes()
        return axes.experiment_label if axes.parameter is None else f"{axes.experiment_label} {axes.parameter:g}"

    def op_label(self) -> str:
        """Say in words what one op is, which tells cells of one label apart."""
        return self.axes().op_name


class UnknownCell(Cell, frozen=True):
    """A stored cell of a workload that this powerbench does not have."""

    name: str
    values: str
    """Its stored fields, as text."""

    @property
    def tag(self) -> str:
        return printable(self.name)

    def axes(self, settings: Sequence[Setting] = ()) -> Axes:
        return Axes(workload=self.tag, inputs={"stored": self.values})

    def notes(self) -> list[str]:
        return [f"This powerbench does not know the workload `{self.tag}`, so only its common columns are shown."]

    def label(self, numbered: bool = False) -> str:
        return shortened(printable(f"{self.name} {self.values}".strip()), 60)
