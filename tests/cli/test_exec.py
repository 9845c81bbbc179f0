"""`exec` and `record`, as real processes, over the stand-in for NVML and the simulated GPU."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import powerbench
from powerbench.report.cost import Rates
from powerbench.report.summaries import findings
from powerbench.results.loading import load_run
from tests.support import NO_GPU, POWERBENCH, cli, cli_json, environment, started, wait_until

TWO = [{"watts": 100}, {"watts": 250}]
COUNT_SIGNALS = """
import pathlib, signal, sys, time
got = []
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, _: got.append(number))
pathlib.Path("ready").touch()
while not got:
    time.sleep(0.01)
time.sleep(0.5)
pathlib.Path("got").write_text(str(got))
sys.exit(7)
"""


def report(*arguments, **env):
    cli("exec", "--json", "--out", "report.json", *arguments, **env)
    return json.loads(Path("report.json").read_text())


def test_stdio_arguments_and_status_pass_through():
    script = 'cat; echo "$1" >&2; exit 3'
    done = cli("exec", "--out", "r", "--", "sh", "-c", script, "-", "$HOME; --json", stdin="in\n", status=3, cards=TWO)
    assert (done.stdout, done.stderr) == ("in\n", "$HOME; --json\n")
    assert "exit status 3" in Path("r").read_text()


def test_options_after_the_command_are_its_own():
    assert cli("exec", "echo", "--runs", "--help", cards=TWO).stdout == "--runs --help\n"


def test_only_visible_gpus_are_charged():
    both = report("--", "sleep", "0.5", cards=TWO)
    assert [device["mean_power_w"] for device in both["devices"]] == pytest.approx([100, 250], rel=0.01)
    assert both["energy_j"] == pytest.approx(350 * both["duration_s"], rel=0.01)
    assert both["dynamic_energy_j"] == pytest.approx(0, abs=0.01 * both["energy_j"])
    for one in (
        report("--", "sleep", "0.2", cards=TWO, CUDA_VISIBLE_DEVICES="1"),
        report("--", "env", "A=b", "CUDA_VISIBLE_DEVICES=1", "sleep", "0.2", cards=TWO),
    ):
        assert (one["mean_power_w"], one["peak_power_w"]) == pytest.approx((250, 250), rel=0.01)


def test_energy_above_idle_and_the_peak_see_a_load():
    found = report("--device", "sim", "--", "sleep", "2", sim={"pulse_w": 300, "heating_w_per_c": 0})
    assert found["simulated"]
    assert (found["idle_power_w"], found["peak_power_w"]) == pytest.approx((72, 372), rel=0.03)
    assert found["dynamic_energy_j"] == pytest.approx(found["energy_j"] - 72 * found["duration_s"], rel=0.01)
    assert found["dynamic_energy_j"] > 290


def test_a_gpu_that_was_already_in_use_is_flagged():
    assert "foreign-process" in report("--", "sleep", "0.1", cards=[{"processes": 1}])["flags"]


def test_runs_add_statistics_and_can_be_stored():
    found = report("--runs", 3, "--save", "run", "--", "sh", "-c", "sleep 0.1; echo >> count", cards=TWO)
    energies = [run["energy_j"] for run in found["runs"]]
    assert len(energies) == len(Path("count").read_text()) == 3
    assert found["energy_j"] == pytest.approx(sum(energies) / 3)
    assert found["energy_range_j"] == [min(energies), max(energies)]
    assert found["energy_ci_j"][0] < found["energy_j"] < found["energy_ci_j"][1]
    stored = powerbench.load("run").windows.groupby("name").energy_j.sum()
    assert list(stored[["run 1", "run 2", "run 3"]]) == pytest.approx(energies, rel=0.01)


def test_show_gives_what_exec_printed_without_the_pauses_between_runs():
    options = ("--runs", 3, "--price", 0.25, "--save")
    printed = report(*options, "run", "--", "sleep", 0.2, cards=[{"watts": 100, "processes": 1}])
    shown = cli_json("show", "run", "--price", 0.25)
    for key in ("energy_j", "duration_s", "mean_power_w"):
        assert shown[key] == shown["devices"][0][key] == pytest.approx(printed[key], rel=0.005)
    assert shown["cost"]["money"] == pytest.approx(printed["cost"]["money"], rel=0.005)
    assert (shown["flags"], shown["exit_status"], shown["complete"]) == (["foreign-process"], 0, True)
    assert powerbench.load("run").windows.energy_j[0] == pytest.approx(3 * printed["energy_j"], rel=0.005)
    assert "a run, over 3 runs" in cli("show", "run").stdout.splitlines()[0]


def test_a_command_that_was_asked_to_stop_failed_though_it_ended_well():
    script = "trap 'exit 0' TERM; touch ready; while :; do sleep 0.05; done"
    with started("exec", "--save", "run", "--", "sh", "-c", script, cards=TWO) as process:
        wait_until(Path("ready").exists)
        process.terminate()
        assert process.wait() == 0
    assert powerbench.load("run").failures == {"run 1": "stopped by signal 15"}


def test_every_run_gets_the_same_file_on_its_standard_input():
    Path("jobs").write_text("header\na\nb\n")
    command = ["sh", "-c", '{ read header; "$@"; } < jobs', "-", *POWERBENCH, "exec", "--runs", "3", "wc", "-l"]
    assert subprocess.run(command, env=environment(cards=TWO), capture_output=True).stdout.split() == [b"2"] * 3


def test_runs_stop_once_a_pipe_has_been_read_and_go_on_if_it_has_not():
    done = cli("exec", "--runs", 3, "--save", "run", "wc", "-l", stdin="a\nb\n", cards=TWO, status=125, fresh=True)
    assert (done.stdout.split(), "from a pipe" in " ".join(done.stderr.split())) == (["2"], True)
    assert list(powerbench.load("run").failures) == ["run 2"]
    assert cli("exec", "--runs", 3, "echo", "ran", stdin="a\n", cards=TWO, fresh=True).stdout.split() == ["ran"] * 3


def test_a_failed_run_is_the_last():
    assert len(report("--runs", 5, "--", "false", cards=TWO, status=1)["runs"]) == 1


def test_a_run_that_was_killed_is_listed_and_left_out():
    script = "test -e second && kill -9 $$; test -e first && touch second; touch first; sleep 0.3"
    found = report("--runs", 5, "--save", "run", "--", "sh", "-c", script, cards=TWO, status=-9)
    assert [(run["exit_status"], run["counted"]) for run in found["runs"]] == [(0, True), (0, True), (-9, False)]
    assert found["energy_j"] == pytest.approx(sum(run["energy_j"] for run in found["runs"][:2]) / 2)
    shown = cli("show", "run").stdout
    assert "run 3, failed on 0" in shown
    assert "idle before on 0 (not counted)" in shown
    assert "idle before" not in findings(load_run(Path("run")).result)[-1]
    assert (powerbench.load("run").complete, powerbench.load("run").failures) == (False, {"run 3": "ended by signal 9"})
    assert "Run A failed, in run 3" in cli("compare", "run", "run", "--fail-above=50%", status=3).stdout
    rows = cli("compare", "run", "run").stdout.partition("---\n")[2].partition("\n\n")[0]
    assert [row[:10] for row in rows.splitlines()] == ["a run on 0", "a run on 1"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_the_commands_status_survives_any_stderr(redirection):
    command = ["sh", "-c", f'"$@" {redirection}', "-", *POWERBENCH, "exec", "sh", "-c", "exit 7"]
    assert subprocess.run(command, env=environment(cards=TWO)).returncode == 7


def test_cost_comes_from_options_and_then_from_variables():
    rates = {"POWERBENCH_PRICE": "9", "POWERBENCH_CARBON_INTENSITY": "400"}
    found = report("--price", 0.25, "--pue", 1.5, "--", "sleep", "0.1", cards=TWO, **rates)
    kwh, cost = found["energy_j"] / 3.6e6, found["cost"]
    assert (cost["energy_kwh"], cost["money"], cost["co2e_g"]) == pytest.approx((kwh, 0.375 * kwh, 600 * kwh))
    refused = cli("exec", "touch", "ran", status=125, cards=TWO, POWERBENCH_PUE="0,9").stderr
    assert ("POWERBENCH_PUE" in refused, Path("ran").exists()) == (True, False)


def test_only_a_large_energy_or_a_rate_earns_a_sentence():
    assert (Rates().sentences(3000), Rates().sentences(9e6)) == ([], ["In all that is 2.50 kWh."])
    assert " ".join(Rates(0.2, 500, 1.2).sentences(9e6)) == (
        "In all that is 2.50 kWh, or 3.00 kWh at a PUE of 1.2. It costs 0.600, at 0.2 a kWh. "
        "It emits 1.50 kg of CO₂e, at 500 g a kWh. This covers the measured devices alone."
    )


def test_with_no_gpu_the_command_still_runs():
    done = cli("exec", "--", "echo", "ran", **NO_GPU)
    assert done.stdout == "ran\n"
    assert "Energy was not measured" in done.stderr
    assert report("--", "true", **NO_GPU)["energy_j"] is None


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (("--", "no-such-program"), 127),
        (("--", "/dev/null"), 126),
        (("--out", "no/folder", "--", "touch", "ran"), 125),
        (("--device", "5", "--", "touch", "ran"), 125),
    ],
)
def test_its_own_failures_are_one_line_with_their_own_status(arguments, status):
    assert cli("exec", *arguments, status=status, cards=TWO).stderr.count("\n") == 1
    assert not Path("ran").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_command_once(number):
    with started("exec", "--", sys.executable, "-c", COUNT_SIGNALS, cards=TWO) as process:
        wait_until(Path("ready").exists)
        process.send_signal(number)
        assert "Stand-in 1" in process.communicate()[1]
    assert (process.returncode, Path("got").read_text()) == (7, f"[{number}]")


def in_terminal(*arguments, ready, **env):
    """Types Ctrl-C once `ready(screen)`. Returns the status and all that was shown."""
    env, screen = environment(TERM="xterm", COLUMNS="120", **env), b""
    pid, terminal = pty.fork()
    if pid == 0:
        os.execve(sys.executable, [*POWERBENCH, *arguments], env)
    os.set_blocking(terminal, False)

    def open_after_reading():
        nonlocal screen
        try:
            screen += os.read(terminal, 65536)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return True

    wait_until(lambda: not open_after_reading() or ready(screen))
    os.write(terminal, b"\x03")
    wait_until(lambda: not open_after_reading())
    os.close(terminal)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), screen.decode()


def test_ctrl_c_in_a_terminal_reaches_the_command_once():
    status, _ = in_terminal(
        "exec", sys.executable, "-c", COUNT_SIGNALS, ready=lambda _: Path("ready").exists(), cards=TWO
    )
    assert (status, Path("got").read_text()) == (7, "[2]")


def test_a_command_ended_by_a_signal_ends_exec_the_same_way():
    assert "ended by signal 15" in cli("exec", "--", "sh", "-c", "kill $$", status=-15, cards=TWO).stderr


def test_record_shows_a_live_table_until_ctrl_c():
    status, screen = in_terminal("record", "--out", "run", ready=lambda screen: b"250 W" in screen, cards=TWO)
    assert status == 0
    assert " now " in screen
    result = cli_json("show", "run")
    assert result["complete"]
    assert [device["mean_power_w"] for device in result["devices"]] == pytest.approx([100, 250], rel=0.01)


def test_a_long_recording_totals_right_and_stays_small():
    sim = {"speed": 1e12, "pulse_w": 300, "heating_w_per_c": 0}
    (device,) = cli_json("record", "--device", "sim", "--duration", 1800, "--out", "run", sim=sim)["devices"]
    assert (device["duration_s"], device["flags"]) == (pytest.approx(1800), [])
    assert device["energy_j"] == pytest.approx(1800 * 222, rel=5e-4)
    assert sum(path.stat().st_size for path in Path("run").iterdir()) * 48 < 100e6


def test_a_recording_that_is_killed_still_opens():
    with started("record", "--device", "sim", "--out", "run", sim={"speed": 20}) as process:
        wait_until(lambda: Path("run/manifest.json").exists() and Path("run/readings.arrows").stat().st_size > 8000)
        process.kill()
    result = cli_json("show", "run")
    assert not result["complete"]
    assert result["devices"][0]["mean_power_w"] == pytest.approx(72, rel=0.01)
    assert result["devices"][0]["flags"] == []


def test_record_with_nothing_to_read_says_so():
    assert "no power sensor" in cli("record", status=1, **NO_GPU).stderr
    assert "sampler died" in cli("record", "--device", "sim", sim={"speed": 1e9, "sensor_lost_s": 30}, status=1).stderr
