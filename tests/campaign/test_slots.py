"""Trials that are played back to back, on the simulated GPU."""

import json
import signal
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

import powerbench
from powerbench.backends.sim import SimJob
from powerbench.campaign.rig import sim_rig
from powerbench.core.device import Source
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import SimGpu
from powerbench.sim.spec import SimSpec
from powerbench.starting import prepare
from powerbench.store.reader import open_run
from powerbench.workloads.gemm.work import Gemm
from tests.support import cli, started, true_j, wait_until

SWEEP = {"experiment": ["baseline", 8, 11], "points": 4, "size": 64, "sms": 32}
PLAN = {"rounds": 3, "short_trials": True, "gemm": [SWEEP]}


def played(monkeypatch, plan=PLAN):
    """The GPU, the stored trials, and the gaps between its batches from the first trial on."""
    gpu, batches = SimGpu(SimSpec(), SimClock(), memory_s=1e6), []
    work = gpu.work
    monkeypatch.setattr(gpu, "work", lambda *given: batches.append(work(*given)) or batches[-1])
    prepared = replace(prepare(plan, "sim", None, Path("run"), False), rig=sim_rig(gpu))
    prepared.carry_out(prepared.directory())
    trials = open_run(Path("run")).trials
    batches = [each for each in batches if gpu.to_ns(each[0]) >= trials[0].began_ns]
    return gpu, trials, [after[0] - before[1] for before, after in pairwise(batches)]


def assert_true(gpu, trials):
    for stored, found in zip(trials, powerbench.load("run").trials.itertuples(), strict=True):
        assert found.energy_j == pytest.approx(true_j(gpu, stored.start_ns, stored.end_ns), rel=0.01)
        assert stored.busy_ns == pytest.approx(stored.end_ns - stored.start_ns, rel=1e-4)


def test_the_device_never_idles_between_trials(monkeypatch):
    gpu, trials, gaps_s = played(monkeypatch)
    assert len(trials) > 27
    assert max(gaps_s) < 1e-6
    assert max(after.began_ns - before.began_ns for before, after in pairwise(trials[1:])) < 0.17e9
    assert_true(gpu, trials)


@pytest.mark.parametrize(("copy_s", "runs_dry"), [(0.1, False), (0.4, True)])
def test_a_count_begins_after_slow_copies_and_after_any_pause_that_they_cause(monkeypatch, copy_s, runs_dry):
    copies, refill = [], Gemm.refill

    def slow(work, job):
        clock = job._gpu.clock
        clock.sleep(copy_s)
        copies.append(clock.now_ns())
        refill(work, job)

    monkeypatch.setattr(Gemm, "refill", slow)
    gpu, trials, gaps_s = played(monkeypatch)
    assert (max(gaps_s) > 0.01) == runs_dry
    assert not [at for at in copies for each in trials if each.start_ns + 0.011e9 < at < each.end_ns]
    assert_true(gpu, trials)


def test_every_output_is_checked_and_none_is_stored_after_a_wrong_one(monkeypatch):
    output, read = SimJob.output, []

    def wrong_once(job):
        read.append(job)
        return output(job) + 1e9 * (len(read) == 12)

    monkeypatch.setattr(SimJob, "output", wrong_once)
    with pytest.raises(powerbench.PowerbenchError, match="where the reference is"):
        powerbench.run(PLAN, device="sim", out="run")
    # The first output is the kernel's proof.
    assert len(open_run(Path("run")).trials) == 10


def test_a_slow_sensor_gets_longer_trials_by_itself(monkeypatch):
    fast = powerbench.run(PLAN, device="sim")
    monkeypatch.setenv("POWERBENCH_SIM", json.dumps({"sources": [Source.COUNTER, Source.STATUS]}))
    slow = powerbench.run(PLAN, device="sim")
    assert slow.trials.duration_s.min() > 4 * fast.trials.duration_s.max()
    assert list(slow.cells.power_w) == pytest.approx(list(fast.cells.power_w), rel=0.04)


def test_the_period_at_the_cap_is_found_once_in_a_run():
    plan = {"rounds": 1, "reference_every": 0, "gemm": [{"size": [64, 96], "regime": "full"}]}
    run = powerbench.run(plan, device="sim")
    first, second = open_run(run.path).manifest.settings
    assert first.period_s == second.period_s == pytest.approx(SimSpec().swing_s, abs=0.03)
    assert run.trials.start_s.min() < 6


def test_trials_at_a_cap_that_shows_no_period_wait_for_it_all_the_same(monkeypatch):
    monkeypatch.setenv("POWERBENCH_SIM", json.dumps({"swing_w": 0}))
    plan = {"rounds": 2, "short_trials": True, "reference_every": 0, "gemm": [{"size": 64, "regime": "full"}]}
    stored = open_run(powerbench.run(plan, device="sim").path)
    assert stored.manifest.settings[0].period_s is None
    assert [(each.end_ns - each.start_ns) / 1e9 for each in stored.trials] == pytest.approx([1, 1], abs=0.1)
    assert min(each.start_ns - each.began_ns for each in stored.trials) > 0.45e9


def test_after_kill_9_a_resumed_study_has_the_bits_of_an_unbroken_one():
    Path("p.toml").write_text("rounds = 3\nshort_trials = true\n[[gemm]]\nexperiment = [8, 11]\nsize = 64\nsms = 32")
    stored = Path("run/trials.jsonl")
    with started("run", "p.toml", "--device", "sim", "--out", "run", sim={"speed": 4}) as process:
        wait_until(lambda: stored.exists() and stored.read_text().count("\n") > 8)
        process.send_signal(signal.SIGKILL)
        announced = process.communicate()[1].count("] GEMM")
    assert announced - len(open_run(Path("run")).trials) <= 10
    cli("run", "--resume", "run", "--no-report")
    whole = powerbench.run("p.toml", device="sim").path
    resumed, unbroken = ([(each.step, each.bits) for each in open_run(path).trials] for path in (Path("run"), whole))
    assert resumed == unbroken
