"""One window's row in the table, while the program runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import FrameType

from powerbench.core.flags import Flag
from powerbench.core.window_table import STILL_OPEN
from powerbench.meter.device_sampler import DeviceSampler
from powerbench.store.window_log import WindowKind, WindowLog, WindowRow

UNNAMED = "(unnamed)"


@dataclass(slots=True, eq=False)
class Row:
    """A window's name, parent, marks and counts. A mark is first the host's time, and then moves to the GPU's."""

    name: str | None
    samplers: tuple[DeviceSampler, ...]
    by_default: bool
    """Whether the program named no device."""
    is_block: bool
    """Whether `with` or a decorator opened it, and not `start`."""
    pid: int
    number: int = 0
    parent: "Row | None" = None
    parent_is_guess: bool = False
    generator: FrameType | None = None
    """The frame of the generator that opened it, for as long as it is open."""
    start_ns: int = 0
    end_ns: int = STILL_OPEN
    is_open: bool = True
    marks_due: int = 0
    """How many of its marks a GPU has yet to reach."""
    flags: tuple[Flag, ...] = ()
    counts: Mapping[str, float] | None = None
    logs: tuple[WindowLog, ...] = ()
    """The runs that it is stored in."""
    is_stored: bool = False
    """Whether those have a version of it."""
    is_profiled: bool = False
    """Whether a step opened it while `profile` was calling that step. No run stores such a window."""

    @property
    def is_complete(self) -> bool:
        """Whether it has closed, and both its marks are final."""
        return not self.is_open and not self.marks_due

    def open_parent(self) -> "Row | None":
        """Return the nearest window around it that is still open. A task can outlast the block that began it."""
        parent = self.parent
        while parent is not None and not parent.is_open:
            parent = parent.parent
        return parent

    def as_stored(self) -> WindowRow:
        """Return the row as it stands now, in the form that a table holds."""
        kind = WindowKind(
            name=UNNAMED if self.name is None else self.name,
            cards=tuple(sampler.card for sampler in self.samplers),
            by_default=self.by_default,
            parent_is_guess=self.parent_is_guess,
            flags=(*self.flags, Flag.MARKED_ON_HOST) if self.marks_due and not self.is_open else self.flags,
        )
        parent = self.open_parent() if self.is_open else self.parent
        end_ns = max(self.end_ns, self.start_ns + 1)
        return WindowRow(kind, self.number, parent.number if parent else 0, self.start_ns, end_ns)
