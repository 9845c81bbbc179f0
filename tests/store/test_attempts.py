"""One run from the attempts of a restarted job, in simulated time. tests/meter/test_restarts.py has real launchers."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

import powerbench
from powerbench.core.clock import NS
from powerbench.core.response import DEFAULT_MODEL
from powerbench.core.run import FORMAT_VERSION, WHOLE_RECORDING, Failure, JobTask, Manifest, Window
from powerbench.report import documents
from powerbench.results.loading import load_run
from powerbench.sim.sensor import sim_device
from powerbench.store.files import READINGS
from powerbench.store.job_folder import claim_place
from powerbench.store.writer import RunWriter
from tests.recordings import Program
from tests.support import Simulation, cli

NOON_NS = 1_800_000_000 * NS


def claim(run, requeues, number=0, tasks=1, node="n1"):
    task = JobTask(f"7.{requeues}", number, tasks, node, slurm_job="7", slurm_step=str(requeues), requeues=requeues)
    return claim_place(Path(run), "test", task)


def record(run, requeues, steps=20, watts=300, end="ended", uptime_s=0, wall_s=None, card="SIM-0", **task):
    """Stores one task's part, whose steps take 0.1 s each, and returns its folder and the true joules of its steps.

    `uptime_s` is its start on its node's clock, and `wall_s` on the wall clock. Its GPU's counter starts afresh.
    """
    place = claim(run, requeues, **task)
    sim = Simulation(heating_w_per_c=0, uuid=card, seed=requeues)
    clock = sim.gpu.clock
    sim.idle(1 + uptime_s)
    offset_ns = NOON_NS + round((1000 * requeues if wall_s is None else wall_s) * NS) - clock.now_ns()
    failures = (Failure("the recorded block", "oops", "it raised OSError"),) if end == "failed" else ()
    device = sim_device(sim.gpu.spec)
    manifest = Manifest(FORMAT_VERSION, "recording", (device,), (DEFAULT_MODEL,), ids=("0",), task=place.task)
    with patch("powerbench.store.writer.wall_offset_ns", return_value=offset_ns):
        writer = RunWriter(place.folder, replace(manifest, failures=failures), clock)
    start_ns = clock.now_ns()
    Program(sim, place.folder).steps(steps, watts=watts, tokens=10)
    end_ns = clock.now_ns()
    sim.idle(1)
    writer.add_readings(0, [reading for reading in sim.readings if reading[0] > start_ns - 2 * NS])
    if end != "killed":
        writer.add_mark(Window(WHOLE_RECORDING, start_ns, end_ns))
    writer.close()
    return place.folder, sim.true_j(start_ns, end_ns)


def shown(run="run"):
    return documents.run(load_run(Path(run)).result)


def endings(document):
    return [attempt["ending"] for attempt in document["earlier_attempts"]]


ATTEMPT = st.fixed_dictionaries(
    {
        "steps": st.sampled_from([10, 30, 700]),
        "watts": st.sampled_from([50, 400]),
        "end": st.sampled_from(["ended", "failed", "killed"]),
        "uptime_s": st.floats(0, 20),
        # The wall clock may have been set back, or an attempt may follow at once.
        "wall_s": st.sampled_from([-5000, 0, 4, 10**6]),
        "node": st.sampled_from(["n1", "n1", "n2"]),
        "card": st.sampled_from(["SIM-0", "SIM-0", "SIM-1"]),
    }
)


@given(st.lists(ATTEMPT, min_size=2, max_size=4))
def test_a_restarted_run_is_the_sum_of_its_attempts(attempts):
    run = mkdtemp(dir=".")
    alone = []
    steps_j = 0
    for requeues, attempt in enumerate(attempts):
        # Each attempt follows a reboot, so no two share a clock.
        attempt = attempt | {"wall_s": attempt["wall_s"] + 100.3 * requeues, "uptime_s": attempt["uptime_s"] / 4}
        folder, true_j = record(run, requeues, **attempt)
        steps_j += true_j
        alone.append(shown(folder))
    whole = shown(run)
    cards = {(attempt["node"], attempt["card"]) for attempt in attempts}
    assert (whole["attempts"], len(whole["devices"]), whole["damage"]) == (len(attempts), len(cards), ())
    assert whole["complete"] == (attempts[-1]["end"] == "ended")
    assert whole["failed"] == (attempts[-1]["end"] == "failed")
    total_j = sum(device["energy_j"] for device in whole["devices"])
    assert total_j == pytest.approx(sum(part["devices"][0]["energy_j"] for part in alone), rel=0.005)
    wall_s = sum(part["wall_s"] for part in alone)
    assert whole["wall_s"] == pytest.approx(wall_s)
    assert sum(node["duration_s"] for node in whole["nodes"]) == pytest.approx(wall_s)
    assert {flag for device in whole["devices"] for flag in device["flags"]} <= {
        flag for part in alone for flag in part["devices"][0]["flags"]
    }
    (steps,) = whole["window_totals"]
    count = sum(attempt["steps"] for attempt in attempts)
    assert (steps["count"], steps["duration_s"]) == (count, pytest.approx(0.1 * count))
    assert steps["energy_j"] == pytest.approx(steps_j, rel=0.01)
    assert whole["work"]["per_second"]["tokens"] == pytest.approx(10 * count / wall_s)


def test_windows_of_two_attempts_stay_apart_when_each_name_gets_one_cluster(monkeypatch):
    monkeypatch.setattr("powerbench.results.window_sums._MOST_CLUSTERS_PER_RUN", 1)
    true_j = sum(record("run", requeues)[1] for requeues in range(2))
    (steps,) = shown()["window_totals"]
    assert (steps["energy_j"], steps["flags"]) == (pytest.approx(true_j, rel=0.02), ())


def test_show_and_the_page_say_why_each_earlier_attempt_ended():
    record("run", 0, end="killed")
    record("run", 1, end="failed")
    claim("run", 2)
    record("run", 4)
    record("run", 5)
    assert endings(shown()) == [
        "was killed, or could store no more",
        "failed in task 0 on n1, the recorded block: it raised OSError",
        "has no readings in this run",
        "has no readings in this run",
        "was recorded to its end",
    ]
    cli("report", "run", "--out", "page.html")
    for text in (cli("show", "run").stdout, Path("page.html").read_text()):
        assert "The job had 6 attempts." in text
        assert "Each of attempts 3, 4 has no readings" in text
        assert "FAILED" not in text


def test_a_restart_may_have_other_nodes_and_another_number_of_tasks():
    true_j = sum(record("run", 0, number=number, tasks=3, node=f"n{number}")[1] for number in range(3))
    # These two tasks share a GPU.
    true_j += record("run", 1, number=1, tasks=2, node="n2")[1]
    record("run", 1, number=0, tasks=2, node="n2")
    run = shown()
    assert (run["complete"], [device["id"] for device in run["devices"]]) == (True, ["n0:0", "n1:0", "n2:0"])
    assert sum(device["energy_j"] for device in run["devices"]) == pytest.approx(true_j, rel=0.01)
    assert run["window_totals"][0]["count"] == 100


def test_attempts_that_ran_at_once_count_their_gpu_once():
    _, true_j = record("run", 0, steps=50, wall_s=0)
    record("run", 1, steps=50, wall_s=0)
    assert shown()["devices"][0]["energy_j"] == pytest.approx(true_j, rel=0.01)


@pytest.mark.parametrize("earlier", [1, 2])
def test_a_run_is_incomplete_if_its_last_attempt_stored_nothing(earlier):
    true_j = sum(record("run", requeues)[1] for requeues in range(earlier))
    claim("run", earlier)
    run = shown()
    assert (run["complete"], run["attempts"], run["missing"]["tasks"]) == (False, earlier + 1, (0,))
    assert run["devices"][0]["energy_j"] == pytest.approx(true_j, rel=0.01)


def test_a_lone_task_is_not_enough_where_others_recorded_or_began_to():
    record("began", 0, tasks=2)
    claim("began", 0, number=1, tasks=2)
    for requeues, number in [(0, 0), (0, 1), (1, 0)]:
        record("recorded", requeues, number=number, tasks=2)
    for requeues in range(2):
        record("first rank only", requeues, tasks=2)
    assert [shown(run)["complete"] for run in ("began", "recorded", "first rank only")] == [False, False, True]


@pytest.mark.parametrize("files_made", range(5))
def test_an_attempt_that_was_killed_as_it_started_lets_the_next_one_in(files_made):
    record("first", 0, node="n0")
    shutil.copytree("first/claims", "run/claims")
    Path("run/attempt-1/task-0").mkdir(parents=True)
    for name in ["readings.arrows", "windows.jsonl", "manifest.json", "readings.pending"][:files_made]:
        content = Path("first", name).read_text() if name == "manifest.json" else ""
        if content:
            content = json.dumps(json.loads(content) | {"contents": {}, "crc32": None})
        Path("run", name).write_text(content)
    _, true_j = record("run", 1)
    run = shown()
    assert (run["run"], run["complete"], endings(run)) == ("run", True, ["has no readings in this run"])
    assert [device["energy_j"] for device in run["devices"]] == [pytest.approx(true_j, rel=0.01)]


def test_lost_readings_of_one_attempt_leave_no_total_and_name_that_attempt():
    record("run", 0)
    record("run", 1)
    Path("run", READINGS).unlink()
    run = shown()
    assert (run["complete"], run["devices"][0]["energy_j"], run["windows"]) == (False, None, [])
    assert "in attempt 1, readings.arrows is missing" in run["damage"][0]


def test_the_gate_judges_no_restarted_run_whatever_is_taken_from_it():
    record("once", 0, steps=100)
    cli("compare", "once", "once", "--fail-above=20%")
    record("run", 0, steps=100, end="killed")
    last, _ = record("run", 1, steps=100)

    def assert_unresolved(*runs):
        assert "took 2 attempts" in " ".join(cli("compare", *runs, "--fail-above=20%", status=3).stdout.split())

    assert_unresolved("run", "run")
    assert_unresolved("once", last)
    assert_unresolved(last, "once")
    os.remove("run/manifest.json")
    shutil.rmtree("run/claims")
    assert_unresolved("once", "run")


def test_every_table_and_export_of_a_restarted_run_can_be_made():
    record("run", 0, end="killed", uptime_s=50)
    record("run", 1, wall_s=10**6)
    run = powerbench.load("run")
    assert run.windows.start_s.dropna().is_monotonic_increasing
    assert run.readings.t_s.max() == pytest.approx(10**6, abs=10)
    cli("export", "run", "--out", "tables")
