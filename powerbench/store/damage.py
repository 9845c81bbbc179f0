"""What a stored run has lost, in words and as spans of time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from powerbench.core.clock import NS
from powerbench.core.formats import listing
from powerbench.core.run import DeviceSpan
from powerbench.store import readings
from powerbench.store.batches import Batch
from powerbench.store.files import MANIFEST, RunFile

FOREVER_NS = 2**62
_MARGIN_NS = 2 * NS
"""Sensors report late, and a window's energy also rests on the readings just outside it."""


@dataclass(frozen=True)
class Damage:
    """What is wrong with a run's files. A sound run's has nothing in it."""

    notes: tuple[str, ...] = ()
    """A sentence for each damaged file."""
    lost: tuple[DeviceSpan, ...] = ()
    """Where readings are missing."""
    in_manifest: bool = False

    def touches(self, device: int, start_ns: int, end_ns: int) -> bool:
        """Whether a window's figures would rest on readings that are missing."""
        return any(span.device == device and span.start_ns < end_ns and start_ns < span.end_ns for span in self.lost)

    def spared(self, device: int, start_ns: int, end_ns: int) -> Iterator[tuple[int, int]]:
        """The parts of a window that the loss of readings does not touch."""
        for span in sorted(span for span in self.lost if span.device == device):
            if start_ns < min(span.start_ns, end_ns):
                yield start_ns, min(span.start_ns, end_ns)
            start_ns = max(start_ns, span.end_ns)
        if start_ns < end_ns:
            yield start_ns, end_ns


def manifest_notes(intact: bool) -> list[str]:
    return [] if intact else [f"{MANIFEST} has changed since it was written, so any name or figure may be wrong."]


def marks_notes(path: Path, damaged_lines: Sequence[int], sound: int, recorded: int) -> list[str]:
    if not path.exists():
        return [f"{path.name} is missing."]
    found = []
    if damaged_lines:
        found.append(f"is damaged on line{'s' if damaged_lines[1:] else ''} {listing(list(map(str, damaged_lines)))}")
    if sound < recorded:
        found.append(f"has lost {recorded - sound:,} of its {recorded:,} {path.stem}")
    return [f"{path.name} {', and '.join(found)}."] if found else []


def readings_notes(path: Path, sound: Sequence[Batch], written: int) -> list[str]:
    if not path.exists():
        return [f"{path.name} is missing."]
    if len(sound) == written:
        return []
    at = next((before.end for before, after in _holes(sound, written)), 0)
    return [
        f"{path.name} is damaged or cut short after byte {at:,}, and has lost {written - len(sound):,} of its "
        f"{written:,} batches of readings. Figures that need them are left out."
    ]


def lost_spans(
    file: RunFile, sound: Sequence[Batch], written: int, indexed: Sequence[DeviceSpan], devices: int
) -> tuple[DeviceSpan, ...]:
    """What the missing batches covered: by an import's index, or else all time between their neighbours."""
    spans: list[DeviceSpan] = []
    for before, after in _holes(sound, written):
        if len(indexed) == written:
            spans += indexed[before.number + 1 : after.number]
        else:
            start_ns = max(times_ns(file, before), default=-FOREVER_NS)
            end_ns = min(times_ns(file, after), default=FOREVER_NS)
            spans += (DeviceSpan(device, start_ns, end_ns) for device in range(devices))
    return tuple(DeviceSpan(device, start_ns - _MARGIN_NS, end_ns + _MARGIN_NS) for device, start_ns, end_ns in spans)


def _holes(sound: Sequence[Batch], written: int) -> Iterator[tuple[Batch, Batch]]:
    """The batches before and after each series of missing ones. An empty batch stands for an end of the file."""
    neighbours = pairwise([Batch(-1, 0, 0), *sound, Batch(written, 0, 0)])
    return ((before, after) for before, after in neighbours if after.number > before.number + 1)


def times_ns(file: RunFile, batch: Batch) -> list[int]:
    decoded = readings.decode_batches(file, [batch] if batch.end else [])
    return [t_ns for each in decoded for t_ns in each["t_ns"].to_pylist()]
