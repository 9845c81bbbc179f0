"""`check` and `history`, through the real commands on simulated GPUs."""

import json
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

import powerbench
from tests.support import NO_GPU, cli, cli_json, python, started, wait_until

HOST = {"SLURMD_NODENAME": 'n"1\\<b>'}
GPU = {"uuid": "SIM-a", "memory_errors": {"uncorrected": 0}}


def check(*specs, status, history="history", options=()):
    arguments = ("check", "--history", history, "--device", "sim", *options)
    return cli_json(*arguments, status=status, sim=[GPU | spec for spec in specs], **HOST)


def findings(gpu):
    return {each["diagnosis"]: each["evidence"] for each in gpu["findings"]}


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("baseline") / "history"
    for seed, inlet_c in enumerate((30, 28, 32, 29, 31)):
        result = check({"seed": seed, "inlet_c": inlet_c}, status=3, history=folder)
        assert f"{seed} of the 5" in findings(result["gpus"][0])["too-little-history"]
    return folder


@pytest.fixture
def history(baseline):
    return Path(shutil.copytree(baseline, "history"))


def test_a_warm_night_passes_and_its_run_opens(history):
    (gpu,) = check({"seed": 9, "inlet_c": 35}, status=0)["gpus"]
    assert (gpu["verdict"], gpu["baseline_checks"], len(gpu["metrics"])) == ("pass", 5, 8)
    assert (gpu["metrics"]["bytes_per_s"]["value"], gpu["metrics"]["idle_w"]["change"]) == pytest.approx(
        (8e9, 0), abs=0.01
    )
    run = powerbench.load(history / "SIM-a" / "runs" / gpu["run"])
    assert list(run.cells.regime.dropna()) == ["uncapped", "full"]


@pytest.mark.parametrize(
    ("fault", "status", "diagnoses", "evidence"),
    [
        ({"c_per_w": 0.056}, 1, ["runs-hot"], "°C per 100 W"),
        ({"limit_w": 620}, 1, ["slow-at-cap"], "power limit changed from 700 W to 620 W"),
        ({"extra_idle_w": 16, "load_gain": 0.96}, 1, ["high-idle", "more-energy"], "idle power is 140 W, 12"),
        ({"bandwidth": 0.8}, 2, ["lost-bandwidth", "more-energy"], "20.0% below"),
        ({"load_gain": 1.06, "driver": "new", "vbios": "2"}, 1, ["more-energy"], "driver changed from sim to new"),
        ({"wrong_results": True}, 2, ["wrong-results"], "reference"),
        ({"frozen": [5, 1000]}, 1, ["stuck-sensor"], "stopped changing"),
        ({"sensor_lost_s": 9}, 1, ["stuck-sensor"], "lost"),
        ({"gpu_error_s": 9}, 2, ["gpu-error"], "failed"),
        ({"memory_errors": {"uncorrected": 3}}, 2, ["memory-errors"], "rose from 0 to 3"),
        ({"memory_errors": {}}, 3, ["not-checked"], "lacks the memory counter 'uncorrected'"),
        ({"sources": []}, 1, ["stuck-sensor", "too-little-history"], "last readable"),
        ({"sources": ["status", "processes"]}, 1, ["stuck-sensor", "too-little-history"], ""),
    ],
    ids=str,
)
def test_each_fault_gets_its_diagnosis(history, fault, status, diagnoses, evidence):
    (gpu,) = check(fault, status=status)["gpus"]
    assert diagnoses[0] in findings(gpu)
    assert set(findings(gpu)) <= set(diagnoses)
    assert evidence in findings(gpu)[diagnoses[0]]


def test_a_hung_gpu_and_a_busy_one_leave_the_rest_to_finish(history):
    specs = {}, {"uuid": "SIM-b", "hangs": True}, {"uuid": "SIM-c", "foreign_processes": 1}
    result = check(*specs, status=2, options=("--timeout", 25))
    assert {gpu["uuid"]: list(findings(gpu)) for gpu in result["gpus"]} == {
        "SIM-a": [],
        "SIM-b": ["hung"],
        "SIM-c": ["busy"],
    }
    assert not (history / "SIM-c" / "runs").exists()


def test_a_gpu_that_is_gone_is_missing_until_it_is_retired(history):
    for _ in range(2):
        assert list(findings(check(status=2)["gpus"][0])) == ["gpu-missing"]
    assert "retired" in cli("history", "accept", history, "SIM-a", "--note", "sent back").stdout
    assert [gpu["uuid"] for gpu in check({"uuid": "SIM-new"}, status=3)["gpus"]] == ["SIM-new"]


def test_workers_end_with_a_check_that_is_killed():
    with started("check", "--history", "h", "--device", "sim", sim={"hangs": True}) as process:
        wait_until(lambda: any(Path("h").glob("*/runs/*/manifest.json")))
        (worker,) = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGKILL)
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: worker.status() == psutil.STATUS_ZOMBIE)
    assert not list(Path("h").glob("*/*.jsonl"))


def test_a_real_card_that_is_in_use_is_never_loaded():
    code = """
from powerbench.health.check import measure as m
from powerbench.campaign.rig import Rig
from powerbench.core.clock import HostClock
from powerbench.sensors.registry import open_sensor
from powerbench.health.check.messages import ListRequest
from powerbench.health.check.worker import inventory
from powerbench.health.check.node import _blank_night
from pathlib import Path
for found in inventory(ListRequest([], "n")).gpus:
    m.choose_rig = lambda *_: Rig(found.device, "cuda", HostClock(), open_sensor(found.device, HostClock()), None)
    night = m.measure(found, _blank_night(found, "n"), None, Path("run"))
    print(night.status, night.errors["uncorrected"], night.errors["remapped_rows"], Path("run").exists())
"""
    cards = [{"processes": 1, "ecc": [7, 1]}, {"utilization": 80, "remapped": [1, 2, 0, 0]}]
    assert python(code, cards=cards).splitlines() == ["busy 1 0 False", "busy 0 3 False"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check"], "--history"),
        (["check", "--history", "h", "--tiemout", "3"], "--timeout"),
        (["check", "--history", "h"], "no GPU is visible"),
        (["check", "--history", "h", "--device", "7"], "not a visible device"),
        (["check", "--history", "/dev/null/h"], "cannot write"),
        (["history", "report", "."], "holds no checks"),
        (["history", "accept", ".", "x", "--note", "why"], "is no GPU or host"),
        (["fleet", "--partition", "gpu", "--history", "h"], "sinfo is not on the PATH"),
    ],
)
def test_a_wrong_call_exits_with_3(arguments, message):
    assert message in cli(*arguments, status=3, PATH="/nowhere", **NO_GPU).stderr


def test_damage_is_skipped_and_named_and_pruning_changes_no_verdict(history):
    (file,) = history.glob("*/*.jsonl")
    file.write_bytes(file.read_bytes() + b'{"type":"night","format":2}\n\xff\0\n{"type":"night","at":1')
    before = check({}, status=0)
    assert [each.partition(", ")[2][:7] for each in before["damaged"]] == ["line 6:", "line 7:", "line 8:"]
    assert "later powerbench" in before["damaged"][0]
    assert cli_json("history", "prune", history, "--keep-days", 1)["runs"] == 0
    time.sleep(1)
    assert cli_json("history", "prune", history, "--keep-days", 0)["runs"] == 6
    assert cli_json("history", "report", history) == before


def test_a_night_whose_figure_changed_on_disk_is_not_believed(history):
    (file,) = history.glob("*/*.jsonl")
    file.write_bytes(file.read_bytes().replace(b'"at":1', b'"at":2', 1))
    (damaged,) = cli_json("history", "report", history, status=3)["damaged"]
    assert "line 1: it does not match its checksum" in damaged


def test_a_clock_that_was_ahead_does_not_hide_tonight(history):
    (file,) = history.glob("*/*.jsonl")
    last = json.loads(file.read_text().splitlines()[-1])
    file.write_text(
        file.read_text() + "".join(json.dumps(last | {"at": last["at"] + ahead_s}) + "\n" for ahead_s in (3600, 1e8))
    )
    assert "in the future" in check({"wrong_results": True}, status=2)["damaged"][0]


@pytest.fixture
def outputs(history):
    options = ("--junit", "out/junit.xml", "--prometheus", "out/gpu.prom", "--html", "out/page.html")
    check({"bandwidth": 0.8}, {"uuid": "SIM-b", "foreign_processes": 1}, status=2, options=options)
    return Path("out")


def test_junit_has_a_case_for_each_gpu(outputs):
    (suite,) = ElementTree.parse(outputs / "junit.xml").getroot()
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["2", "1", "1"]
    assert (suite[0].get("classname"), "20.0% below" in suite[0].find("failure").text) == (
        HOST["SLURMD_NODENAME"],
        True,
    )


@pytest.mark.prometheus
def test_promtool_and_the_node_exporter_take_the_metrics(outputs):
    with (outputs / "gpu.prom").open() as metrics:
        linted = subprocess.run(["promtool", "check", "metrics"], stdin=metrics, capture_output=True, text=True)
    assert (linted.returncode, linted.stderr) == (0, "")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = ["--collector.disable-defaults", "--collector.textfile", f"--collector.textfile.directory={outputs}"]
    scraped = []

    def scrape():
        with (
            suppress(OSError),
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}/metrics") as answer,
        ):
            scraped.extend(answer.read().decode().splitlines())
        return scraped

    with subprocess.Popen(["prometheus-node-exporter", f"--web.listen-address={address}", *options]) as exporter:
        try:
            wait_until(scrape)
        finally:
            exporter.kill()
    assert "node_textfile_scrape_error 0" in scraped
    host = json.dumps(HOST["SLURMD_NODENAME"])
    assert f'powerbench_verdict{{host={host},model="Simulated GPU",simulated="true",uuid="SIM-a"}} 2' in scraped


@pytest.mark.chromium
def test_the_page_shows_each_gpus_trends(outputs, opened):
    page = opened(outputs / "page.html")
    assert page.locator("#glance a").evaluate_all("links => links.map(each => each.className)") == [
        "sign fail",
        "sign inconclusive",
    ]
    assert (page.locator("polyline").count(), page.locator("circle").count()) == (8, 2)
    assert HOST["SLURMD_NODENAME"] in page.locator("#glance").inner_text()
