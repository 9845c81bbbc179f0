"""What a recording keeps when its process is killed."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import powerbench
from powerbench.core.device import Source
from powerbench.meter.recorder import Recorder
from powerbench.meter.targets import find_targets
from powerbench.sim.clock import SimClock
from powerbench.store.files import PENDING
from powerbench.store.reader import open_run
from tests.support import cli_json, environment

SIM_IDLE_W = 72


def recorder_of_sim():
    Path("run").mkdir()
    return Recorder(find_targets(["sim"]), SimClock(), Path("run"))


def as_if_killed(name):
    """A copy of the folder holds what a kill at this moment would leave."""
    return Path(shutil.copytree("run", name))


def repeats_a_reading(run):
    """In simulated time, a sampler's first two passes fall on the same instant."""
    return run.readings[run.readings.t_s > 0.1].duplicated().any()


@pytest.mark.parametrize("source", [Source.BUFFER, Source.COUNTER, Source.INSTANT])
def test_a_kill_at_any_moment_loses_under_a_second(monkeypatch, source):
    monkeypatch.setenv("POWERBENCH_SIM", f'{{"sources": ["{source.value}", "status"]}}')
    with recorder_of_sim() as recorder:
        recorder.clock.sleep(1.5)
        for moment in range(60):
            recorder.clock.sleep(0.173)
            folder = as_if_killed(f"killed-{moment}")
            assert 0 < recorder.clock.now_ns() - open_run(folder).span_ns[1] < 1e9
            run = powerbench.load(folder)
            assert (run.complete, run.damage) == (False, ())
            assert run.windows.mean_power_w[0] == pytest.approx(SIM_IDLE_W, rel=0.03)
            assert not repeats_a_reading(run)


def test_readings_that_reached_a_batch_just_before_the_kill_count_once():
    with recorder_of_sim() as recorder:
        recorder.clock.sleep(3)
        recorder.store_window("mark", recorder.start_ns, recorder.start_ns + 10**9)
        killed = as_if_killed("killed")
    assert (killed / PENDING).stat().st_size > 0
    assert not repeats_a_reading(powerbench.load(killed))


def test_pending_readings_that_are_cut_or_changed_give_no_false_reading():
    with recorder_of_sim() as recorder:
        recorder.clock.sleep(3)
        killed = as_if_killed("killed")
    content = (killed / PENDING).read_bytes()
    true = list(open_run(killed).pending)
    for offset in range(0, len(content), 97):
        flipped = content[:offset] + bytes([content[offset] ^ 4]) + content[offset + 1 :]
        for harmed in (content[:offset], flipped, content[:offset] + bytes(100)):
            (killed / PENDING).write_bytes(harmed)
            kept = list(open_run(killed).pending)
            assert kept == true[: len(kept)]


def test_a_recording_that_ends_leaves_few_batches_and_no_pending_file():
    with recorder_of_sim() as recorder:
        recorder.clock.sleep(600)
        assert Path("run", PENDING).stat().st_size < 20_000
    assert not Path("run", PENDING).exists()
    assert len(open_run(Path("run")).batches) < 125


def test_a_program_that_is_killed_keeps_all_but_the_windows_of_its_last_second():
    code = """
import os, time, powerbench
with powerbench.recording("run"):
    ends_s = []
    for _ in range(300):
        with powerbench.measure("step"):
            time.sleep(0.01)
        ends_s.append(time.monotonic())
    print(sum(end_s < ends_s[-1] - 1 for end_s in ends_s), flush=True)
    os.kill(os.getpid(), 9)
"""
    env = environment(cards=[{"watts": 100}, {"watts": 250}])
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL
    (steps,) = cli_json("show", "run")["window_totals"]
    assert steps["count"] >= int(done.stdout) > 0
    assert steps["mean_power_w"] == pytest.approx(350, rel=0.01)
