"""The two memory workloads: `hold`, which runs no kernel, and `flip`."""

from collections.abc import Iterator, Sequence
from typing import Annotated, get_args

from msgspec import Meta, Struct

from powerbench.campaign.plan_schema import Axis, Iterations, PlanFile, Points, Rounds, evenly_spaced, values
from powerbench.campaign.rig import Rig
from powerbench.campaign.workload import Workload
from powerbench.workloads.memory.cell import FlipCell, Hold, HoldCell
from powerbench.workloads.memory.work import WORD_BYTES, Memory

_Bytes = Annotated[int, Meta(ge=4, le=2**38, multiple_of=4)]
_STUDY_FLIPS = 10_000
_STUDY_HELD_BYTES = 4 << 30
_STUDY_FLIPPED_BYTES = 1 << 30
_SMALL_DEVICE_BYTES = 1 << 20
"""The default size where the host's cores do the work: on a CPU, or on the simulated GPU."""


class HoldEntry(Struct, forbid_unknown_fields=True):
    """The keys of one [[hold]] table in a plan."""

    experiment: Axis[Hold] = None
    size_bytes: _Bytes | None = None
    hold_s: Annotated[float, Meta(ge=0.01, le=3600)] = 1.5
    rounds: Rounds | None = None


class FlipEntry(Struct, forbid_unknown_fields=True):
    """The keys of one [[flip]] table in a plan."""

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
                size_bytes = 0 if name == "idle" else entry.size_bytes or _default_bytes(_STUDY_HELD_BYTES, rig)
                yield HoldCell(
                    experiment=name, size_bytes=size_bytes, hold_s=entry.hold_s, rounds=entry.rounds or file.rounds
                )

    def work(self, cell: HoldCell, seed: int) -> Memory | None:
        if not cell.size_bytes:
            return None
        return Memory(words=cell.size_bytes // WORD_BYTES, fill=0xFF if cell.experiment == "16-ones" else 0, mask=0)


class FlipWorkload(Workload[FlipCell]):
    """Flips the low bits of every word of some memory, as a plan's [[flip]] tables ask."""

    entry_type = FlipEntry

    def cells(self, entries: Sequence[FlipEntry], file: PlanFile, rig: Rig) -> Iterator[FlipCell]:
        for entry in entries:
            iterations = _STUDY_FLIPS if entry.iterations == "study" else entry.iterations
            size_bytes = entry.size_bytes or _default_bytes(_STUDY_FLIPPED_BYTES, rig)
            for bits in evenly_spaced(range(33) if entry.bits is None else values(entry.bits), entry.points):
                yield FlipCell(bits=bits, size_bytes=size_bytes, iterations=iterations)

    def work(self, cell: FlipCell, seed: int) -> Memory:
        return Memory(words=cell.size_bytes // WORD_BYTES, fill=0, mask=(1 << cell.bits) - 1)


def _default_bytes(study_bytes: int, rig: Rig) -> int:
    """Return the size of memory to use where a plan names none: the published study's, or less on a small device.

    It is at most a quarter of the card's memory, which is all that OpenCL need allocate at once.
    """
    if rig.is_small:
        return _SMALL_DEVICE_BYTES
    quarter_mib = (rig.device.memory_bytes or 2**63) // 4 // 2**20
    return min(study_bytes, quarter_mib * 2**20)
