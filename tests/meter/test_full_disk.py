"""A full disk costs a warning, and never the job. A limit on the size of files stands in for one."""

import errno
import json
import os
import resource
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

import powerbench
from tests.meter.test_restarts import ONE, sbatch, srun
from tests.support import POWERBENCH, cli, cli_json, environment

PROGRAM = """
import time, powerbench
with powerbench.recording("run") as path:
    for _ in range(250):
        with powerbench.measure("step") as step:
            time.sleep(0.01)
print(path, round(step.power_w, -1))
"""


def with_room_for(size_bytes, *command, **variables):
    return subprocess.run(
        command,
        env=environment(cards=ONE, PYTHONDONTWRITEBYTECODE="1", **variables),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, size_bytes)),
    )


def warnings(done):
    return [line for line in done.stderr.splitlines() if line.startswith("powerbench: ")]


def looks_complete(run="run"):
    try:
        return powerbench.load(run).complete
    except powerbench.PowerbenchError:
        return False


@pytest.mark.parametrize("size_bytes", [0, 1000, 4000])
def test_a_recording_runs_its_block_and_warns_once(size_bytes):
    done = with_room_for(size_bytes, sys.executable, "-c", PROGRAM)
    assert (done.returncode, done.stdout) == (0, "run 100.0\n"), done.stderr
    assert (len(done.stderr.splitlines()), "File too large" in done.stderr, looks_complete()) == (1, True, False)


@pytest.mark.parametrize(("size_bytes", "seconds", "status"), [(0, 0.3, 0), (0, 0.3, 7), (4000, 8, 0)])
def test_exec_reports_and_exits_as_its_command_did(size_bytes, seconds, status):
    command = ("exec", "--json", "--save", "run", "--", "sh", "-c", f"sleep {seconds}; exit {status}")
    done = with_room_for(size_bytes, *POWERBENCH, *command)
    (warning,) = warnings(done)
    report = json.loads(done.stderr.replace(warning, ""))
    assert (done.returncode, looks_complete(), report["run"]) == (status, False, "run" if size_bytes else None)
    assert report["mean_power_w"] == pytest.approx(100, rel=0.02)


def test_a_report_that_finds_no_room_goes_to_stderr():
    done = with_room_for(0, *POWERBENCH, "exec", "--out", "report", "--", "sleep", "0.2")
    assert (done.returncode, "100 W" in done.stderr, len(warnings(done))) == (0, True, 1)


def test_a_folder_that_got_nothing_can_be_used_once_there_is_room():
    with_room_for(0, *POWERBENCH, "exec", "--save", "run", "true")
    cli("exec", "--save", "run", "true", cards=ONE)
    assert looks_complete()


@pytest.mark.parametrize(("first", "second"), [(sbatch(), sbatch(requeues=1)), (srun(0), srun(1))])
def test_a_task_or_an_attempt_that_found_no_room_leaves_its_run_incomplete(first, second):
    cli("exec", "--save", "run", "true", cards=ONE, **first)
    assert looks_complete()
    assert with_room_for(0, *POWERBENCH, "exec", "--save", "run", "true", **second).returncode == 0
    assert not cli_json("show", "run")["complete"]


@pytest.mark.parametrize("out", ["run", None])
@pytest.mark.parametrize("variables", [{}, sbatch()])
def test_the_quota_may_run_out_at_any_step(monkeypatch, caplog, out, variables):
    def failing_later(function):
        def call(*arguments, **options):
            if next(calls) >= working_calls:
                raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
            return function(*arguments, **options)

        return call

    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    home = Path.cwd()
    for working_calls in count():
        (home / str(working_calls)).mkdir()
        monkeypatch.chdir(home / str(working_calls))
        calls = count()
        caplog.clear()
        with monkeypatch.context() as full:
            for owner, name in [(Path, "mkdir"), (Path, "touch"), (os, "fsync")]:
                full.setattr(owner, name, failing_later(getattr(owner, name)))
            with powerbench.recording(out, device="sim") as path:
                pass
        if looks_complete(path):
            break
        # The temporary folder is on another disk as a rule, so it has a warning of its own.
        about_the_run = [message for message in caplog.messages if "began before the recording" not in message]
        assert (len(about_the_run), path.parts[0]) == (1, out or "runs")
    assert working_calls > 3


def test_a_run_is_incomplete_if_its_files_could_grow_but_no_new_one_be_made(monkeypatch):
    def over_quota(*_, **__):
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    step = powerbench.measure("step", device="sim")
    with monkeypatch.context() as full, powerbench.recording("run", device="sim"):
        for name in ("mkdir", "touch", "open"):
            full.setattr(Path, name, over_quota)
        with step:
            pass
    assert not powerbench.load("run").complete


@pytest.mark.parametrize("variables", [{}, sbatch()])
@pytest.mark.parametrize("folder", ["used", "file", "file/run"])
def test_a_wrong_folder_is_refused_on_a_full_disk_too(folder, variables):
    cli("exec", "--save", "used", "true", cards=ONE)
    Path("file").touch()
    done = with_room_for(0, *POWERBENCH, "exec", "--save", folder, "echo", "ran", **variables)
    assert (done.returncode, done.stdout) == (125, "")


def test_record_has_nothing_to_do_without_room():
    done = with_room_for(0, *POWERBENCH, "record", "--out", "run")
    assert (done.returncode, done.stderr) == (1, "powerbench: cannot write run/readings.arrows: File too large\n")
