"""Writes an imported log as a run, all at once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from powerbench.core.run import DeviceSpan, Manifest, Trial, Window
from powerbench.core.trace import Series
from powerbench.store import readings
from powerbench.store.batches import with_checksum
from powerbench.store.files import MANIFEST, READINGS, replace_file, writing
from powerbench.store.manifest import Contents, write_manifest
from powerbench.store.marks import mark_line, marks_file_name
from powerbench.store.writer import this_invocation


def write_imported(
    path: Path, manifest: Manifest, series: Iterable[tuple[int, int, Series]], marks: Sequence[Trial] | Sequence[Window]
) -> None:
    """Write a run into an empty directory, which a failure leaves empty. The manifest comes last.

    Each item of `series` is a device's index, a channel, and all of that channel's readings.
    """
    marks_path = path / marks_file_name(manifest)
    spans: list[DeviceSpan] = []
    try:
        with writing(path / READINGS), (path / READINGS).open("xb") as file:
            file.write(readings.HEADER)
            for message, span in readings.encode_series(series):
                file.write(with_checksum(message, len(spans)))
                spans.append(span)
        replace_file(marks_path, b"".join(mark_line(mark, len(spans)) for mark in marks))
        contents = Contents(batches=len(spans), marks=len(marks), spans=tuple(spans))
        write_manifest(path, replace(manifest, stretches=(this_invocation(start_ns=0, offset_ns=0),)), contents)
    except BaseException:
        if not (path / MANIFEST).exists():
            for written in (path / READINGS, marks_path):
                written.unlink(missing_ok=True)
        raise
