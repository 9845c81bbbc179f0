"""`pi`, `crossover` and `bench4gpu`."""

import json
import math
import platform
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import powerbench
from tests.support import DATA, NO_GPU, cli, cli_json, started, wait_until


def test_with_no_sweep_it_fills_the_device():
    result = cli_json("pi", "--device", "sim")
    (cell,) = result["cells"]
    assert (cell["groups"], cell["group_size"], cell["generator"], cell["dtype"]) == (64, 256, "mwc64", "fp32")
    assert cell["pi_se"] == pytest.approx(math.sqrt(math.pi * (4 - math.pi) / 3 / 2**20))
    assert cell["pi"] == pytest.approx(math.pi, abs=4 * cell["pi_se"])
    assert cell["energy_per_sample_j"] == pytest.approx(cell["power_w"] / 2e9, rel=0.01)
    assert cell["host_time_per_op_s"] == pytest.approx(cell["time_per_op_s"], rel=0.01)
    assert result["scalings"] == []


def test_a_sweep_recovers_the_simulated_gpus_laws():
    """Its time is 1/N up to 256 jobs. The first two values of N take several launches an estimate."""
    done = cli("pi", "--device", "sim", "--style", "hybrid", "--jobs", "1..256x2", "--repeats", 2, "--out", "r")
    assert "Hybrid: N = 256 is fastest, and N = 256 is cheapest." in done.stdout
    result = cli_json("show", "r")
    assert [cell["parameter"] for cell in result["cells"]] == [2**power for power in range(9)]
    assert not any(cell["flags"] for cell in result["cells"])
    (scaling,) = result["scalings"]
    time = scaling["time_fits"][0]
    assert (time["one_job"], time["p"]) == pytest.approx((2**20 * 256 / 2e9, 1), rel=1e-4)
    # Idle power is paid for less time as N grows, and each point's own energy stays.
    energy = next(fit for fit in scaling["energy_fits"] if fit["law"] == "amdahl")
    idle_w = result["cells"][0]["power_w"] - 315 / 256
    assert energy["p"] == pytest.approx(idle_w / (idle_w + 315 / 256), abs=0.001)
    assert list(powerbench.load("r").cells.group_size) == [1, 2, 4, 4, 8, 8, 16, 16, 32]


def test_too_few_values_give_a_message_and_ties_are_named():
    text = cli("pi", "--device", "sim", "--jobs", "256,512", "--rounds", 2).stdout
    assert "2 values of N are too few: amdahl needs 5" in " ".join(text.split())
    assert "is fastest (tied with" in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--generator", "kis"), "--generator cannot be 'kis'. Did you mean `kiss`"),
        (("--dtype", "fp16"), "--dtype cannot be 'fp16'"),
        (("--samples", "1e17"), "from 1 to 9,007,199,254,740,992"),
        (("--samples", "1,000,000"), "from 1 to"),
        (("--style", "threads", "--jobs", 1031), "at most 1024 items"),
        (("--backend", "pycuda", "--device", "cpu"), "has no pycuda backend"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_stored(arguments, cause):
    assert cause in cli("pi", "--device", "sim", *arguments, status=1).stderr
    assert not Path("runs").exists()


@pytest.mark.opencl
def test_a_short_generator_that_runs_out_is_flagged():
    arguments = "--device", "cpu", "--backend", "opencl", "--rounds", 1
    (cell,) = cli_json("pi", *arguments, "--generator", "shr3", "--samples", 200_000_033)["cells"]
    assert "generator-repeats" in cell["flags"]
    assert cell["pi_se"] > math.sqrt(math.pi * (4 - math.pi) / 153_353_070)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("opencl", marks=pytest.mark.opencl)])
def test_ctrl_c_stops_an_estimate_that_would_take_days(backend):
    with started("pi", "--device", "cpu", "--backend", backend, "--samples", "2^50", "--out", "r") as process:
        wait_until(lambda: "left of this estimate" in process.stderr.readline())
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert not powerbench.load("r").complete


def test_a_crossover_splits_time_and_puts_the_cpu_first():
    arguments = "--device", "sim", "--device", "cpu/cpu", "--sizes", "1e2,1e6", "--rounds", 2, "--out", "x"
    result = cli_json("crossover", "pi", *arguments)
    assert result == cli_json("show", "x")
    cpu, gpu = result["devices"]
    assert (cpu["kind"], cpu["wins_from"], cpu["compile_s"], gpu["compile_s"]) == ("cpu", None, 0, 0.05)
    large = gpu["sizes"][1]
    assert (large["size"], large["kernel_s"]) == (10**6, pytest.approx(10**6 / 2e9))
    assert large["call_s"] == pytest.approx(large["transfer_s"] + large["kernel_s"])
    assert gpu["wins_from"]["energy"] is None
    text = cli("show", "x").stdout
    assert all(words in text for words in ("SIMULATED", "sim) beats", "has no sensor"))
    assert powerbench.load(gpu["run"]).complete


def test_a_stored_crossover_of_format_1_names_the_winner_in_energy():
    """Its second simulated GPU draws less for each toggled bit, and so escapes the cap that slows the first."""
    _, frugal = cli_json("show", DATA / "format-1" / "crossover")["devices"]
    assert frugal["wins_from"] == {"kernel": 32, "call": None, "first_call": None, "energy": 32}
    assert [each["size"] for each in frugal["sizes"]] == [32, 256]


@pytest.mark.parametrize(
    ("runs", "cause"), [(["0-gpu-sim", "../x"], "is damaged"), (["0-gpu-sim", "absent"], "before its second device")]
)
def test_a_damaged_crossover_gets_one_error(runs, cause):
    shutil.copytree(DATA / "format-1" / "crossover", "x")
    Path("x/crossover.json").write_text(json.dumps({"format": 1, "runs": runs}))
    assert cause in cli("show", "x", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("pi",), "no GPU was found"),
        (("pi", "--device", "sim"), "name a second --device"),
        (("fft",), "Choose pi or gemm"),
        (("gemm", "--sizes", "1e5"), "from 1 to 16,384"),
        (("gemm", "--device", "sim", "--device", "cpu", "--dtype", "int8"), "int8"),
    ],
)
def test_a_crossover_is_refused_before_any_device_runs(arguments, cause):
    assert cause in cli("crossover", *arguments, status=1, **NO_GPU).stderr
    assert not Path("runs").exists()


@pytest.mark.opencl
@pytest.mark.parametrize("outside", [False, True])
def test_bench4gpu_writes_the_old_files_beside_a_run(outside):
    name = f"Pi_CPU_OpenCL_Hybrid_2_11_00100003_Device0_{'OutMetro' if outside else 'InMetro'}_{platform.node()}"
    Path(name).write_text("an earlier result")
    flags = "-a", "CPU", "-p", "Hybrid", "-i100003", "-s", 2, "--jobend=11", "-t", 2, "-r", 3 - outside
    done = cli("bench4gpu", *flags, *["-o", "-c"] * outside, "--out", "r")
    assert "amdahl" in done.stdout
    rows = np.loadtxt(name)
    np.testing.assert_array_equal(rows, np.load(f"{name}.npz")["arr_0"])
    assert rows[0].tolist() == [2, 4, 6, 8, 10]
    trials = [json.loads(line) for line in Path("r/trials.jsonl").read_text().splitlines()]
    phases = [trial["phases"] for trial in trials if trial["cell"] == 1]
    seconds = [sum(each.values()) if outside else each["host_s"] for each in phases]
    assert rows[1:, 1] == pytest.approx([np.mean(seconds), np.median(seconds), np.std(seconds)])
    assert Path(f"{name}.~1~").read_text() == "an earlier result"
    assert Path(f"{name}.png").exists() == outside


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("-g", "CUDA"), "-a is GPU.\npowerbench: there is no GPU"),
        (("-d", 9), "no device with the number 9"),
        (("-a", "GPU", "-d", 1), "no GPU with the number 1"),
        (("-p", "Warps"), "Blocks, Threads, Hybrid"),
        (("-s", 9, "-e", 3), "-e 3 is below -s 9"),
    ],
)
def test_bench4gpu_refuses_what_is_not_there(arguments, cause):
    assert cause in cli("bench4gpu", *arguments, status=1, **NO_GPU).stderr


def test_bench4gpu_lists_devices_from_1():
    assert "\n  1  CPU " in cli("bench4gpu", "-h", **NO_GPU).stdout
