"""Describes what a stored run has lost, in words and as spans of time."""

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
"""The end of a span that has none. It still fits 64 bits when a clock's shift is added."""
_MARGIN_NS = 2 * NS
"""How far a loss reaches beyond its readings. Sensors report late, and a window also uses the readings just outside."""


@dataclass(frozen=True)
class Damage:
    """What is wrong with a run's files. It is empty for an undamaged run."""

    notes: tuple[str, ...] = ()
    """A sentence for each damaged file."""
    lost: tuple[DeviceSpan, ...] = ()
    """Where readings are missing."""
    in_manifest: bool = False

    def touches(self, device: int, start_ns: int, end_ns: int) -> bool:
        """Whether a window's values would rest on readings that are missing."""
        return any(span.device == device and span.start_ns < end_ns and start_ns < span.end_ns for span in self.lost)

    def touches_any(self, start_ns: int, end_ns: int) -> bool:
        """Whether the values of a trial, which covers all of its run's devices, would rest on missing readings."""
        return any(self.touches(span.device, start_ns, end_ns) for span in self.lost)

    def spared(self, device: int, start_ns: int, end_ns: int) -> Iterator[tuple[int, int]]:
        """Yield the start and end of each part of a window that has lost no readings."""
        for span in sorted(span for span in self.lost if span.device == device):
            if start_ns < min(span.start_ns, end_ns):
                yield start_ns, min(span.start_ns, end_ns)
            start_ns = max(start_ns, span.end_ns)
        if start_ns < end_ns:
            yield start_ns, end_ns


def manifest_notes(intact: bool) -> list[str]:
    """Return a sentence for the user if a manifest does not match its checksum, and else none."""
    return [] if intact else [f"{MANIFEST} has changed since it was written, so any name or figure may be wrong."]


def marks_notes(path: Path, damaged_lines: Sequence[int], valid_count: int, written_count: int) -> list[str]:
    """Return a sentence for the user if a file of marks is missing, damaged or cut short, and else none."""
    if not path.exists():
        return [f"{path.name} is missing."]
    problems = []
    if damaged_lines:
        noun = "lines" if len(damaged_lines) > 1 else "line"
        problems.append(f"is damaged on {noun} {listing(list(map(str, damaged_lines)))}")
    if valid_count < written_count:
        problems.append(f"has lost {written_count - valid_count:,} of its {written_count:,} {path.stem}")
    return [f"{path.name} {', and '.join(problems)}."] if problems else []


def readings_notes(path: Path, valid: Sequence[Batch], written_count: int) -> list[str]:
    """Return a sentence for the user if a file of readings is missing or has lost batches, and else none."""
    if not path.exists():
        return [f"{path.name} is missing."]
    if len(valid) == written_count:
        return []
    valid_bytes = next((before.end for before, _ in _holes(valid, written_count)), 0)
    return [
        f"{path.name} is damaged or cut short after byte {valid_bytes:,}, and has lost {written_count - len(valid):,} "
        f"of its {written_count:,} batches of readings. Figures that need them are left out."
    ]


def lost_spans(
    readings_file: RunFile,
    *,
    valid: Sequence[Batch],
    written_count: int,
    batch_spans: Sequence[DeviceSpan],
    device_count: int,
) -> tuple[DeviceSpan, ...]:
    """Return the spans of time that the lost batches of a file covered, with a margin on both sides.

    An import records each batch's span, in `batch_spans`. In any other run, all devices are taken to have lost all the
    time between the valid batches around a hole.
    """
    spans: list[DeviceSpan] = []
    for before, after in _holes(valid, written_count):
        if len(batch_spans) == written_count:
            spans += batch_spans[before.number + 1 : after.number]
        else:
            start_ns = max(times_ns(readings_file, before), default=-FOREVER_NS)
            end_ns = min(times_ns(readings_file, after), default=FOREVER_NS)
            spans += (DeviceSpan(device, start_ns, end_ns) for device in range(device_count))
    return tuple(DeviceSpan(device, start_ns - _MARGIN_NS, end_ns + _MARGIN_NS) for device, start_ns, end_ns in spans)


def _holes(valid: Sequence[Batch], written_count: int) -> Iterator[tuple[Batch, Batch]]:
    """Yield the batches before and after each series of lost ones. An empty batch stands for an end of the file."""
    file_start = Batch(number=-1, start=0, end=0)
    file_end = Batch(number=written_count, start=0, end=0)
    for before, after in pairwise([file_start, *valid, file_end]):
        if after.number > before.number + 1:
            yield before, after


def times_ns(readings_file: RunFile, batch: Batch) -> list[int]:
    """Return the time of every reading in a batch."""
    if batch.start == batch.end:
        return []
    (record_batch,) = readings.decode_batches(readings_file, [batch])
    return list(record_batch["t_ns"].to_pylist())
