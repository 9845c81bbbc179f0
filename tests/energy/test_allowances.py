"""Where a flag says that the interval covers or allows for something, it does: live, in logs and in sums."""

import json
import re
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from powerbench.cli.main import app
from powerbench.core.device import Source
from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.formats import PREFIXES, joules
from powerbench.core.response import DEFAULT_MODEL
from powerbench.core.trace import Channel, Series, Trace
from powerbench.energy.allowances import allow_for_disagreement
from powerbench.energy.estimator import Estimator
from powerbench.energy.windows import EnergyCurve, ManyWindows, in_parallel, in_series, is_settled
from powerbench.results.derive import derive
from powerbench.sensors.dcgmi import DcgmiSensor
from powerbench.sim.sensor import sim_device
from powerbench.store.reader import open_run
from powerbench.workloads.pi.cell import PiCell
from tests.log_files import START, dcgmi_header, dcgmi_row, smi_stamp
from tests.support import Simulation

T_S = np.arange(401) / 10
POWER_W = 300 + np.arange(401) % 7 / 1000
WITH_BUFFER, NO_BUFFER = tuple(Source), (Source.COUNTER, Source.AVERAGE)


def covers(interval_j, *values_j):
    return all(interval_j[0] <= value_j <= interval_j[1] for value_j in values_j)


def printed_interval_j(text):
    """Return the interval that the first `value ± error J` in a text stands for."""
    value, error, prefix = re.search(r"([\d.]+) ± ([\d.]+) (\w?)J", text).groups()
    scale = 1000.0 ** {name: power for power, name in PREFIXES.items()}[prefix]
    return (float(value) - float(error)) * scale, (float(value) + float(error)) * scale


def dcgmi_text(counter_j, t_s=T_S, power_w=POWER_W, gpus=1, stamped=True):
    """Return a dcgmi log whose GPUs all have these readings."""
    lines = [(t_s[0], line) for line in dcgmi_header(["POWER", "TOTEC"]).splitlines()]
    for row_s, watts, total_j in zip(t_s, power_w, counter_j, strict=True):
        lines += [(row_s, dcgmi_row(f"GPU {gpu}", [f"{watts:.3f}", f"{1000 * total_j:.0f}"])) for gpu in range(gpus)]
    stamp = (lambda row_s: f"{smi_stamp(START + timedelta(seconds=row_s))} ") if stamped else (lambda row_s: "")
    return "".join(f"{stamp(row_s)}{line}\n" for row_s, line in lines)


def smi_text(t_s, power_w):
    """Return an nvidia-smi log of a card with a limit of 400 W."""
    rows = zip(t_s, power_w, strict=True)
    lines = (f"{smi_stamp(START + timedelta(seconds=row_s))}, {watts:.2f}, 400\n" for row_s, watts in rows)
    return "timestamp, power.draw [W], power.limit [W]\n" + "".join(lines)


def invoke(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def imported(log, marks=(), *options):
    Path("log.txt").write_text(log)
    Path("marks.csv").write_text("".join(f"mark {start},{start},{end}\n" for start, end in marks))
    options += ("--marks", "marks.csv") if marks else ()
    return json.loads(invoke("import", "log.txt", "--json", "--out", "run", *options))


@pytest.mark.parametrize("stamped", [True, False])
@pytest.mark.parametrize("counted_j", [6000, 9030, 11_350, 11_460, 11_800, 12_200, 12_550, 12_700, 20_000])
def test_a_log_and_its_marks_cover_both_sources_and_flag_them_over_5_percent(counted_j, stamped):
    log = dcgmi_text(5000 + counted_j * T_S / 40, stamped=stamped)
    result = imported(log, [(5, 35)], *(() if stamped else ("--interval", "0.1s")))
    for energy, share in ((result["devices"][0], 1), (result["windows"][0], 0.75)):
        assert energy["energy_j"] == pytest.approx(share * counted_j, rel=1e-4)
        assert covers(energy["energy_ci_j"], share * counted_j, share * 12_000)
        assert ("sources-disagree" in energy["flags"]) == (abs(counted_j / 12_000 - 1) > 0.05)
    assert covers(printed_interval_j(invoke("show", "run")), counted_j, 12_000)


def test_sources_that_agree_keep_a_narrow_interval():
    (gpu,) = imported(dcgmi_text(5000 + 300.9 * T_S))["devices"]
    assert (gpu["energy_ci_j"], gpu["flags"]) == (pytest.approx([12_036, 12_036], abs=30), [])


@given(energy_j=st.floats(1e-3, 1e9), ratio=st.floats(0.1, 0.949) | st.floats(1.051, 10))
def test_the_printed_interval_covers_both_sources_however_it_is_rounded(energy_j, ratio):
    energy = allow_for_disagreement(Energy(1.0, energy_j, 0.0), ratio, largest_share=abs(ratio - 1))
    assert covers(printed_interval_j(joules(energy)), energy_j, ratio * energy_j)


def test_a_mark_that_is_too_short_for_the_counter_allows_for_what_the_whole_log_shows():
    counter_j = 5000 + 225 * np.floor(T_S)
    (mark,) = imported(dcgmi_text(counter_j), [(10, 16)])["windows"]
    assert (mark["method"], mark["flags"]) == ("average-power", ["sources-disagree"])
    assert covers(mark["energy_ci_j"], 6 * 300, 6 * 225)


@pytest.mark.parametrize("counted_w", [300, 225])
def test_a_mark_across_a_reset_counts_all_of_its_time(counted_w):
    counter_j = np.where(T_S < 20, 5000 + counted_w * T_S, 1 + counted_w * (T_S - 20))
    result = imported(dcgmi_text(counter_j), [(19, 22)])
    for energy in (*result["devices"], *result["windows"]):
        assert energy["energy_j"] == pytest.approx(counted_w * energy["duration_s"], rel=1e-3)
        assert covers(energy["energy_ci_j"], 300 * energy["duration_s"])
        assert "counter-reset" in energy["flags"]
        assert ("sources-disagree" in energy["flags"]) == (counted_w == 225)


def test_a_log_whose_counter_leaps_covers_its_power():
    (gpu,) = imported(dcgmi_text(5000 + 300 * T_S + np.where(T_S < 20, 0, 9000)))["devices"]
    assert covers(gpu["energy_ci_j"], 12_000)


def test_a_sum_over_logs_and_gpus_covers_both_sources():
    Path("logs").mkdir()
    for number in range(9):
        Path(f"logs/{number}.txt").write_text(dcgmi_text(5000 + 225 * T_S, T_S + 100 * number, gpus=4))
    for gpu in json.loads(invoke("import", "logs", "--json", "--out", "run"))["devices"]:
        assert "sources-disagree" in gpu["flags"]
        assert covers(gpu["energy_ci_j"], 9 * 9000, 9 * 12_000)
    assert covers(printed_interval_j(invoke("show", "run")), 9 * 9000, 9 * 12_000)
    assert covers(in_parallel(derive(open_run(Path("run"))).totals).energy_ci_j, 36 * 9000, 36 * 12_000)


@pytest.mark.parametrize("row_s", [0.1, 0.5])
@pytest.mark.parametrize("lost_as", ["a stall", "zeros"])
def test_a_gap_in_a_log_allows_for_any_power_up_to_the_limit(lost_as, row_s):
    t_s = np.arange(0, 40.01, row_s)
    lost = (t_s > 19.99) & (t_s < 25.99)
    power_w = np.where(lost, 0, 100 + np.arange(len(t_s)) % 7 / 100)
    log = smi_text(t_s, power_w) if lost_as == "zeros" else smi_text(t_s[~lost], power_w[~lost])
    result = imported(log, [(10, 30), (21, 25), (2, 12)])
    around, inside, before = result["windows"]
    for energy in (result["devices"][0], around):
        assert energy["flags"] == ["sensor-gap"]
        assert covers(energy["energy_ci_j"], *(100 * energy["duration_s"] + 6 * extra_w for extra_w in (-100, 300)))
    assert (inside["energy_j"], "sensor-gap" in inside["flags"]) == (None, True)
    assert (before["energy_ci_j"], before["flags"]) == (pytest.approx([1000, 1000], rel=0.06), [])


def test_a_log_that_starts_with_zeros_counts_their_time():
    (gpu,) = imported(smi_text(T_S, np.where(T_S < 8, 0, POWER_W)))["devices"]
    assert (gpu["duration_s"], gpu["energy_j"]) == pytest.approx((40, 12_000), rel=1e-3)
    assert covers(gpu["energy_ci_j"], 32 * 300, 32 * 300 + 8 * 400)


def test_a_logs_counter_bridges_a_gap_but_does_not_tell_when_in_it_the_work_ran():
    kept = (T_S <= 20) | (T_S >= 26)
    result = imported(dcgmi_text((5000 + 300 * T_S)[kept], T_S[kept], POWER_W[kept]), [(10, 23)])
    (gpu,), (mark,) = result["devices"], result["windows"]
    assert (gpu["energy_ci_j"], gpu["flags"]) == (pytest.approx([12_000, 12_000], rel=0.01), ["sensor-gap"])
    assert covers(mark["energy_ci_j"], 3900 - 850, 3900 + 850)


@pytest.mark.parametrize("sources", [WITH_BUFFER, NO_BUFFER])
@pytest.mark.parametrize("reset_s", [None, 6])
@pytest.mark.parametrize("gain", [0.8, 0.96, 1.02, 1.045, 1.06])
def test_a_live_window_covers_both_sources_and_flags_them_over_5_percent(gain, reset_s, sources):
    sim = Simulation(counter_gain=gain, counter_reset_s=reset_s, sources=sources)
    sim.idle(2)
    window = sim.work(8, 300)
    energy = Estimator(sim.trace()).energy(*window)
    assert covers(energy.energy_ci_j, sim.true_j(*window), gain * sim.true_j(*window))
    assert (Flag.SOURCES_DISAGREE in energy.flags) == (abs(gain - 1) > 0.05)


def test_dcgmi_is_checked_against_its_counter_on_either_side_of_a_reset():
    t_ns, counter_j = (T_S[:201] * 1e9).astype(np.int64), 225 * np.where(T_S < 10, T_S + 50, T_S - 9.9)[:201]
    trace = Trace({Channel.AVERAGE_W: Series(t_ns, POWER_W[:201]), Channel.COUNTER_J: Series(t_ns, counter_j)})
    energy = Estimator(trace, DcgmiSensor.model).energy(5 * 10**9, 15 * 10**9)
    assert {Flag.SOURCES_DISAGREE, Flag.COUNTER_RESET} <= set(energy.flags)
    assert covers(energy.energy_ci_j, 2250, 3000)


@pytest.mark.parametrize("sources", [WITH_BUFFER, (Source.BUFFER,)])
def test_a_live_gap_allows_for_a_burst_that_it_hides(sources):
    sim = Simulation(buffer_lost=(10, 14), sources=sources)
    start_ns = sim.idle(2)[1]
    sim.idle(8.2)
    burst = sim.work(0.5 if Source.COUNTER in sources else 3.5, 550)
    end_ns = sim.idle(8)[1]
    window = burst if Source.COUNTER in sources else (start_ns, end_ns)
    energy = Estimator(sim.trace(), device=sim_device(sim.gpu.spec)).energy(*window)
    assert Flag.SENSOR_GAP in energy.flags
    assert covers(energy.energy_ci_j, sim.true_j(*window))


def test_a_few_live_readings_of_zero_allow_for_a_burst_that_they_hide():
    sim = Simulation(sources=(Source.BUFFER,))
    start_ns = sim.idle(2)[1]
    sim.idle(0.5)
    burst_start_ns, burst_end_ns = sim.work(0.03, 550)
    end_ns = sim.idle(0.5)[1]
    samples = sim.trace()[Channel.SAMPLE_W]
    hidden = (samples.t_ns > burst_start_ns) & (samples.t_ns < burst_end_ns + 3e7)
    trace = Trace({Channel.SAMPLE_W: Series(samples.t_ns, np.where(hidden, 0.0, samples.values))})
    energy = Estimator(trace, device=sim_device(sim.gpu.spec)).energy(start_ns, end_ns)
    assert energy.flags == (Flag.SENSOR_GAP,)
    assert covers(energy.energy_ci_j, sim.true_j(start_ns, end_ns))


def flagged_window(flag):
    """Return a simulated window's energy that has this flag, and its true joules."""
    faults = {Flag.SOURCES_DISAGREE: {"counter_gain": 0.8}, Flag.SENSOR_GAP: {"buffer_lost": (2.5, 3.3)}}
    sources = {Flag.SOURCES_DISAGREE: WITH_BUFFER, Flag.SENSOR_GAP: (Source.BUFFER,)}
    sim = Simulation(sources=sources.get(flag, (Source.INSTANT,)), **faults.get(flag, {}))
    start_ns = end_ns = sim.idle(2)[1]
    if flag is Flag.ALIASING:
        while sim.gpu.now_s() < 9:
            sim.work(0.0505, 300)
            sim.idle(0.0505)
        end_ns += 2 * 10**9
    else:
        sim.idle(0.6)
        sim.work(0.6, 400)
        end_ns = sim.work(0.8, 100)[1]
    card = replace(sim_device(sim.gpu.spec), simulated=False, capability=80 if flag is Flag.TIMINGS_ASSUMED else 90)
    return Estimator(sim.trace(), device=card).energy(start_ns, end_ns), sim.true_j(start_ns, end_ns)


@pytest.mark.parametrize("add", [in_parallel, in_series])
@pytest.mark.parametrize("flag", [Flag.SOURCES_DISAGREE, Flag.SENSOR_GAP, Flag.ALIASING, Flag.TIMINGS_ASSUMED])
def test_an_allowance_does_not_average_out_of_a_sum(flag, add):
    energy, true_j = flagged_window(flag)
    total = add([add([energy] * 8)] * 8)
    assert flag in total.flags
    assert total.sigma_j >= total.shared_sigma_j == pytest.approx(64 * energy.shared_sigma_j)
    assert energy.shared_sigma_j > 0
    if flag is not Flag.TIMINGS_ASSUMED:
        assert covers(total.energy_ci_j, 64 * true_j)


def test_the_noise_of_separate_gpus_still_averages_out():
    assert in_parallel([Energy(1.0, 100.0, 3.0, "samples")] * 4).sigma_j == 6


def test_a_sum_of_many_windows_covers_both_sources():
    sim, windows = Simulation(counter_gain=0.8), []
    for _ in range(30):
        sim.idle(0.5)
        windows.append(sim.work(0.5, 300))
    estimator, marks_ns = Estimator(sim.trace()), np.array(windows)
    many = ManyWindows(*marks_ns.T, DEFAULT_MODEL.responses[Source.BUFFER], 200)
    curve = EnergyCurve(marks_ns.ravel())
    curve.extend(estimator, windows[-1][1])
    total = many.energy(curve, [estimator.energy(*span) for span in many.clusters], 700)
    true_j = sum(sim.true_j(*window) for window in windows)
    assert Flag.SOURCES_DISAGREE in total.flags
    assert covers(total.energy_ci_j, true_j, 0.8 * true_j)


def test_an_allowance_is_no_evidence_that_power_has_settled():
    sim = Simulation(counter_gain=1.045)
    sim.idle(2)
    sim.work(2, 300)
    start_ns, end_ns = sim.work(2, 300)[0], sim.work(2, 325)[1]
    sim.work(2, 325)
    assert not is_settled(Estimator(sim.trace()), PiCell(samples=1024, groups=1, group_size=32), start_ns, end_ns)
