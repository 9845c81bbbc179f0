"""`import --marks` on fast logs: simulated ones, and recordings beside an external wattmeter."""

import json
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from bench_wattmeter import scores
from typer.testing import CliRunner

from powerbench.cli.main import app
from powerbench.energy import estimator
from tests.log_files import START, smi_stamp
from tests.support import ROOT

WATTMETER = ROOT.parent / "shared" / "data" / "wattmeter"
needs_recordings = pytest.mark.skipif(not WATTMETER.is_dir(), reason="the wattmeter's recordings are not in ../shared")
FINE_S = np.arange(-2, 14, 0.001)
STEP_W = np.where((FINE_S >= 2.037) & (FINE_S < 8.037), 400.0, 100.0)


def sensed(true_w, window_s, t_s):
    """What a sensor that updates every 100 ms shows at these times."""
    total_j, updates_s = np.cumsum(true_w) / 1000, np.floor(t_s * 10 + 0.3) / 10 - 0.03
    return (np.interp(updates_s, FINE_S, total_j) - np.interp(updates_s - window_s, FINE_S, total_j)) / window_s


def imported(columns, marks, t_s, name=None):
    header = ["timestamp", *(["name"] if name else []), *columns]
    rows = (
        [smi_stamp(START + timedelta(seconds=at_s)), *([name] if name else []), *(f"{each:.2f}" for each in watts)]
        for at_s, *watts in zip(t_s, *columns.values(), strict=True)
    )
    Path("log.csv").write_text("".join(", ".join(row) + "\n" for row in (header, *rows)))
    Path("marks.csv").write_text("name,start,end\n" + "".join(f"m{at},{a},{b}\n" for at, (a, b) in enumerate(marks)))
    result = CliRunner().invoke(app, ["import", "log.csv", "--marks", "marks.csv", "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize("row_s", [0.01, 0.05, 0.101, 0.2])
@pytest.mark.parametrize(
    ("name", "window_s"), [(None, 1.0), (None, 0.1), ("NVIDIA A100", 1.0), ("NVIDIA A100", 0.025), ("Tesla T4", 0.1)]
)
def test_power_draw_is_undone_whether_or_not_it_is_averaged(name, window_s, row_s):
    t_s = np.arange(0, 12, row_s)
    watts = sensed(STEP_W, window_s, t_s)
    found = imported({"power.draw [W]": watts}, [(2.037, 4.037), (2.037, 8.037)], t_s, name)
    for mark, true_j in zip(found["windows"], (800, 2400), strict=True):
        low_j, high_j = mark["energy_ci_j"]
        assert mark["energy_j"] == pytest.approx(true_j, rel=0.04)
        assert 0.85 * true_j < low_j < true_j < high_j < 1.15 * true_j
        assert mark["mean_power_w"] == pytest.approx(mark["energy_j"] / mark["duration_s"])
        assert (mark["sensor_tolerance"], mark["timings"]) == (0.07, "assumed")
    (total,) = found["devices"]
    assert (total["method"], total["energy_j"]) == ("trapezoid", pytest.approx(np.trapezoid(watts, t_s), rel=1e-4))


def test_the_sharpest_column_is_used():
    t_s = np.arange(0, 12, 0.02)
    columns = {"power.draw [W]": sensed(STEP_W, 1.0, t_s), "power.draw.instant [W]": sensed(STEP_W, 0.1, t_s)}
    (mark,) = imported(columns, [(2.037, 2.537)], t_s)["windows"]
    assert (mark["method"], mark["energy_j"]) == ("instant-power", pytest.approx(200, rel=0.04))


@pytest.mark.parametrize(("cycle_s", "flag"), [(0.1, "sources-disagree"), (0.103, "aliasing")])
def test_an_average_catches_instant_power_that_a_repeating_load_misleads(cycle_s, flag):
    t_s, true_w = np.arange(0, 12, 0.02), np.where(FINE_S % cycle_s < cycle_s / 2, 400.0, 100.0)
    columns = {"power.draw [W]": sensed(true_w, 1.0, t_s), "power.draw.instant [W]": sensed(true_w, 0.02, t_s)}
    for mark in imported(columns, [(start, start + 2) for start in range(2, 9)], t_s)["windows"]:
        assert mark["energy_j"] == pytest.approx(500, rel=0.03)
        assert flag in mark["flags"]


def test_a_slow_log_keeps_the_plain_integral():
    t_s = np.arange(0, 12, 0.5)
    (mark,) = imported({"power.draw [W]": sensed(STEP_W, 1.0, t_s)}, [(4, 8)], t_s)["windows"]
    assert (mark["method"], mark["energy_j"], mark["timings"]) == ("trapezoid", pytest.approx(1600), None)


@pytest.mark.parametrize("row_s", [0.1, 1.0])
@pytest.mark.parametrize(("fault", "flag"), [(0, "sensor-gap"), (752, "impossible-reading")])
def test_a_logs_impossible_rows_are_left_out_of_its_marks_and_its_total(fault, flag, row_s):
    watts = np.where(np.isin(np.arange(61), (2, 13, 17, 30, 41, 55)), fault, 29)
    columns = {"power.draw [W]": watts, "power.limit [W]": np.full(61, 160)}
    found = imported(columns, [(10 * row_s, 50 * row_s)], np.arange(61) * row_s)
    for each in (*found["devices"], *found["windows"]):
        assert (each["mean_power_w"], each["flags"]) == (pytest.approx(29), [flag])


def test_a_log_that_is_impossible_throughout_gives_no_figure():
    columns = {"power.draw [W]": np.full(61, 590), "power.limit [W]": np.full(61, 160)}
    found = imported(columns, [(1, 5)], np.arange(61) / 10)
    for each in (*found["devices"], *found["windows"]):
        assert (each["energy_j"], each["mean_power_w"], "impossible-reading" in each["flags"]) == (None, None, True)
    assert len(found["windows"]) == 1


@pytest.mark.parametrize(("warming_c", "flags"), [(0, []), (20, ["frozen-sensor"])])
def test_a_steady_log_is_frozen_only_if_its_card_changes(warming_c, flags):
    t_s = np.arange(0, 30, 0.05)
    columns = {"power.draw [W]": np.where(t_s < 4, 60.16, 60.24), "temperature.gpu": 34 + warming_c * t_s / 30}
    found = imported(columns, [(10, 20)], t_s)
    for each in (*found["devices"], *found["windows"]):
        assert (each["mean_power_w"], each["flags"]) == (pytest.approx(60.2, abs=0.1), flags)


def test_a_logs_timeline_is_built_once_for_all_of_its_marks(monkeypatch):
    built, sources = [], estimator.Sources
    monkeypatch.setattr(estimator, "Sources", lambda *arguments: built.append(1) or sources(*arguments))
    t_s = np.arange(0, 12, 0.02)
    marks = [(at / 10, at / 10 + 1) for at in range(10, 90)]
    found = imported({"power.draw [W]": sensed(STEP_W, 1.0, t_s)}, marks, t_s)
    # The other is for the log's swings, which read the run afresh.
    assert ({mark["method"] for mark in found["windows"]}, len(built)) == ({"average-power"}, 2)


@needs_recordings
@pytest.mark.parametrize("only_power_draw", [False, True])
@pytest.mark.parametrize("name", ["rtx3090-step", "a100-step", "k40m-step"])
def test_steps_beside_a_wattmeter(name, only_power_draw):
    _, marks = scores(WATTMETER, name, only_power_draw)
    for mark, limit in (("first 1 s", 0.04), ("first 2 s", 0.02), ("whole load", 0.02)):
        assert abs(marks[mark].error) < limit
        assert marks[mark].half_width < 2 * limit
    assert all(each.covered for each in marks.values())
    assert not any(flag in each.flags for each in marks.values() for flag in ("frozen-sensor", "aliasing"))


@needs_recordings
@pytest.mark.parametrize("only_power_draw", [False, True])
def test_a_square_wave_beside_a_wattmeter_is_flagged(only_power_draw):
    _, marks = scores(WATTMETER, "a100-square", only_power_draw)
    assert ["aliasing" in each.flags for each in marks.values()] == [True] * 7


@pytest.mark.parametrize("name", [None, "NVIDIA A100"])
@pytest.mark.parametrize("cycle_s", [0.0502, 0.099, 0.101, 0.1015, 0.104, 0.106, 0.11, 0.202])
def test_a_beat_in_power_draw_does_not_pass_for_an_average(cycle_s, name):
    t_s = np.arange(0, 13, 0.014)
    true_w = np.where((FINE_S > 1.5) & (FINE_S % cycle_s < cycle_s / 2), 190.0, 60.0)
    marks = [(start, start + 1) for start in range(2, 12)]
    found = imported({"power.draw [W]": sensed(true_w, 0.025, t_s)}, marks, t_s, name)
    for mark, (start, end) in zip(found["windows"], marks, strict=True):
        low_j, high_j = mark["energy_ci_j"]
        assert "aliasing" in mark["flags"] or low_j < true_w[(start <= FINE_S) & (end > FINE_S)].mean() < high_j
