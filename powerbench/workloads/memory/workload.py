"""The two memory workloads: `hold`, which runs no kernel, and `flip`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal, get_args

from msgspec import Meta, Struct

from powerbench.campaign.plan_schema import Axis, Iterations, PlanFile, Points, Rounds, evenly_spaced, values
from powerbench.core.cell import UNKNOWN_SIZE, Axes, Cell, Setting, Stage, Traits
from powerbench.core.formats import in_bytes
from powerbench.workloads.memory.work import Memory
from powerbench.workloads.protocol import Varied, Workload

if TYPE_CHECKING:
    from powerbench.campaign.rig import Rig
    from powerbench.report.figures.panels import Group
    from powerbench.results.loading import LoadedRun

Hold = Literal["16-ones", "17-zeros", "idle"]
FLIPS = "18-bit-flips"
_Bytes = Annotated[int, Meta(ge=4, le=2**38, multiple_of=4)]
_STUDY_FLIPS = 10_000


class HoldEntry(Struct, forbid_unknown_fields=True):
    experiment: Axis[Hold] = None
    size_bytes: _Bytes | None = None
    hold_s: Annotated[float, Meta(ge=0.01, le=3600)] = 1.5
    rounds: Rounds | None = None


class FlipEntry(Struct, forbid_unknown_fields=True):
    bits: Axis[Annotated[int, Meta(ge=0, le=32)]] = None
    points: Points | None = None
    size_bytes: _Bytes | None = None
    iterations: Iterations | None = None


class HoldCell(Cell, frozen=True, tag="hold"):
    """Memory held with no kernel running. `idle` holds none."""

    experiment: Hold
    size_bytes: int
    hold_s: float
    rounds: int

    @cached_property
    def traits(self) -> Traits:
        return Traits(
            stage=Stage.HELD,
            family="all",
            is_baseline=self.experiment == "idle",
            rounds=self.rounds,
            count_s=self.hold_s,
            device_bytes=self.size_bytes,
        )

    def axes(self, settings: Sequence[Setting] = ()) -> Axes:
        return Axes(workload="memory", experiment=self.experiment, size_bytes=_known(self.size_bytes))

    def label(self, numbered: bool = False) -> str:
        if self.size_bytes == UNKNOWN_SIZE:
            return self.experiment
        return f"{self.experiment}, {in_bytes(self.size_bytes) if self.size_bytes else 'nothing'} held"


class FlipCell(Cell, frozen=True, tag="flip"):
    """Passes over memory that flip the lowest `bits` of each word."""

    bits: int
    size_bytes: int
    iterations: int | None = None

    @cached_property
    def traits(self) -> Traits:
        return Traits(
            family=self.size_bytes,
            is_baseline=self.bits == 0,
            counted_ops=self.iterations,
            device_bytes=self.size_bytes,
            stays_loaded=True,
        )

    def axes(self, settings: Sequence[Setting] = ()) -> Axes:
        return Axes(workload="memory", experiment=FLIPS, parameter=float(self.bits), size_bytes=_known(self.size_bytes))

    def op_label(self) -> str:
        return "" if self.size_bytes == UNKNOWN_SIZE else in_bytes(self.size_bytes)


class HoldWorkload(Workload[HoldCell]):
    cell_type, entry_type, title = HoldCell, HoldEntry, "held memory"

    def cells(self, entries: Sequence[HoldEntry], file: PlanFile, rig: Rig) -> Iterator[HoldCell]:
        for entry in entries:
            for name in values(entry.experiment or list(get_args(Hold))):
                size = 0 if name == "idle" else entry.size_bytes or _fitting(4 << 30, rig)
                yield HoldCell(
                    experiment=name, size_bytes=size, hold_s=entry.hold_s, rounds=entry.rounds or file.rounds
                )

    def work(self, cell: HoldCell, seed: int) -> Memory | None:
        return Memory(cell.size_bytes // 4, 0xFF if cell.experiment == "16-ones" else 0, 0) if cell.size_bytes else None


class FlipWorkload(Workload[FlipCell]):
    cell_type, entry_type, title, op_phrase = FlipCell, FlipEntry, "bit flips", "a pass over"

    def cells(self, entries: Sequence[FlipEntry], file: PlanFile, rig: Rig) -> Iterator[FlipCell]:
        for entry in entries:
            iterations = _STUDY_FLIPS if entry.iterations == "study" else entry.iterations
            for bits in evenly_spaced(range(33) if entry.bits is None else values(entry.bits), entry.points):
                yield FlipCell(bits=bits, size_bytes=entry.size_bytes or _fitting(1 << 30, rig), iterations=iterations)

    def work(self, cell: FlipCell, seed: int) -> Memory:
        return Memory(cell.size_bytes // 4, 0, (1 << cell.bits) - 1)

    def varied(self, experiment: str) -> Varied:
        return Varied("Bits flipped in memory", "bits flipped in each word")

    def figures(self, runs: Sequence[LoadedRun]) -> list[Group]:
        from powerbench.report.figures.sweeps import families, sweep_group

        return sweep_group("flips", "Memory", families(runs, self), "pass")


def _known(size_bytes: int) -> int | None:
    return None if size_bytes == UNKNOWN_SIZE else size_bytes


def _fitting(size_bytes: int, rig: Rig) -> int:
    """The study's size, or a quarter of a small card, which is all that OpenCL need allocate at once."""
    return 1 << 20 if rig.is_small else min(size_bytes, (rig.device.memory_bytes or 2**63) >> 22 << 20)
