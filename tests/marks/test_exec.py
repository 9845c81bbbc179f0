"""Marks from a shell under `exec`, and marks that `show` lays on a run."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

import pytest

from powerbench.store.reader import open_run
from tests.support import DATA, cli, cli_json, started, wait_until

TWO = [{"watts": 100}, {"watts": 250}]
MARK = 'set -e; mark() { echo "$@" >> "$POWERBENCH_MARKS"; }; timed() { mark "$(date +%s.%N)" "$@"; }; '


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    return tmp_path / "temporary"


def report(script, *options, **env):
    done = cli("exec", "--json", "--out", "report.json", *options, "--", "sh", "-c", MARK + script, cards=TWO, **env)
    return json.loads(Path("report.json").read_text()), done.stderr


def by_path(document):
    return {"/".join(total["path"]): total for total in document["window_totals"]}


def test_echo_marks_windows_that_exec_shows_without_saving(temporary):
    step = "mark begin step; sleep 0.3; mark count tokens 50; mark end step; "
    done = cli("exec", "--", "sh", "-c", f"{MARK} mark begin solve; {step * 2} mark end solve", cards=TWO)
    rows = [line.split()[:2] for line in done.stderr.splitlines()]
    assert rows.index(["solve", "1"]) + 1 == rows.index(["step", "2"])
    assert "“solve / step” did 100 tokens" in done.stderr
    assert list(temporary.iterdir()) == []


def test_a_windows_energy_is_the_same_live_and_stored():
    script = "timed begin solve; timed begin step; sleep 0.4; mark count tokens 50; timed end step; timed end solve"
    live, _ = report(script, "--save", "run", "--runs", "2")
    stored = cli_json("show", "run")
    assert list(by_path(live)) == list(by_path(stored)) == ["solve", "solve/step"]
    for path, total in by_path(live).items():
        assert (total["count"], total["duration_s"] >= 0.8) == (2, True)
        assert total["energy_j"] == pytest.approx(350 * total["duration_s"], rel=0.02)
        assert total["energy_j"] == pytest.approx(by_path(stored)[path]["energy_j"], rel=1e-3)
    assert live["work"]["counts"] == stored["work"]["counts"] == {"tokens": 100}


def test_a_line_with_no_time_is_timed_while_the_command_runs():
    # The command goes on only once its line is in the run, so the order of the times does not depend on speed.
    stored = 'until grep -qs "$1" run/measured/*.jsonl; do sleep 0.01; done'
    script = f"stored() {{ {stored}; }}; mark begin outer; stored outer; sleep 0.2; timed begin inner; timed end inner"
    report(f"{script}; mark end outer", "--save", "run")
    run = open_run(Path("run"))
    outer_ns, inner_ns = run.measured.start_ns
    assert run.counted_spans[0][0] <= outer_ns <= inner_ns - 0.2e9


def test_a_bad_line_is_named_and_keeps_the_gate_from_passing():
    script = "timed begin a; sleep 0.2; timed end a; "
    found, stderr = report(script + r"printf 'oops\033[2J\n' >> $POWERBENCH_MARKS", "--save", "run", "--runs", "2")
    assert "Line 3 of the marks, “oops" in stderr
    assert "\x1b" not in stderr
    assert found["notes"] == cli_json("show", "run")["notes"] != []
    assert by_path(found)["a"]["count"] == 2
    assert "Line 3 of the marks" in cli("compare", "run", "run", "--fail-above", "90%", status=3).stdout


@pytest.mark.parametrize(
    ("harm", "words"), [('echo begin b > "$POWERBENCH_MARKS"', "overwritten"), ('rm "$POWERBENCH_MARKS"', "removed")]
)
def test_a_file_that_is_not_appended_to_is_noticed(harm, words):
    script = f"mark begin a; until grep -qs name run/measured/*.jsonl; do sleep 0.01; done; {harm}"
    assert words in report(script, "--save", "run")[1]


def test_a_command_with_no_marks_gets_the_plain_report():
    assert "window_totals" not in report("true")[0]


def test_a_writer_goes_on_once_exec_is_killed_and_its_windows_are_kept():
    flood = 'yes count tokens 1 | head -n 50000 >> "$POWERBENCH_MARKS"'
    script = f"{MARK} mark begin a; mark end a; until [ -e go ]; do sleep 0.02; done; {flood}; touch survived"
    with started("exec", "--save", "run", "--", "sh", "-c", script, cards=TWO) as process:
        try:
            wait_until(lambda: Path("run/manifest.json").exists() and len(open_run(Path("run")).measured.label))
            process.kill()
            process.wait()
        finally:
            Path("go").touch()
        wait_until(Path("survived").exists)
    assert [total["count"] for total in cli_json("show", "run")["window_totals"]] == [1]


def test_a_writer_may_outlive_exec():
    late = "(until [ -e go ]; do sleep 0.02; done; mark end a; touch survived) > /dev/null 2>&1 &"
    try:
        assert "never ended" in report(f"mark begin a; {late}")[1]
    finally:
        Path("go").touch()
    wait_until(Path("survived").exists)


def test_show_lays_marks_on_a_recording_in_either_form():
    cli("exec", "--save", "run", "--", "sh", "-c", f"{MARK} mark begin own; sleep 1; mark end own", cards=TWO)
    run = open_run(Path("run"))
    start_s = (run.counted_spans[0][0] + run.manifest.stretches[0].wall_offset_ns) / 1e9
    files = {file: file.read_bytes() for file in Path("run").rglob("*") if file.is_file()}

    def stamp(seconds):
        return datetime.fromtimestamp(start_s + seconds, UTC).replace(tzinfo=None).isoformat(timespec="microseconds")

    Path("seconds.csv").write_text("name,start,end\nend to end,0.1,0.9\nstep,0.2,0.6\nlate,0.5,900\n")
    Path("dates.csv").write_text(f"end to end,{stamp(0.1)},{stamp(0.9)}\nstep,{stamp(0.2)},{stamp(0.6)}\n")
    edges = [(0.1, "begin end to end"), (0.2, "begin step"), (0.6, "end step"), (0.9, "end end to end")]
    Path("lines").write_text("".join(f"{start_s + seconds:.6f} {mark}\n" for seconds, mark in edges))
    for arguments in (["seconds.csv"], ["dates.csv", "--timezone", "UTC"], ["lines"]):
        shown = cli_json("show", "run", "--marks", *arguments)
        energies_j = {path: total["energy_j"] for path, total in by_path(shown).items()}
        assert energies_j == pytest.approx({"end to end": 280, "end to end/step": 140}, rel=0.02)
        assert ("left out: late" in shown["notes"][0]) == (arguments == ["seconds.csv"])
        assert "in place of" in shown["notes"][-1]
    assert files == {file: file.read_bytes() for file in files}

    assert "--timezone" in cli("show", "run", "--marks", "dates.csv", status=1).stderr
    Path("untimed").write_text("begin a\nend a\n")
    assert "it has no time" in cli("show", "run", "--marks", "untimed", status=1).stderr
    assert "cannot read absent" in cli("show", "run", "--marks", "absent", status=1).stderr


def test_marks_on_a_plan_are_refused():
    assert "is for a recording" in cli("show", DATA / "format-1" / "plan", "--marks", os.devnull, status=1).stderr
