"""The two memory workloads: `hold`, which runs no kernel, and `flip`."""

from collections.abc import Iterator, Sequence
from typing import Annotated, get_args

from msgspec import Meta, Struct

from powerbench.campaign.plan_schema import Axis, Iterations, PlanFile, Points, Rounds, evenly_spaced, values
from powerbench.campaign.rig import Rig
from powerbench.campaign.workload import Workload
from powerbench.workloads.memory.cell import FlipCell, Hold, HoldCell
from powerbench.workloads.memory.work import Memory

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


class HoldWorkload(Workload[HoldCell]):
    """Holds memory of one value on the device, as a plan's [[hold]] tables ask."""

    entry_type = HoldEntry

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
    """Flips the low bits of every word of some memory, as a plan's [[flip]] tables ask."""

    entry_type = FlipEntry

    def cells(self, entries: Sequence[FlipEntry], file: PlanFile, rig: Rig) -> Iterator[FlipCell]:
        for entry in entries:
            iterations = _STUDY_FLIPS if entry.iterations == "study" else entry.iterations
            for bits in evenly_spaced(range(33) if entry.bits is None else values(entry.bits), entry.points):
                yield FlipCell(bits=bits, size_bytes=entry.size_bytes or _fitting(1 << 30, rig), iterations=iterations)

    def work(self, cell: FlipCell, seed: int) -> Memory:
        return Memory(cell.size_bytes // 4, 0, (1 << cell.bits) - 1)


def _fitting(size_bytes: int, rig: Rig) -> int:
    """The study's size, or a quarter of a small card, which is all that OpenCL need allocate at once."""
    return 1 << 20 if rig.is_small else min(size_bytes, (rig.device.memory_bytes or 2**63) >> 22 << 20)
