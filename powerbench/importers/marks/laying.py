"""Lays a file of marks on a stored recording, as windows. The run's files stay as they are."""

import platform
import tempfile
from contextlib import closing
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path

from powerbench.core.clock import NS, Span
from powerbench.core.device import SensorFacts
from powerbench.core.errors import LogError
from powerbench.core.formats import listing, printable
from powerbench.core.imported import Part
from powerbench.core.text import decode
from powerbench.core.window_table import MeasuredWindows
from powerbench.importers.marks.placing import place_marks
from powerbench.importers.marks.reading import marks_bytes, read_marks
from powerbench.importers.readings.parts import LogPart, iso_date
from powerbench.marks.lines import BadMarkError, Mark, parse_mark
from powerbench.marks.windows import MarkedWindows
from powerbench.results.imported import marks_table
from powerbench.store.files import writing
from powerbench.store.measured import LogFolder, read_measured
from powerbench.store.stored_run import StoredRun
from powerbench.store.window_log import WindowLog

_LINES_SAMPLED = 50


def with_marks(stored: StoredRun, path: Path, zone: tzinfo | None) -> StoredRun:
    """Return a recording whose windows are the marks in a file, in place of any that it stored.

    The file is CSV, as `import` takes it, or has the lines that a program writes to POWERBENCH_MARKS.
    """
    if stored.joins_attempts:
        raise LogError(f"{stored.path} joins several attempts of a job, which have no one clock to place marks by")
    data = marks_bytes(path)
    lines = decode(data).encode(errors="replace").splitlines(keepends=True)
    if not any(map(bytes.strip, lines)):
        raise LogError(f"{path} is empty, so it has no marks")
    if any(map(_is_mark_line, lines[:_LINES_SAMPLED])):
        windows = _windows_of_lines(stored, lines)
    else:
        windows = _windows_of_csv(stored, path, data, zone)
    if not len(windows.label):
        raise LogError(" ".join([f"{path} has no window that lies within the recording.", *windows.notes[:1]]))
    if stored.measured.labels:
        windows = replace(windows, notes=(*windows.notes, "The marks are shown in place of the run's own windows."))
    return replace(stored, measured=windows)


def _parsed(line: bytes) -> Mark | None:
    """Return the mark in a line, or None if it has none."""
    try:
        return parse_mark(line)
    except BadMarkError:
        return None


def _is_mark_line(line: bytes) -> bool:
    """Whether a line is one that a program writes. With no time it may as well be a row, such as `end of run,3,4`."""
    if (mark := _parsed(line)) is None:
        return False
    return mark.unix_time is not None or len(mark.name.split()) == 1 == len(mark.name.replace(";", ",").split(","))


def _windows_of_lines(stored: StoredRun, lines: list[bytes]) -> MeasuredWindows:
    """Return the windows of a program's lines, by way of the same files that `exec` would have stored them in."""
    span = Span(*stored.span_ns)
    cards = {str(device): device for device in range(len(stored.manifest.devices))}
    # Editors often leave out the last line end. An `end` is whole if it names an open window, but a count may be cut.
    last_mark = _parsed(lines[-1])
    is_finished = lines[-1].endswith((b"\n", b"\r")) or (last_mark is not None and last_mark.verb == "end")
    *lines, unfinished_line = [*lines, b""] if is_finished else lines
    with writing(Path("a temporary folder")), tempfile.TemporaryDirectory(prefix="powerbench-windows-") as name:
        folder = Path(name)
        with closing(WindowLog(folder)) as log:
            windows = MarkedWindows(log, tuple(cards))
            for line in lines:
                windows.add_line(line.rstrip(b"\r\n"), None, span, stored.manifest.stretches[0].wall_offset_ns)
            windows.end_file(unfinished_line)
        described = LogFolder(folder, {}, platform.node(), cards, span.start_ns, span.end_ns, shift_ns=0)
        return read_measured(folder, [described])


def _windows_of_csv(stored: StoredRun, path: Path, data: bytes, zone: tzinfo | None) -> MeasuredWindows:
    """Return the windows of a CSV file, whose plain seconds count from the start of the recording or its command."""
    start_ns, end_ns = stored.counted_spans[0][0], stored.span_ns[1]
    origin_s = (start_ns + stored.manifest.stretches[0].wall_offset_ns) / NS
    part = Part(str(stored.path), "powerbench", None, "timestamps", start_ns, end_ns, iso_date(origin_s, "utc"))
    as_log = LogPart(
        stored=part,
        gpus={},
        device_name="",
        sensor_facts=SensorFacts(),
        clock_kind="utc",
        origins_s=(origin_s,),
        mig_rows=0,
        left_out=[],
        notes=[],
    )
    marks = place_marks(read_marks(path, day_first=None, data=data), [as_log], zone)
    inside = [mark for mark in marks if start_ns <= mark.start_ns and mark.end_ns <= end_ns]
    windows = marks_table(inside, len(stored.manifest.devices))
    if len(inside) == len(marks):
        return windows
    outside = dict.fromkeys(mark.name for mark in marks if mark.start_ns < start_ns or mark.end_ns > end_ns)
    note = (
        f"Marks that reach outside the recording's {as_log.length_s:,.3f} s are left out: "
        f"{printable(listing(outside, most=3))}."
    )
    return replace(windows, notes=(note,))
