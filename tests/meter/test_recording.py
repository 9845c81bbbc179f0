"""A program's windows in a stored run."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bench_window_totals import SHAPES, simulated, total

import powerbench
from powerbench.core.device import POWER_SOURCES
from powerbench.core.energy import Z95
from powerbench.core.flags import Flag
from powerbench.core.response import DEFAULT_MODEL
from powerbench.core.trace import Trace
from powerbench.energy.estimator import Estimator
from powerbench.energy.windows import Accumulator, EnergyCurve
from powerbench.sim.sensor import sim_device
from tests.meter.test_measure import TWO, check
from tests.support import DATA, Simulation, cli, cli_json, environment

NAME = "=<b>step</b>"
PROGRAM = f"""
import multiprocessing, os, signal, time, powerbench
from powerbench import measure
def worker():
    with measure("worker", device=1):
        time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGKILL)
def main():
    with measure("epoch"):
        for _ in range(40):
            with measure({NAME!r}) as step:
                time.sleep(0.01)
            step.count(tokens=8)
    workers = [multiprocessing.get_context("fork").Process(target=worker) for _ in range(2)]
    [each.start() for each in workers], [each.join() for each in workers]
    with measure("elsewhere", device="sim"):
        pass
"""


def totals(document):
    return {" / ".join(each["path"]): each for each in document["window_totals"]}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    run = tmp_path_factory.mktemp("recorded") / "run"
    after = "with measure('after'): pass\nassert 'POWERBENCH_RECORDINGS' not in os.environ"
    check(f"{PROGRAM}with powerbench.recording({str(run)!r}):\n    main()\n{after}")
    return run


def assert_summed(document):
    found = totals(document)
    counts = {"epoch": 1, f"epoch / {NAME}": 40, "worker": 2, "elsewhere": 1}
    assert {name: each["count"] for name, each in found.items()} == counts
    steps, workers, elsewhere = found[f"epoch / {NAME}"], found["worker"], found["elsewhere"]
    assert steps["energy_j"] == steps["share_j"] == pytest.approx(350 * 40 * steps["mean_s"], rel=0.01)
    assert (steps["counts"], steps["joules_per"]) == (
        {"tokens": 320},
        {"tokens": pytest.approx(steps["share_j"] / 320)},
    )
    assert steps["run_share"] == pytest.approx(steps["duration_s"] / document["devices"][0]["duration_s"], rel=0.02)
    assert steps["mean_ci_j"][0] < steps["energy_j"] / 40 < steps["mean_ci_j"][1]
    assert workers["share_j"] == pytest.approx(250 * workers["duration_s"], rel=0.01)
    assert ("overlapping" in workers["flags"]) == (workers["duration_s"] < 1.9999 * workers["mean_s"])
    assert (elsewhere["energy_j"], elsewhere["flags"]) == (None, ["not-recorded"])


def test_a_recording_sums_its_windows_and_those_of_killed_children(recorded):
    assert_summed(cli_json("show", recorded))
    run = powerbench.load(recorded)
    steps = run.windows[run.windows.name == NAME]
    assert (len(steps), steps.count_tokens.sum(), steps.start_s.is_monotonic_increasing) == (40, 320, True)
    assert steps.share_j.sum() == pytest.approx(run.window_totals.set_index("name").share_j[NAME])


def test_a_commands_own_windows_land_in_its_run(recorded):
    cli("exec", "--save", "run", "--", sys.executable, "-c", f"{PROGRAM}main()", cards=TWO)
    assert_summed(cli_json("show", "run"))
    cells = {each["name"]: each for each in cli_json("compare", recorded, "run")["cells"]}
    assert cells[f"epoch / {NAME}"]["power"]["change"] == pytest.approx(0, abs=0.01)
    assert cells[f"epoch / {NAME}"]["energy"]["change_ci"] is not None


def test_names_stay_text_in_every_output(recorded):
    assert f"\n  {NAME}  " in cli("show", recorded).stdout
    page = powerbench.load(recorded)._repr_html_()
    assert ("epoch / =&lt;b&gt;step" in page, NAME in page) == (True, False)
    assert f"'{NAME}" in cli("export", recorded, "--table", "window_totals", "--out", "-").stdout
    events = json.loads(cli("export", recorded, "--format", "perfetto", "--out", "-").stdout)["traceEvents"]
    assert sum(each["name"] == NAME for each in events) == 2 * 40


@pytest.mark.parametrize(
    ("suffix", "change"),
    [
        (".bin", lambda data: data[:100] + bytes([data[100] ^ 4]) + data[101:]),
        (".bin", lambda data: data[:400]),
        (".bin", None),
        (".jsonl", lambda data: data.replace(b"step", b"stop")),
        (".jsonl", None),
    ],
)
def test_lost_windows_are_noticed(recorded, suffix, change):
    run = Path(shutil.copytree(recorded, "run"))
    file = max(run.glob("measured/*.bin"), key=lambda each: each.stat().st_size).with_suffix(suffix)
    file.write_bytes(change(file.read_bytes())) if change else file.unlink()
    found = powerbench.load(run)
    assert (found.complete, found.damage) == (False, (f"some windows are lost from measured/{file.stem}.",))
    assert all("damaged" in flags for flags in found.window_totals["flags"])


def test_a_full_disk_does_not_stop_the_program_and_is_told():
    code = """
import resource, signal, powerbench
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
with powerbench.recording("run", device="sim"):
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    for _ in range(1000):
        with powerbench.measure("step", device="sim"):
            pass
"""
    done = subprocess.run([sys.executable, "-c", code], env=environment(), capture_output=True, text=True, check=True)
    assert done.stderr.count("cannot store more windows") == 1
    run = powerbench.load("run")
    assert (run.complete, list(run.window_totals["count"])) == (False, [500])


@pytest.mark.parametrize("later_windows", [0, 1])
def test_windows_that_were_lost_while_no_file_could_be_made_are_told_once_one_can(later_windows):
    code = f"""
import resource, powerbench
limits = resource.getrlimit(resource.RLIMIT_NOFILE)
with powerbench.measure("early", device="sim"):
    pass
with powerbench.recording("run", device="sim"):
    with powerbench.measure("lost", device="sim"):
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    for _ in range({later_windows}):
        with powerbench.measure("step", device="sim"):
            pass
"""
    done = subprocess.run([sys.executable, "-c", code], env=environment(), capture_output=True, text=True, check=True)
    assert done.stderr.count("cannot store more windows") == 1
    assert not powerbench.load("run").complete


@pytest.mark.parametrize("running_s", [0, 3.5])
def test_recordings_share_the_windows_sampler_and_store_each_reading_once(running_s):
    check(f"""
    if {running_s}:
        with measure(device=1):
            time.sleep({running_s})
    with powerbench.recording("outer", device=1):
        with powerbench.recording("inner", device=1), measure("first", device=1):
            time.sleep(0.5)
            assert sum(thread.name == "powerbench-sampler" for thread in threading.enumerate()) == 1
        with measure("second", device=1):
            time.sleep(0.5)
    with measure(device=1) as after:
        time.sleep(0.5)
    assert (after.power_w, after.flags) == (approx(250, rel=0.01), ())
    for name, windows in (("inner", 1), ("outer", 2)):
        run = powerbench.load(name)
        assert list(run.window_totals.energy_j / run.window_totals.duration_s) == approx([250] * windows, rel=0.01)
        assert run.complete and not any(run.window_totals["flags"])
        assert run.readings.query("channel == 'sample_w'").t_s.is_unique
    """)


def test_windows_reach_the_disk_as_they_close_and_outlive_their_recording():
    code = """
import os, time, powerbench
with powerbench.recording("own", device="sim"):
    with powerbench.measure("held", device="sim"):
        pass
    time.sleep(1)
    assert list(powerbench.load("own").window_totals.name) == ["held"]
    late = powerbench.measure("late", device="sim").start()
late.stop().count(tokens=3)
os._exit(0)
"""
    cli("exec", "--device", "sim", "--save", "run", "--", sys.executable, "-c", code)
    found = totals(cli_json("show", "run"))
    assert {name: each["counts"] for name, each in found.items()} == {"held": {}, "late": {"tokens": 3}}


def test_a_rapid_loop_stores_each_window_and_count_once():
    check("""
    import powerbench
    from concurrent.futures import ThreadPoolExecutor
    sys.setswitchinterval(1e-5)
    def loop(_):
        for at in range(2000):
            with measure("step", device=0) as step, measure("part", device=0):
                step.count(early=1)
            step.count(late=2, early=0.5)
            if at % 500 == 1:
                step.name = "renamed"
    with powerbench.recording("run", device=0), ThreadPoolExecutor(3) as pool:
        list(pool.map(loop, range(3)))
    """)
    rows = {tuple(x["path"]): (x["count"], x["counts"]) for x in cli_json("show", "run")["window_totals"]}
    assert rows == {("step",): (6000, {"early": 9000, "late": 12000}), ("step", "part"): (6000, {})}


def test_names_past_the_limit_are_pooled_and_do_not_crowd_out_a_later_larger_one():
    check("""
    from powerbench.core import window_table
    window_table.MOST_NAMES = 3
    with powerbench.recording("run", device=0):
        for at in range(10):
            with measure(f"request {at}"):
                pass
        with measure("evaluation"):
            time.sleep(0.2)
    counts = powerbench.load("run").window_totals.set_index("name")["count"]
    assert (counts["(other names)"], counts["evaluation"], len(counts)) == (8, 1, 4)
    with raises(PowerbenchError, match="never overwritten"), powerbench.recording("run"):
        pass
    """)


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_workers_that_began_earlier_store_their_windows_in_each_recording_and_no_other(method):
    Path("job.py").write_text(f"""
import multiprocessing, time, powerbench
def work(name):
    with powerbench.measure(name, device="sim") as window:
        time.sleep(0.02)
    return window
if __name__ == "__main__":
    context = multiprocessing.get_context({method!r})
    with context.Pool(1) as pool:
        pool.apply(work, ["before"])
        for run in "ab":
            with powerbench.recording(run, device="sim"):
                returned = pool.apply(work, [f"pool in " + run])
                child = context.Process(target=work, args=["child in " + run])
                child.start(), child.join()
        time.sleep(0.05)
        pool.apply(work, ["after"])
    returned.count(tokens=1)
""")
    done = subprocess.run([sys.executable, "job.py"], env=environment(), capture_output=True, text=True, check=True)
    assert done.stderr.count("a count is not stored") == 1
    for run in "ab":
        found = cli_json("show", run)
        assert (set(totals(found)), found["complete"]) == ({f"pool in {run}", f"child in {run}"}, True)
        assert "left out" not in cli("show", run).stdout


def test_a_count_after_the_recording_is_kept_and_a_default_window_takes_its_device():
    check("""
    with powerbench.recording("run", device="sim"), measure("generate") as window:
        time.sleep(0.2)
    window.count(tokens=7)
    (total,) = powerbench.load("run").window_totals.itertuples()
    assert (total.count_tokens, list(window.devices)) == (7, ["sim"])
    assert total.energy_j == approx(window.energy_j, rel=0.01)
    """)


def test_a_data_loaders_windows_take_no_share_from_the_steps():
    pytest.importorskip("torch")
    check("""
    import torch
    class Slow(torch.utils.data.Dataset):
        def __len__(self): return 10
        def __getitem__(self, index):
            with measure("load"):
                time.sleep(0.09)
            return index
    with powerbench.recording("run", device=0):
        for _ in torch.utils.data.DataLoader(Slow(), num_workers=2, multiprocessing_context="fork"):
            with measure("step"):
                time.sleep(0.05)
    found = powerbench.load("run").window_totals.set_index("name")
    assert found.share_j["step"] == found.energy_j["step"] and found["flags"]["step"].count("overlapping") == 0
    assert found.share_j["load"] < 0.5 * found.energy_j["load"] and found.run_share.sum() <= 1
    """)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_sum_is_close_or_flagged_and_always_covered(shape):
    for seed in range(6):
        found, true_j = simulated(seed, shape, POWER_SOURCES, seconds=4)
        assert abs(found.energy_j - true_j) <= Z95 * found.sigma_j
        assert Flag.WINDOW_TOO_SHORT in found.flags or found.energy_j == pytest.approx(true_j, rel=0.02)


@pytest.mark.parametrize("most", [4, 200])
def test_sums_of_real_bursts_are_covered(most):
    folder = DATA / "h100-uneven" / "unpolled"
    rows, bursts = pd.read_csv(folder / "readings.csv.gz"), pd.read_csv(folder / "bursts.csv")
    trace = Trace.from_columns(rows.t_us.to_numpy() * 1000, rows.channel.to_numpy(np.uint8), rows.value.to_numpy())
    estimator = Estimator(trace)
    for _, group in bursts.groupby("group"):
        found = total(estimator, group[["start_us", "end_us"]].to_numpy() * 1000, POWER_SOURCES, most)
        assert abs(found.energy_j - group.energy_j.sum()) <= Z95 * found.sigma_j
        assert found.flags or found.energy_j == pytest.approx(group.energy_j.sum(), rel=0.06)


def test_a_curve_goes_on_across_readings_that_were_dropped():
    sim = Simulation()
    sim.idle(1)
    marks_ns = np.array([sim.work(5, watts)[0] for watts in (100, 400) * 15])
    device = sim_device(sim.gpu.spec)
    accumulator = Accumulator(device, DEFAULT_MODEL)
    curve = accumulator.curve = EnergyCurve(marks_ns)
    sim.trace()
    for at in range(0, len(sim.readings), 500):
        accumulator.add(Trace.from_readings(sim.readings[at : at + 500]))
    assert accumulator.estimator.trace.start_ns > marks_ns[10]
    curve.extend(accumulator.estimator, int(marks_ns[-1]))
    assert curve.joules == pytest.approx([sim.true_j(marks_ns[0], each) for each in marks_ns], rel=0.005)
