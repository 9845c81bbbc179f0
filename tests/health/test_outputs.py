"""A verdict reaches each output that can be written, and a suspended check is no hung GPU."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from powerbench.health.check import processes
from powerbench.health.check.messages import ListRequest
from powerbench.health.report.monitoring import with_deadline
from tests.support import POWERBENCH, ROOT, cli, cli_json, environment, started, wait_until

CHECK = ("check", "--history", "history", "--device", "sim", "--prometheus", "gpu.prom")
WRONG = {"wrong_results": True}
H100 = ("history", "report", ROOT / "results" / "h100-nightly", "--as-of", "2026-12-25")
needs_dev_full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")


def gauge(name):
    return [float(each) for each in re.findall(rf"^powerbench_{name}\b.* (\S+)$", Path("gpu.prom").read_text(), re.M)]


@needs_dev_full
def test_a_failure_is_told_though_stdout_stderr_and_two_files_are_not_writable():
    with open("/dev/full", "w") as full:
        command = [*POWERBENCH, *CHECK, "--junit", "/dev/full", "--html", "."]
        env = environment(sim=WRONG, PYTHONUNBUFFERED="")
        assert subprocess.run(command, env=env, stdout=full, stderr=full).returncode == 2
    assert gauge("verdict") == gauge("overall_verdict") == [2]


def test_a_pass_that_reaches_no_reader_exits_with_3():
    reader, writer = os.pipe()
    os.close(reader)
    command = [*POWERBENCH, *H100, "--prometheus", "gpu.prom"]
    done = subprocess.run(command, env=environment(), stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr, gauge("verdict")) == (
        3,
        "powerbench: cannot write to stdout: Broken pipe\n",
        [0],
    )


@pytest.mark.parametrize("broken", ["folder", "runs", pytest.param("file", marks=needs_dev_full)])
def test_a_failure_is_told_though_the_history_is_not_writable(broken):
    if broken == "folder":
        Path("history").touch()
    else:
        Path("history/SIM-a").mkdir(parents=True)
        Path("history/SIM-a", "runs" if broken == "runs" else "n.jsonl").symlink_to("/dev/full")
    result = cli_json(*CHECK, status=2, sim=WRONG | {"uuid": "SIM-a"}, SLURMD_NODENAME="n")
    assert (result["verdict"], "cannot write history" in result["errors"][0]) == ("fail", True)
    assert (gauge("verdict"), gauge("errors")) == ([2], [1])


def test_a_command_that_fails_leaves_no_earlier_pass():
    outputs = ("--prometheus", "gpu.prom", "--junit", "junit.xml")
    for failing in (("history", "report", "gone"), ("fleet", "--partition", "gpu", "--history", "h")):
        cli(*H100, *outputs)
        assert (gauge("verdict"), gauge("overall_verdict")) == ([0], [0])
        assert cli(*failing, *outputs, status=3, PATH="/nowhere").stdout == ""
        assert (gauge("verdict"), gauge("overall_verdict"), gauge("errors")) == ([], [3], [1])
        assert "<skipped" in Path("junit.xml").read_text()


def test_a_check_that_cannot_start_keeps_a_standing_failure():
    cli(*CHECK, status=2, sim=WRONG)
    assert "POWERBENCH_SIM is not valid" in cli(*CHECK, status=2, sim={"tpyo": 1}).stderr
    assert (gauge("verdict"), gauge("errors")) == ([2], [1])
    Path("gpu.prom").unlink()
    assert "sinfo" in cli("fleet", "--partition", "gpu", *CHECK[1:], status=2, PATH="/nowhere").stderr
    assert (gauge("verdict"), gauge("errors")) == ([2], [1])


def test_a_file_that_cannot_be_replaced_is_removed(monkeypatch):
    from typer.testing import CliRunner

    from powerbench.cli.main import app

    def full_disk(_):
        raise OSError(28, "No space left on device")

    Path("gpu.prom").write_text("powerbench_verdict 0\n")
    monkeypatch.setattr(os, "fsync", full_disk)
    result = CliRunner().invoke(app, [*map(str, H100), "--prometheus", "gpu.prom"])
    assert (result.exit_code, result.stdout[:4], Path("gpu.prom").exists()) == (3, "PASS", False)


def test_a_check_that_is_killed_leaves_its_deadline_until_one_ends():
    cli(*H100, "--prometheus", "gpu.prom", "--junit", "junit.xml")
    before = time.time()
    with started(*CHECK, "--junit", "junit.xml", "--timeout", 100, sim={"hangs": True}):
        wait_until(lambda: not Path("junit.xml").exists())
    (deadline,) = gauge("check_deadline_timestamp_seconds")
    assert before + 1199 < deadline < time.time() + 1201
    left = Path("gpu.prom").read_bytes()
    assert with_deadline(left, deadline + 86_400) == left
    cli(*H100, "--prometheus", "gpu.prom")
    assert gauge("check_deadline_timestamp_seconds") == []


def test_a_check_deletes_no_file_of_a_run():
    Path("manifest.json").write_text("{}")
    assert "never overwritten" in cli(*CHECK, "--junit", "manifest.json", status=3, sim={"tpyo": 1}).stderr
    assert Path("manifest.json").read_text() == "{}"


@pytest.mark.parametrize(("name", "others", "status"), [("SIGUSR1", [], 3), ("SIGTERM", [WRONG], 2)])
def test_a_check_that_is_signalled_tells_what_it_has_found(name, others, status):
    cli(*H100, "--prometheus", "gpu.prom")
    specs = [{"uuid": "SIM-hangs", "hangs": True}, *others]
    with started(*CHECK, sim=specs) as check:
        wait_until(lambda: len(list(Path("history").glob("*/runs/*/manifest.json"))) == len(specs))
        wait_until(lambda: len(psutil.Process(check.pid).children()) == 1)
        check.send_signal(getattr(signal, name))
        assert "stopped by a signal" in check.communicate()[0]
    assert (check.returncode, gauge("overall_verdict"), gauge("verdict")) == (status, [status], [2] * len(others) + [3])
    assert gauge("check_deadline_timestamp_seconds") == []


@pytest.mark.parametrize("whole_group", [True, False])
def test_a_suspended_check_measures_again(whole_group):
    with started(*CHECK, "--timeout", 60, sim={"speed": 10}) as check:
        wait_until(lambda: any(Path("history").glob("*/runs/*/manifest.json")))
        (worker,) = psutil.Process(check.pid).children()
        if whole_group:
            os.killpg(check.pid, signal.SIGSTOP)
            time.sleep(0.3)
            os.killpg(check.pid, signal.SIGCONT)
        else:
            worker.suspend()
        wait_until(lambda: {child.pid for child in psutil.Process(check.pid).children()} - {worker.pid})
        said = check.communicate()[0]
    assert (check.returncode, said.splitlines()[0]) == (
        3,
        "INCONCLUSIVE: 1 GPU (1 inconclusive): too-little-history [SIMULATED]",
    )
    assert len(list(Path("history").glob("*/runs/*"))) == 1


@pytest.mark.parametrize(("pauses", "status"), [(1, None), (3, "not-run")])
def test_time_in_a_freezer_is_no_hang(monkeypatch, pauses, status):
    """A frozen cgroup gets no signal. Its clock leaps past the timeout."""
    leaps, monotonic, sleep = [], time.monotonic, time.sleep

    def sleep_frozen(seconds):
        sleep(seconds)
        if seconds == processes._POLL_S and len(leaps) < pauses:
            leaps.append(1000)

    monkeypatch.setattr(
        processes, "time", SimpleNamespace(monotonic=lambda: monotonic() + sum(leaps), sleep=sleep_frozen)
    )
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (answer,) = processes.ask([ListRequest(["sim"], "n")], 80)
    assert answer.status == status if status else b"SIM-0" in answer


@pytest.mark.prometheus
def test_the_alert_rules_pass_their_tests_and_use_metrics_that_exist():
    rules = ROOT / "scripts" / "deploy" / "powerbench-alerts.yml"
    for command in (("check", "rules", "--lint-fatal", rules), ("test", "rules", rules.with_suffix(".test.yml"))):
        done = subprocess.run(["promtool", *command], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    cli(*H100, "--prometheus", "gpu.prom")
    begun = with_deadline(Path("gpu.prom").read_bytes(), 1e9).decode()
    assert subprocess.run(["promtool", "check", "metrics"], input=begun, text=True).returncode == 0
    written = re.findall(r"^# TYPE (\w+)", begun, re.M)
    assert {"powerbench_verdict"} < set(re.findall(r"powerbench_\w+", rules.read_text())) <= set(written)
