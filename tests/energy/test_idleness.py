"""A GPU is called idle only on evidence, and a total over several GPUs says which ones were."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from powerbench.core.clock import NS
from powerbench.core.energy import Energy
from powerbench.core.formats import describe_gpus
from powerbench.core.response import DEFAULT_MODEL
from powerbench.core.trace import Channel, Series, Trace
from powerbench.energy.estimator import Estimator
from powerbench.energy.windows import Accumulator, in_parallel, in_series
from powerbench.report.summaries import findings
from powerbench.results.loading import load_run
from powerbench.sim.sensor import sim_device
from powerbench.sim.spec import SimSpec
from powerbench.store.reader import open_run
from tests.support import ROOT, Simulation, cli, cli_json

CARD = sim_device(SimSpec())
BUSY = {"watts": 300, "reasons": 0, "processes": 1, "gpm": {"2": 60, "10": 20}}
HOLDS_CONTEXT = {"watts": 120, "reasons": 0, "processes": 1, "gpm": {"2": 0, "10": 0}}
UNUSED = {"watts": 70}
IN_CONTAINER = {"watts": 150, "reasons": 0, "processes": 0}
"""It works lightly, but lists no process and tells no activity."""


def idled(watts, *, burst_s=None, lost_s=None, device=CARD, **polled):
    """Judge the window from 2 to 6 s. Each polled channel is a value, or a function of time, read twice a second."""
    t_s = np.arange(0, 8, 0.02)
    power_w = watts + np.arange(len(t_s)) % 7 / 100
    if burst_s:
        power_w[(t_s > burst_s) & (t_s < burst_s + 0.1)] += 60
    kept = (t_s < lost_s) | (t_s > lost_s + 1) if lost_s else t_s >= 0
    series = {Channel.SAMPLE_W: Series((t_s[kept] * NS).astype(np.int64), power_w[kept])}
    polls_s = np.arange(0.1, 8, 0.5)
    for name, value in polled.items():
        values = value(polls_s) if callable(value) else np.full(len(polls_s), value)
        series[Channel[name.upper()]] = Series((polls_s * NS).astype(np.int64), values.astype(float))
    return Estimator(Trace(series), device=device).energy(2 * NS, 6 * NS).idled


@pytest.mark.parametrize(
    ("expected", "watts", "readings"),
    [
        pytest.param(True, 123, {"sm_active": 0, "processes": 1, "event_reasons": 0}, id="an unused context"),
        pytest.param(False, 125, {"sm_active": 0.007, "processes": 0}, id="one multiprocessor, in a container"),
        pytest.param(False, 125, {"sm_active": 0, "engine_active": 0.2}, id="tiny kernels"),
        pytest.param(False, 125, {"sm_active": 0, "memory_active": 0.008}, id="only copies"),
        pytest.param(False, 125, {"sm_active": lambda t_s: 0.01 * (abs(t_s - 4) < 0.2)}, id="one short job"),
        pytest.param(None, 125, {"sm_active": lambda t_s: t_s < 2.2}, id="work that may have ended before"),
        pytest.param(None, 125, {"sm_active": 0, "burst_s": 5.8}, id="work after the last reading of activity"),
        pytest.param(None, 125, {"sm_active": 0, "lost_s": 3}, id="a gap"),
        pytest.param(True, 110, {"processes": 0, "event_reasons": 1}, id="the driver says so"),
        pytest.param(None, 110, {"processes": 0, "event_reasons": 1, "burst_s": 3.2}, id="work between two polls"),
        pytest.param(None, 300, {"processes": 0, "event_reasons": 1}, id="the driver says so, against the power"),
        pytest.param(None, 80, {"processes": 0, "event_reasons": 0}, id="no process, but the driver is not idle"),
        pytest.param(None, 150, {"processes": 0}, id="no process, as in a container"),
        pytest.param(None, 80, {"processes": 1, "event_reasons": 1}, id="a process, and no activity is told"),
        pytest.param(True, 72, {}, id="plainly idle power"),
        pytest.param(None, 123, {}, id="low power"),
        pytest.param(False, 500, {"processes": 0}, id="high power"),
        pytest.param(None, 72, {"device": None}, id="no power limit"),
        pytest.param(None, 72, {"device": replace(CARD, kind="cpu")}, id="a CPU"),
    ],
)
def test_evidence(expected, watts, readings):
    assert idled(watts, **readings) is expected


@pytest.mark.parametrize("run", ["h100-quick", "h200-quick", "h100-pi", "h100-profile"])
def test_no_real_trial_with_work_is_called_idle(run):
    trials = load_run(ROOT / "results" / run).result.trials
    assert not any(result.energy.idled for result in trials if result.trial.ops)


def test_a_real_card_idles_with_and_without_a_context():
    stored = open_run(ROOT / "results" / "h100-quick")
    estimator = Estimator(stored.traces()[0], stored.manifest.models[0], stored.manifest.devices[0])
    idle = [estimator.energy(trial.start_ns, trial.end_ns) for trial in stored.trials if not trial.ops]
    assert {energy.power_w > 100 for energy in idle if energy.idled} == {False, True}


@pytest.mark.parametrize("add", [in_series, in_parallel])
@pytest.mark.parametrize(
    ("parts", "expected"), [((True, True), True), ((True, None), None), ((True, False), False), ((None, False), False)]
)
def test_a_sum_idled_only_if_every_part_did(add, parts, expected):
    assert add([Energy(1.0, 70.0, 1.0, idled=part) for part in parts]).idled is expected


@pytest.mark.parametrize("works", [False, True])
def test_a_long_recording_remembers_one_early_second_of_work(works):
    sim = Simulation()
    sim.gpu.hold_contexts(0)
    start_ns = sim.idle(3)[1]
    sim.idle(10)
    if works:
        sim.work(1, 500)
    end_ns = sim.idle(200)[1]
    sim.trace()
    accumulator = Accumulator(CARD, DEFAULT_MODEL)
    total = accumulator.open(start_ns, end_ns)
    for first in range(0, len(sim.readings), 500):
        accumulator.add(Trace.from_readings(sim.readings[first : first + 500]))
    assert total.folded is not None
    assert accumulator.energy(total).idled is not works


def test_the_words():
    idle, busy, unknown = (Energy(2.0, 144.0, idled=idled) for idled in (True, False, None))
    assert describe_gpus({"0": idle}) == describe_gpus({"0": idle, "cpu": unknown}) == ""
    assert describe_gpus({"n1:0": busy, "n2:0": unknown, "n1:cpu": unknown}) == "2 GPUs"
    assert describe_gpus({"0": idle, "1": idle}) == "2 GPUs, all idle"
    assert describe_gpus({"0": busy, "1": idle}) == "2 GPUs, with 144 J from idle GPU 1"
    assert describe_gpus({"0": unknown, "1": idle, "2": idle}) == "3 GPUs, with 288 J from idle GPUs 1, 2"
    assert describe_gpus({"0": busy, "1": Energy(2.0, idled=True)}) == "2 GPUs, with idle GPU 1"


def in_one_line(text):
    return " ".join(text.split())


def test_exec_and_show_name_the_idle_gpus_of_the_mean_run():
    cards = [BUSY, HOLDS_CONTEXT, UNUSED, IN_CONTAINER]
    cli("exec", "--runs", 2, "--save", "run", "--json", "--out", "live.json", "--", "sleep", 1.5, cards=cards)
    for document in (json.loads(Path("live.json").read_text()), cli_json("show", "run")):
        assert [gpu["idled"] for gpu in document["devices"]] == [False, True, True, None]
        idle_j = pytest.approx(190 * document["duration_s"], rel=0.02)
        assert document["gpus"] == {"count": 4, "idled": ["1", "2"], "idled_energy_j": idle_j}
    for text in (in_one_line(cli("show", "run").stdout), " ".join(findings(load_run(Path("run")).result))):
        assert text.count("The mean run covers 4 GPUs, with ") == 1
        assert "J from idle GPUs 1, 2. To leave idle GPUs out, name the others with --device 0,3." in text


def test_the_cure_works_and_one_gpu_gets_no_remark():
    assert "name the others with --device 0." in in_one_line(cli("exec", "sleep", 0.5, cards=[BUSY, UNUSED]).stderr)
    assert "covers" not in cli("exec", "--device", 0, "sleep", 0.5, cards=[BUSY, UNUSED]).stderr


def test_record_names_the_idle_gpus():
    text = in_one_line(cli("record", "--duration", 1, "--out", "run", cards=[UNUSED, BUSY]).stdout)
    assert "The total covers 2 GPUs, with " in text
    assert "from idle GPU 0. To leave idle GPUs out, name the others with --device 1." in text
    document = cli_json("show", "run")
    assert document["gpus"] == {"count": 2, "idled": ["0"], "idled_energy_j": document["devices"][0]["energy_j"]}


def test_a_log_names_its_idle_gpus():
    rows = [
        f"2026/01/01 00:00:{second:02}.000, {gpu}, {watts + second % 3 / 10} W, 700.00 W"
        for second in range(30)
        for gpu, watts in enumerate((500, 70, 130))
    ]
    Path("log.csv").write_text("\n".join(["timestamp, index, power.draw [W], power.limit [W]", *rows, ""]))
    cli("import", "log.csv", "--out", "run")
    document = cli_json("show", "run")
    assert [gpu["idled"] for gpu in document["devices"]] == [False, True, None]
    assert document["gpus"]["idled_energy_j"] == pytest.approx(29 * 70.1, rel=0.001)
