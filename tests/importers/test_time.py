"""Every second of a log is counted, or else stated."""

import gzip
import os
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from powerbench.core.errors import LogError
from powerbench.energy.windows.logs import rows as log_rows
from powerbench.importers.text import lines
from powerbench.results.derive import derive
from powerbench.store.reader import open_run
from tests.log_files import START, query_log, smi_stamp
from tests.support import ROOT, cli


def log_of(times_s, watts=None, gpu=0):
    watts = watts or ["200 W"] * len(times_s)
    rows = (f"{smi_stamp(START + timedelta(seconds=t_s))}, {gpu}, {w}\n" for t_s, w in zip(times_s, watts, strict=True))
    return "timestamp, index, power.draw [W]\n" + "".join(rows)


def account(result, at=0):
    gpu = result["devices"][at]
    return gpu["duration_s"], gpu["energy_j"], gpu["left_out_s"], *gpu["flags"]


@pytest.mark.parametrize("header", [True, False])
def test_a_second_log_at_another_rate(imported, header):
    second = log_of(range(600, 4201, 30))
    result = imported(log_of(np.arange(601) / 10) + (second if header else second.partition("\n")[2]))
    assert account(result) == pytest.approx((3660, 732_000, 540, "logs-joined"))
    assert "540 s" in result["notes"][0]
    assert "between logs of 60 s and 3,600 s" in result["notes"][0]


def test_steps_that_merely_vary_are_all_counted(imported):
    steps_s = np.concatenate([np.random.default_rng(0).lognormal(-1, 1, 200), [15.0], [0.1] * 20]).round(3)
    duration_s, energy_j, left_out_s, _ = account(imported(log_of(np.append(0, steps_s.cumsum()))))
    assert (duration_s, energy_j, left_out_s) == pytest.approx((steps_s.sum(), 200 * steps_s.sum(), 0), abs=0.5)


def test_a_short_stall_is_bridged_and_flagged(imported):
    assert account(imported(log_of([*np.arange(50) / 10, *(9 + np.arange(11) / 10)]))) == pytest.approx(
        (10, 2000, 0, "sensor-gap")
    )


def test_rows_that_come_at_once_add_no_time(imported):
    assert account(imported(log_of([0, 60, 121, 181, 241, 241, 241]))) == pytest.approx((241, 48_200, 0))


def test_a_log_faster_than_a_millisecond(imported):
    log = "time_s,power_w\n" + "".join(f"{at / 20_000:.6f},200\n" for at in range(2001))
    assert account(imported(log))[:2] == pytest.approx((0.1, 20))


@pytest.mark.parametrize(
    ("lost", "seconds", "flags"),
    [(range(10, 60), 50, ()), (range(50), 50, ()), (range(5, 54), 50, ("logs-joined",))],
    ids=["at the end", "at the start", "and found"],
)
def test_a_gpu_that_is_lost(imported, lost, seconds, flags):
    result = imported(log_of(range(60), ["[GPU is lost]" if at in lost else "200 W" for at in range(60)]))
    assert account(result) == pytest.approx((9, 1800, seconds, *flags, "power-lost"))
    assert "power is lost: 50 s" in result["notes"][0]


def test_a_gpu_that_is_lost_for_a_few_rows_of_a_slow_log(imported):
    result = imported(log_of(range(0, 601, 30), ["[Unknown Error]" if 5 < at < 11 else "200 W" for at in range(21)]))
    assert account(result) == (420, 84_000, 180, "logs-joined", "power-lost")


def test_times_that_each_state_their_own_unit(imported):
    log = "elapsed,power_w\n" + "".join(f"{time},200\n" for time in ("0", "400ms", "800ms", "1.2s", "1.6s", "2s"))
    assert account(imported(log)) == pytest.approx((2, 400, 0))
    assert account(imported("t,power_w\n0s,200\n1s,200\n2s,200\n", time_unit="min")) == (120, 24_000, 0)


def test_a_gpu_whose_rows_stop_while_anothers_go_on(imported):
    result = imported(log_of(range(60)) + log_of(range(10), gpu=1))
    assert [account(result, at) for at in (0, 1)] == [(59, 11_800, 0), (9, 1800, 50, "power-lost")]


def test_a_clock_that_goes_back_leaves_out_an_unknown_time(imported):
    result = imported(log_of(range(10)) + log_of(range(10)))
    assert account(result) == (18, 3600, None, "logs-joined")
    assert "clock goes back" in result["notes"][0]


def test_long_logs_read_their_stamps_as_short_ones_do(imported):
    watts = [100.0 + at % 97 for at in range(3000)]
    for stamp in (smi_stamp, lambda time: f"{time:%d/%m/%Y %I:%M:%S %p}", lambda time: f"{time:%H:%M:%S}"):
        log = query_log(watts, stamp, START.replace(day=14, hour=22), 4.0)
        assert account(imported(log)) == pytest.approx((11_996, np.trapezoid(watts, dx=4), 0))


@pytest.mark.parametrize(
    ("marks", "seconds"),
    [
        ("name,start,duration\nload,10,100\n", 100),
        ("name,start_s,duration_ms\nload,10,2500\n", 2.5),
        ("name,start,duration (min)\nload,2025-03-04 12:00:10,2\n", 120),
        ("name,t_start_ms,t_end_ms\nload,100,600\n", 0.5),
        ("name,start [min],end [s]\nload,1,90\n", 30),
        ("name,startMs,endMs\nload,1000,6000\n", 5),
        ("phase,start_step,end_step,start_time,end_time\nload,0,500,10,30\n", 20),
        ("name,epoch_start,epoch_end\nload,10,30\n", 20),
        ("name,t0,t1\nload,10,30\n", 20),
        ("load,10s,30s\n", 20),
        ("load,500ms,2min\n", 119.5),
    ],
)
def test_marks_in_any_unit(imported, marks, seconds):
    (window,) = imported(log_of(range(601)), marks)["windows"]
    assert (window["name"], window["duration_s"], window["energy_j"]) == pytest.approx(("load", seconds, 200 * seconds))


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("name,start_step,end_step", "start_step holds counts"),
        ("name,first_iter,last_iter", "first_iter holds counts"),
        ("name,start_epoch,end_epoch", "holds counts"),
        ("name,start [frames],end [frames]", "holds frames"),
        ("name,lo,hi", "which of name, lo, hi"),
    ],
)
def test_marks_that_are_no_times_are_refused(imported, header, message):
    with pytest.raises(LogError, match=message):
        imported(log_of(range(601)), f"{header}\nwarm-up,0,500\n")


def test_a_mark_costs_its_own_rows_and_not_the_logs(imported, monkeypatch):
    rows, joined = [], log_rows.joined_pairs
    monkeypatch.setattr(
        log_rows, "joined_pairs", lambda series, starts: rows.append(len(series)) or joined(series, starts)
    )
    # Too slow for the estimator, whose timeline is built once.
    imported(log_of(range(6000)), "a,300,310\n")
    assert set(rows) - {0, 6000}
    assert max(set(rows) - {6000}) < 200


def test_a_small_gzip_that_expands_past_the_limits_is_refused_before_it_is_read(imported, monkeypatch):
    monkeypatch.setattr(lines, "_split_lines", None)
    with pytest.raises(LogError, match="over 100,000,000 lines"):
        imported(gzip.compress(b"\n" * 10_000_000) * 11)
    with pytest.raises(LogError, match="past 500 MB"):
        imported(gzip.compress(b"2025/03/04 12:00:00.000, 100.00 W\n" * 300_000) * 60)
    with pytest.raises(LogError, match="past 500 MB"):
        imported(gzip.compress(log_of(range(9000)).encode()) + gzip.compress(b"1" * 10_000_000) * 90)


@pytest.mark.skipif(sys.platform != "linux", reason="needs signals, and file names of any bytes")
def terminated(patch):
    """The status and stderr of an import in which `patch` calls `stop`, which sends SIGTERM."""
    Path("log.csv").write_text(log_of(range(10)))
    program = (
        "import os, signal; stop = lambda *_: os.kill(os.getpid(), signal.SIGTERM)\n"
        f"{patch}\nfrom powerbench.cli.main import main; main()"
    )
    command = [sys.executable, "-c", program, "import", "log.csv", "--out", "run"]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
    return done.returncode, done.stderr


def test_sigterm_while_writing_leaves_nothing_in_the_way():
    patch = (
        "from powerbench.importers.storing.collection import LogCollection as Logs; series = Logs.series\n"
        "def stopped(*args):\n    yield from series(*args)\n    stop()\nLogs.series = stopped"
    )
    assert terminated(patch) == (128 + signal.SIGTERM, "powerbench: stopped, and nothing was stored\n")
    assert not Path("run").exists()


def test_sigterm_after_writing_says_where_the_run_is():
    patch = "from powerbench.store.reader import StoredRun; StoredRun.traces = stop"
    assert terminated(patch) == (128 + signal.SIGTERM, "Stored in run\n")
    assert derive(open_run(Path("run"))).totals[0].energy_j == 1800


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names of any bytes")
def test_names_that_are_not_utf_8():
    folder = Path(os.fsdecode(b"caf\xe9"))
    folder.mkdir()
    (folder / os.fsdecode(b"\xff.csv")).write_text(log_of(range(10)))
    (folder / os.fsdecode(b"\xfe.txt")).write_text("no log")
    assert "1.80" in cli("import", folder, "--out", folder / "run").stdout
    assert "\\udcfe.txt" in cli("import", folder / os.fsdecode(b"\xfe.txt"), status=1).stderr


def test_a_mean_of_rows_that_is_not_the_mean_over_time_is_pointed_out(imported):
    times_s, watts = [*np.arange(100) / 10, *range(10, 100)], ["100 W"] * 100 + ["300 W"] * 90
    assert "not the energy over the time" in imported(log_of(times_s, watts))["notes"][0]
    assert not imported(log_of(range(190), watts))["notes"]


def test_the_waits_between_bunches_of_rows_are_no_pauses(imported):
    times_s = [15 * (at // 2) + at % 2 / 1000 for at in range(40)]
    assert account(imported(log_of(times_s, ["N/A", "200 W"] * 20))) == pytest.approx((285, 57_000, 0))


def test_a_note_counts_each_place_where_the_clock_goes_back_once(imported):
    rows = "".join(f"{1_772_618_400 + second},{gpu},100\n" for second in range(30) for gpu in (0, 1))
    assert "start another log: 3. " in imported("time,gpu,power_w\n" + 4 * rows)["notes"][0]


def test_a_clock_that_never_moves_is_not_said_to_be_missing(imported):
    assert imported("time,power_w\n" + 6 * "2026-03-04 13:32:39,100\n")["notes"][0].startswith("Its clock never moves")


def test_lines_with_a_time_after_an_at_sign_and_a_limit_before_the_unit(imported):
    result = imported("".join(f"[14-03-2021 @ 13:32:1{second}] > Power: 100/250 W\n" for second in range(6)))
    assert (result["devices"][0]["energy_j"], result["notes"]) == (500, ())
