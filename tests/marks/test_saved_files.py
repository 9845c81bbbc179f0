"""A file of timed lines gives the same windows, however an editor has saved it."""

from pathlib import Path

import pytest

from powerbench import PowerbenchError
from powerbench.importers import with_marks
from powerbench.store.reader import open_run
from tests.recordings import recorded


@pytest.fixture
def lay():
    """Returns a function that lays a text on a recording. `{1}` and `{3}` in it are the times of those seconds."""
    recorded(lambda program: program.work(4), "run")
    run = open_run(Path("run"))
    start_s = (run.span_ns[0] + run.manifest.stretches[0].wall_offset_ns) / 1e9

    def windows_of(text, encoding="utf-8"):
        Path("marks").write_bytes(text.format(*(f"{start_s + second:.6f}" for second in range(4))).encode(encoding))
        return with_marks(run, Path("marks"), None).measured

    return windows_of


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("line_end", "last"), [("\n", "\n"), ("\r\n", "\r\n"), ("\r", "\r"), ("\n", "")])
def test_line_ends_and_encodings_change_nothing(lay, encoding, line_end, last):
    windows = lay(line_end.join(["{1} begin café", "count cells 25", "{3} end café"]) + last, encoding)
    assert ([label.path for label in windows.labels], windows.notes) == ([("café",)], ())
    assert ((windows.end_ns - windows.start_ns).tolist(), windows.counts["cells"][1]) == (pytest.approx([2e9]), [25])


def test_a_count_with_no_line_end_may_be_cut_and_an_empty_file_is_named(lay):
    windows = lay("{1} begin a\n{2} end a\n{2} begin b\ncount cells 2")
    assert (windows.counts, "may be cut short" in windows.notes[0]) == ({}, True)
    with pytest.raises(PowerbenchError, match="is empty"):
        lay("\n")
