"""Lines of marks become rows of the table of windows. Their times are given, so nothing here depends on speed."""

import platform
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from powerbench.core.clock import NS, Span
from powerbench.core.flags import Flag
from powerbench.core.trace import Channel
from powerbench.marks.lines import MarkTime
from powerbench.marks.windows import MarkedWindows
from powerbench.meter.spool import ReadingSpool
from powerbench.store.measured import LogFolder, read_measured
from powerbench.store.window_log import WindowLog

SPAN = Span(0, 100 * NS)


def table(*lines, unfinished=b""):
    """A line is a text, or a text with the second at which it was seen and the error of that."""
    with tempfile.TemporaryDirectory() as name:
        with closing(WindowLog(Path(name))) as log:
            windows = MarkedWindows(log, ("card",))
            for line in lines:
                text, *seen_s = (line,) if isinstance(line, str) else line
                seen = MarkTime(*(round(seconds * NS) for seconds in seen_s)) if seen_s else None
                windows.add_line(text.encode(), seen, SPAN, wall_offset_ns=0)
            windows.end_file(unfinished)
        return read_measured(Path(name), [LogFolder(Path(name), {}, platform.node(), {"card": 0}, 0, SPAN.end_ns, 0)])


def spans(windows):
    paths = ["/".join(windows.labels[label].path) for label in windows.label]
    return list(zip(paths, (windows.start_ns / NS).tolist(), (windows.end_ns / NS).tolist(), strict=True))


def test_windows_nest_and_count():
    windows = table(
        *("1.000 begin epoch 1", "2,000  begin\tstep\r", "count tokens 5", "count tokens 2.5e1", "", "3.000 end step"),
        *("count files 1", "4.000 end epoch 1"),
    )
    assert spans(windows) == [("epoch 1", 1, 4), ("epoch 1/step", 2, 3)]
    assert {unit: (*rows, *amounts) for unit, (rows, amounts) in windows.counts.items()} == {
        "tokens": (1, 30),
        "files": (0, 1),
    }
    assert (windows.notes, [label.flags for label in windows.labels]) == ((), [(), ()])


def test_a_name_matches_however_its_accents_are_stored():
    windows = table("1.0 begin cafe\u0301", "2.0 end caf\u00e9")
    assert (spans(windows), windows.notes) == ([("caf\u00e9", 1, 2)], ())


def test_peers_lie_side_by_side_and_a_window_leaves_one_that_it_outlasts():
    peers = table("1.0 begin job 1", "2.0 begin job 2", "3.0 end job 2", "4.0 end job 1")
    assert spans(peers) == [("job 1", 1, 4), ("job 2", 2, 3)]
    crossed = table("1.0 begin all", "2.0 begin a", "3.0 begin b", "4.0 end a", "5.0 end b", "6.0 end all")
    assert spans(crossed) == [("all", 1, 6), ("all/a", 2, 4), ("all/b", 3, 5)]


def test_a_late_line_does_not_lie_in_a_window_that_began_after_its_time():
    windows = table("5.000 begin save", "1.000 begin kernel", "2.000 end kernel", "6.000 end save")
    assert spans(windows) == [("save", 5, 6), ("kernel", 1, 2)]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("start solve", "a mark is `begin NAME`"),
        ("begin", "a mark is `begin NAME`"),
        ("2.0 end other", "no window of that name is open"),
        ("0.5 end solve", "before that of its `begin`"),
        ("2000.0 end solve", "outside the run"),
        ("9" * 900 + " end solve", "outside the run"),
        ("end solve", "it has no time"),
        ("2.0 begin " + "x" * 201, "at most 200 characters"),
        ("2.0 begin " + "x" * 1001, "over 1,000 bytes"),
        *((f"count tokens {amount}", "a number from 0") for amount in ("", "-1", "nan", "1e999", "1,000", "1 2")),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_line_is_named_and_skipped(line, reason):
    windows = table("1.000 begin solve", line, "3.000 end solve")
    (note,) = windows.notes
    assert note.startswith(f"Line 2 of the marks, “{line[:10]}")
    assert reason in note
    assert (spans(windows), windows.counts) == ([("solve", 1, 3)], {})


def test_what_is_unfinished_is_left_out_and_named():
    windows = table("count a 1", "1.0 begin job", "2.0 begin step", "3.0 end step", unfinished=b"count tokens 51")
    assert (spans(windows), windows.counts) == ([("job/step", 2, 3)], {})
    for note, words in zip(windows.notes, ("no window is open", "no line end", "never ended"), strict=True):
        assert words in note


def test_notes_and_open_windows_are_limited():
    notes = table(*["1.0 begin a"] * 1100).notes
    assert (len(notes), notes[5]) == (7, "In all, 100 lines of marks are skipped.")


@pytest.mark.parametrize(
    ("lines", "is_flagged"),
    [
        ([("begin a", 1, 0.0025), ("end a", 2, 0.0025)], False),
        ([("begin a", 1, 0.0025), ("end a", 1.05, 0.0025)], True),
        ([("begin a", 1, 0.0025), ("end a", 2, 0.4)], True),
        (["1 begin a", "3 end a"], True),
        (["1.000 begin a", "1.100 begin b", "9.000 end b", "2.000 end a"], True),
    ],
)
def test_a_window_whose_marks_are_timed_roughly_is_flagged(lines, is_flagged):
    windows = table(*lines)
    assert (Flag.MARKED_ON_HOST in windows.labels[windows.label[0]].flags) == is_flagged


@given(st.lists(st.tuples(st.sampled_from(["begin", "end"]), st.sampled_from("abc"), st.integers(1, 9)), min_size=25))
def test_whatever_is_written_a_window_lies_within_its_parent(marks):
    windows = table(*(f"{second} {verb} {name}" for verb, name, second in marks))
    inner = np.flatnonzero(windows.parent >= 0)
    assert (windows.end_ns > windows.start_ns).all()
    assert (windows.start_ns[windows.parent[inner]] <= windows.start_ns[inner]).all()
    # A window with no length is stored with one nanosecond.
    assert (windows.end_ns[windows.parent[inner]] >= windows.end_ns[inner] - 1).all()


def test_the_spool_gives_back_every_reading_of_each_device():
    with closing(ReadingSpool(2)) as spool:
        for t_ns in range(5000):
            spool.add(t_ns % 2, [(t_ns, Channel.SAMPLE_W, t_ns / 8)])
        chunks = list(spool.chunks())
    assert len(chunks) > 1
    values = np.concatenate([chunk[1][Channel.SAMPLE_W].values for chunk in chunks])
    assert values.tolist() == [t_ns / 8 for t_ns in range(1, 5000, 2)]
