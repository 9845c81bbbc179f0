"""What a profile stores: the step, idle states, and the replays of its operators."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta, Struct

from powerbench.core.cell import Axes, Cell, Traits
from powerbench.core.costs import Demand
from powerbench.core.counts import Counts
from powerbench.core.flags import Flag
from powerbench.core.formats import printable
from powerbench.core.setting import Setting

Phase = Literal["forward", "backward", "optimizer"]
PHASES: tuple[Phase, ...] = ("forward", "backward", "optimizer")
NO_MODULE = "(no module)"
OPTIMIZER = "(optimizer)"
"""These stand for the module of an operator that runs in none."""
SHORT_CALL_S = 1e-5
"""A kernel this short is mostly the gap between kernels, and draws less than a long one."""
WindowPath = tuple[str, ...]
"""The names of the `measure` windows that a step has open, the outermost first."""


class Traffic(Struct, frozen=True, kw_only=True):
    """The bytes that one call moves, and what is known of their cost."""

    moved_bytes: Annotated[int, Meta(ge=0)]
    """The size of the tensors that it reads and writes."""
    uniform_share: Annotated[float, Meta(ge=0, le=1)]
    """The share of its numbers that equal the commonest in their tensor, as zeros often do. They flip fewer bits."""


class Shape(Struct, frozen=True, kw_only=True):
    """A step's calls of one operator, in one phase, on tensors of the same shapes and types."""

    operator: str
    shape: str
    phase: Phase
    kind: str
    calls: tuple[tuple[str, Annotated[int, Meta(gt=0)]], ...]
    """How many calls each module made."""
    windows: tuple[WindowPath, ...] = ()
    """The windows that each entry of `calls` was made in. It is empty if none was made in any."""
    time_s: Annotated[float, Meta(gt=0)] | None = None
    """The time of one call, replayed with no pause."""
    restore_s: Annotated[float, Meta(ge=0)] = 0.0
    """The further time that its replay takes before each call, to put back the inputs that the call overwrites."""
    traffic: Traffic | None = None
    """It is None for a shape that was not replayed, and in the profiles of earlier releases."""
    demand: Demand | None = None
    """The work that one call cannot do without, where its shapes tell that."""
    not_replayed: str | None = None
    """Why it was not replayed, and so has no values."""

    def __post_init__(self) -> None:
        if self.windows and len(self.windows) != len(self.calls):
            raise ValueError("a shape's windows do not match its calls")

    @property
    def count(self) -> int:
        """How many of these calls one step makes, in all its modules."""
        return sum(count for _, count in self.calls)

    @property
    def total_s(self) -> float:
        """The time of all these calls in one step, or 0 if they were not timed."""
        return self.count * (self.time_s or 0.0)


class ProfileCell(Cell, frozen=True, tag="profile"):
    """One thing that a profile measures: the step, an idle state, or a replay of some of its operators.

    An op of the step is one call. An op of a replay is all of its shapes' calls in one step, with their pauses.
    """

    role: Literal["step", "idle", "pause", "replay", "restore", "together"]
    """A replay that puts inputs back before its calls has a cell `restore`, which does only that.

    A step at the power limit has a cell `together`: the replays in graphs, or stand-ins, with no pauses.
    """
    name: str
    shapes: tuple[Shape, ...] = ()
    """Those that it replays. The step has those that are not replayed."""
    paused: bool = False
    """Whether a pause follows its calls."""
    part: int = 0
    """Cells of one part take turns, so the card is as warm for each. Part 0 is the step's."""
    replay_cell: int | None = None
    """For a cell `restore`: the index of its replay's cell."""
    restore_s: float = 0.0
    """For the cell `together`: the time that one op spends putting inputs back."""
    step_calls: int | None = None
    """For the step: how often it was called in all."""
    restores_state: bool = False
    """For the step: whether the profile put back what its calls changed. Earlier releases did not."""
    counts: Counts = ()
    """For the step: the work of one call."""
    paced_by_host: bool = False
    flags: tuple[Flag, ...] = ()

    @cached_property
    def traits(self) -> Traits:
        """What a session and a report must know of this cell: its counts, and what sets its pace."""
        return Traits(paced_by_host=self.paced_by_host, counts=self.counts, pulses=True)

    def axes(self, settings: Sequence[Setting] = ()) -> Axes:
        return Axes(workload="profile", op={"kernel": self.label()})

    def label(self, numbered: bool = False) -> str:
        if self.role != "replay":
            return printable(self.name)
        return printable(f"replay{' with pauses' if self.paused else ''}: {self.name}")
