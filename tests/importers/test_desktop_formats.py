"""The logs of FrameView, PresentMon, Afterburner, MangoHud and powermetrics' plist, as their docs show them."""

import plistlib
from datetime import timedelta

import numpy as np
import pytest

from powerbench.core.errors import LogError
from tests.importers.tool_logs import START, WATTS, log_text

JOULES = np.trapezoid(WATTS)
FRAMEVIEW = (
    "Application,GPU,CPU,ProcessID,TimeInSeconds,MsBetweenPresents,GPU0Clk(MHz),GPU0Temp(C),PCAT Power Total(W),"
    "Perf/W Total(F/J) (API),GPUOnlyPwr(W) (API),NV-Total-USBCPwr(W) (API),NV Pwr(W) (API),AMDPwr(W) (API),"
    "CPU Package Power(W),CPUCoreUtil%[ 0]"
)
MANGOHUD = (
    "os,cpu,gpu,ram,kernel,driver,cpuscheduler\nArch Linux,Ryzen 7 5800X,Radeon RX 6800,32782116,6.8.0,Mesa 24.0,\n"
    "fps,frametime,cpu_load,cpu_power,gpu_load,cpu_temp,gpu_temp,gpu_core_clock,gpu_power,ram_used,elapsed"
)


def frameview(powers):
    return log_text(lambda w, _, at: f"a.exe,RTX 4060,i7,12,{50.25 + at},1000,2700,61,{powers(w)},58.5,12", FRAMEVIEW)


def presentmon(clock, per_s, frame_time="FrameTime", power="GPUPower"):
    header = f"Application,ProcessID,{clock},{frame_time},GPUBusy,{power},GPUPowerLimited,GPUMemoryPower,CPUPower"
    return log_text(lambda w, _, at: f"a.exe,12,{(3.25 + at) * per_s},1000.0,7.1,{w}.0,0,21.5,50.25", header)


def afterburner(sensors, values, by_name=False, start=START):
    """`sensors` has each one's unit by its name."""
    lines = [("00", "Hardware monitoring log v1.6 "), ("01", "GeForce RTX 4060")]
    lines.append(("02", ",".join(f"{name:20}" for name in sensors)))
    for number, (name, unit) in enumerate(sensors.items()):
        lines.append(("03", f"{name if by_name else number:<20},{unit:20},0.000   ,100.000   ,10"))
    head = "".join(f"{kind}, {start:%d-%m-%Y %H:%M:%S}, {text}\n" for kind, text in lines)
    return head + log_text(
        lambda w, _, at: (
            f"80, {start + timedelta(seconds=at):%d-%m-%Y %H:%M:%S}, " + ",".join(f"{v:<20.3f}" for v in values(w))
        )
    )


def plist(sample, step_s=1.0):
    """`sample` gives a sample's parts from its watts."""
    samples = (
        {"is_delta": True, "elapsed_ns": round(step_s * 1e9), **sample(watts)}
        | {"timestamp": START + timedelta(seconds=int(step_s * at))}
        for at, watts in enumerate(WATTS)
    )
    return "\0".join(plistlib.dumps(sample, sort_keys=False).decode() for sample in samples)


SENSORS = {"GPU temperature": "°C", "Power percent": "%", "Power": "W", "Power limit": "", "CPU power": "W"}
AFTERBURNER = afterburner(SENSORS, lambda w: (61, w / 3, w, 0, 45))
PLIST = plist(lambda w: {"processor": {"cpu_energy": 9, "gpu_energy": 1000 * w, "gpu_power": 1000.0 * w}})
LOGS = {
    "FrameView": (frameview(lambda w: f"NA,0.3,{w - 20},{w - 1},{w},NA"), "FrameView", "board"),
    "FrameView with a meter": (frameview(lambda w: f"{w},0.3,{w - 20},{w - 5},{w - 4},NA"), "FrameView", "board"),
    "FrameView on AMD": (frameview(lambda w: f"NA,0.3,NA,NA,NA,{w}"), "FrameView", None),
    "PresentMon 2": (presentmon("CPUStartTime", 1000), "PresentMon", None),
    "PresentMon, in seconds": (presentmon("CPUStartTime", 1), "PresentMon", None),
    "PresentMon, with a wrong heading": (presentmon("TimeInSeconds", 1000, "MsBetweenPresents"), "PresentMon", None),
    "PresentMon's beta": (presentmon("TimeInSeconds", 1, "msBetweenPresents", "GPUPower[W]"), "PresentMon", None),
    "Afterburner": (AFTERBURNER, "MSI Afterburner", None),
    "Afterburner, by name": (afterburner(SENSORS, lambda w: (61, 9, w, 0, 45), by_name=True), "MSI Afterburner", None),
    "Afterburner, past midnight": (
        afterburner({"Power": "W"}, lambda w: (w,), start=START.replace(hour=23, minute=59, second=55)),
        "MSI Afterburner",
        None,
    ),
    "MangoHud": (
        log_text(lambda w, _, at: f"60,16.6,12,45,99,60,61,2100,{w},7.4,{16_000_000 + at * 10**9}", MANGOHUD),
        "MangoHud",
        None,
    ),
    "plist": (PLIST, "powermetrics -f plist", "chip"),
    "plist of the GPU alone": (plist(lambda w: {"gpu": {"gpu_energy": 1000 * w}}), "powermetrics -f plist", "chip"),
}
SAVED = {
    "plain": lambda log: log,
    "powershell": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "windows": lambda log: log.replace("\n", "\r\n").rstrip().encode("cp1252"),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("name", LOGS)
def test_each_log_gives_the_watts_in_it(imported, name, form):
    log, tool, scope = LOGS[name]
    result = imported(SAVED[form](log))
    (gpu,) = result["devices"]
    assert (gpu["id"], gpu["samples"], gpu["flags"], result["skipped_lines"]) == ("0", len(WATTS), (), 0)
    assert (gpu["duration_s"], gpu["energy_j"]) == pytest.approx((11, JOULES))
    assert [(each["tool"], each["scope"]) for each in result["logs"]] == [(tool, scope)]


@pytest.mark.parametrize("name", LOGS)
def test_a_log_that_is_cut_anywhere_near_its_end_gives_no_wrong_figure(imported, name):
    log = LOGS[name][0]
    for lost in range(1, 60, 2):
        (gpu,) = imported(log[:-lost])["devices"]
        assert gpu["energy_j"] == pytest.approx(np.trapezoid(WATTS[: round(gpu["duration_s"]) + 1]))


def test_frameviews_other_columns_can_be_chosen_by_their_headings(imported):
    result = imported(LOGS["FrameView"][0], power_column="GPUOnlyPwr(W) (API)")
    assert (result["devices"][0]["energy_j"], result["logs"][0]["scope"]) == (pytest.approx(JOULES - 220), "chip")


def test_afterburners_gpus_are_kept_apart(imported):
    log = afterburner({"GPU1 power": "W", "GPU2 power": "W", "CPU power": "W"}, lambda w: (w, w + 100, 45))
    energies_j = {gpu["id"]: gpu["energy_j"] for gpu in imported(log)["devices"]}
    assert energies_j == pytest.approx({"1": JOULES, "2": JOULES + 1100})


@pytest.mark.parametrize("options", [{}, {"power_column": "Power"}, {"power_unit": "w"}])
@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (afterburner({"Power": "%", "CPU power": "W"}, lambda w: (w / 3, 45)), "Power is a percentage"),
        (afterburner({"Power limit": "", "CPU power": "W"}, lambda _: (0, 45)), "no sensor of a GPU's power"),
        ("".join(line for line in AFTERBURNER.splitlines(True) if line[:2] != "03"), "does not say whether"),
    ],
)
def test_afterburners_power_is_never_taken_for_watts_unless_it_says_so(imported, log, cause, options):
    with pytest.raises(LogError, match=cause):
        imported(log, **options)


def test_a_log_of_zeros_is_no_energy(imported):
    with pytest.raises(LogError, match="gpu_power is 0 in every row"):
        imported(log_text(lambda _, __, at: f"60,16.6,12,45,99,60,61,2100,0,7.4,{at * 10**9}", MANGOHUD))


def test_a_plists_samples_are_timed_by_their_lengths(imported):
    (gpu,) = imported(plist(lambda w: {"gpu": {"gpu_energy": 130 * w}}, step_s=0.13))["devices"]
    assert (gpu["duration_s"], gpu["energy_j"]) == pytest.approx((11 * 0.13, JOULES * 0.13))


def test_a_plists_damaged_sample_is_counted_and_its_summary_is_left_out(imported):
    samples = PLIST.split("\0")
    samples[9] = samples[9].replace("<real>", "<real>x")
    result = imported("\0".join([*samples, samples[3].replace("<true/>", "<false/>")]))
    (gpu,) = result["devices"]
    assert (result["skipped_lines"], gpu["samples"], gpu["duration_s"]) == (1, len(WATTS) - 1, pytest.approx(11))


def test_a_plist_without_the_gpus_energy_says_which_sampler_it_needs(imported):
    with pytest.raises(LogError, match="the sampler gpu_power"):
        imported(plist(lambda _: {"thermal_pressure": "Nominal"}))
