"""A command's lines of marks and its windows of `measure` nest by their times."""

import platform
import random
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from powerbench.core.flags import Flag
from powerbench.core.window_table import STILL_OPEN, ShareClaim
from powerbench.energy.windows.shares import shares_j
from powerbench.store.measured import LogFolder, read_measured
from powerbench.store.window_log import WindowKind, WindowLog, WindowRow
from tests.support import cli, cli_json

MS = 1_000_000


def write(folder, rows, *, of_marks=False, claim=ShareClaim.UNKNOWN):
    """A row is a name, a start and an end in milliseconds, and the number of its parent if it has one."""
    Path(folder).mkdir(exist_ok=True)
    with closing(WindowLog(Path(folder), of_marks=of_marks)) as log:
        for number, (name, start_ms, end_ms, *parent) in enumerate(rows, 1):
            kind = WindowKind(name, ("card",), by_default=True, parent_is_guess=False, flags=())
            end_ns = STILL_OPEN if end_ms is None else end_ms * MS
            log.add_row(WindowRow(kind, number, *(parent or [0]), start_ms * MS, end_ns), claim)


def read(*folders):
    parts = [LogFolder(Path(folder), {}, platform.node(), {"card": 0}, 0, 10**6 * MS, 0) for folder in folders]
    return read_measured(Path(), parts)


def shares_ms(windows):
    """The sum of each path's shares, on a device that draws a joule each millisecond."""
    marks_ns = np.column_stack((windows.start_ns, windows.end_ns))
    claim = windows.claim
    shares = {}
    for label, share in zip(windows.label, shares_j(windows.parent, marks_ns, marks_ns / MS, claim), strict=True):
        path = "/".join(windows.labels[label].path)
        shares[path] = shares.get(path, 0) + share
    return shares


@pytest.mark.parametrize("claim", [ShareClaim.UNKNOWN, ShareClaim.USES_GPU])
def test_a_scripts_mark_holds_the_windows_of_the_program_that_it_starts(claim):
    write("run", [("train", 0, 1000)], of_marks=True)
    write("run", [("step", 100, 400), ("step", 400, 700)], claim=claim)
    windows = read("run")
    assert shares_ms(windows) == {"train": 1000, "train/step": 600}
    assert {label.flags for label in windows.labels} == {(Flag.NESTING_GUESSED,)}


def test_the_two_sorts_may_alternate():
    write("run", [("job", 0, 1000), ("solve", 200, 600, 1)], of_marks=True)
    write("run", [("case", 100, 900), ("inner", 300, 400, 1), ("check", 700, 800, 1)], claim=ShareClaim.USES_GPU)
    assert shares_ms(read("run")) == {
        "job": 1000,
        "job/case": 800,
        "job/case/solve": 400,
        "job/case/solve/inner": 100,
        "job/case/check": 100,
    }


@pytest.mark.parametrize(("late_ms", "path"), [(5, "case/solve"), (50, "solve")])
def test_a_mark_that_was_seen_late_still_lies_inside(late_ms, path):
    write("run", [("solve", 500, 900 + late_ms)], of_marks=True)
    write("run", [("case", 100, 900)])
    assert set(shares_ms(read("run"))) == {"case", path}


def test_a_mark_changes_no_share_of_processes_with_unlike_claims():
    write("run", [("prepare", 100, 200)])
    write("run", [("load", 250, 450)], claim=ShareClaim.DATA_LOADER)
    write("run", [("step", 400, 900)], claim=ShareClaim.USES_GPU)
    unmarked = shares_ms(read("run"))
    assert unmarked == {"prepare": 100, "load": 150, "step": 500}
    write("run", [("job", 0, 1000)], of_marks=True)
    assert shares_ms(read("run")) == {"job": 1000} | {f"job/{name}": share for name, share in unmarked.items()}


def test_a_window_that_never_closed_holds_no_marks_and_does_not_keep_its_own_from_them():
    write("run", [("first", 0, 500), ("second", 600, 900)], of_marks=True)
    write("run", [("crashed", 100, None), ("step", 200, 300, 1)])
    assert shares_ms(read("run")) == {"first": 500, "first/step": 100, "second": 300}


def test_a_mark_holds_only_the_windows_of_its_own_task():
    write("one", [("idle task", 50, 1000)], of_marks=True)
    write("two", [("train", 0, 1000)], of_marks=True)
    write("two", [("step", 100, 900)], claim=ShareClaim.USES_GPU)
    assert shares_ms(read("one", "two")) == {"idle task": 0, "train": 1000, "train/step": 800}


def test_however_a_tree_of_windows_is_split_between_the_two_sorts_it_is_put_together_again():
    draw = random.Random(0)
    for trial in range(60):
        logs = {True: [], False: []}
        expected = {}

        def fill(path, start_ms, end_ms, parents, logs=logs, expected=expected):
            edges = sorted(draw.sample(range(start_ms + 1, end_ms), 2 * draw.randint(not path, 3)))
            for start, end in zip(edges[::2], edges[1::2], strict=True):
                is_mark, name = draw.random() < 0.5, f"w{len(expected)}"
                logs[is_mark].append((name, start, end, parents[is_mark]))
                expected["/".join((*path, name))] = end - start
                if end - start > 100 and len(path) < 4:
                    fill((*path, name), start, end, parents | {is_mark: len(logs[is_mark])})

        fill((), 0, 10**6, {True: 0, False: 0})
        write(f"run{trial}", logs[True], of_marks=True)
        write(f"run{trial}", logs[False], claim=ShareClaim.USES_GPU)
        assert shares_ms(read(f"run{trial}")) == pytest.approx(expected)


def test_under_exec_a_mark_around_a_python_program_halves_nothing():
    Path("train.py").write_text("import time, powerbench\nwith powerbench.measure('step'):\n    time.sleep(0.5)")
    script = 'echo begin train >> "$POWERBENCH_MARKS"; "$0" train.py; echo end train >> "$POWERBENCH_MARKS"'
    cli("exec", "--save", "run", "--", "sh", "-c", script, sys.executable, cards=[{"watts": 100}])
    totals = {"/".join(total["path"]): total for total in cli_json("show", "run")["window_totals"]}
    assert list(totals) == ["train", "train/step"]
    for total in totals.values():
        assert total["share_j"] == pytest.approx(100 * total["duration_s"], rel=0.02)
