"""The real commands on a real NVIDIA GPU that nobody else is using."""

import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import cli, cli_json, python

pytestmark = pytest.mark.gpu


def test_a_plan_sees_load_above_idle_and_zeros_below_random():
    Path("p.toml").write_text(
        'rounds = 1\nidle = ["context"]\n[[pi]]\n[[gemm]]\nexperiment = 11\nparameter = [0, 1]\nregime = "full"'
    )
    result = cli_json("run", "p.toml")
    idle, pi, random, zeros = result["cells"]
    assert result["device"]["kind"] == "gpu"
    assert not result["device"]["simulated"]
    assert pi["power_w"] > 1.3 * idle["power_w"]
    assert zeros["energy_per_op_j"] < random["energy_per_op_j"]
    assert pi["pi"] == pytest.approx(3.14159, abs=3e-4)
    if "activity" in result["sensor"]["sources"]:
        assert idle["sm_active"] < 0.01 < 0.5 < pi["sm_active"]
        assert pi["tensor_active"] < 0.01 < 0.3 < random["tensor_active"]
    assert min(cell["busy"] for cell in (pi, random, zeros)) >= 0.98


def test_the_card_is_listed_once_and_hidden_by_cuda_visible_devices():
    card = cli_json("devices")["devices"][0]
    assert card["sensor"]["name"] == "nvml"
    by_uuid = cli_json("devices", CUDA_VISIBLE_DEVICES=card["uuid"])["devices"]
    assert [device["uuid"] for device in by_uuid if device["kind"] == "gpu"] == [card["uuid"]]
    assert card["uuid"] not in [device["uuid"] for device in cli_json("devices", CUDA_VISIBLE_DEVICES="")["devices"]]


def test_doctor_builds_and_runs_the_cuda_kernels():
    findings = cli_json("doctor")["findings"]
    assert {finding["problem"] for finding in findings if finding["subject"].endswith(", cuda")} == {None}


def test_exec_measures_a_command():
    report = json.loads(cli("exec", "--json", "--", sys.executable, "-c", "import time; time.sleep(1)").stderr)
    assert report["energy_j"] == pytest.approx(report["mean_power_w"] * report["duration_s"])
    assert report["mean_power_w"] > 1


def test_measure_sees_load_in_blocks_data_loaders_and_repeats():
    pytest.importorskip("torch")
    code = """
import powerbench, torch
with powerbench.measure() as quiet:
    pass

a = torch.randn(8192, 8192, device="cuda")
a @ a
with powerbench.measure() as busy:
    for _ in range(8):
        a @ a
assert busy.power_w > 1.3 * quiet.power_w, busy

class Data(torch.utils.data.Dataset):
    def __len__(self): return 4
    def __getitem__(self, index):
        with powerbench.measure() as window:
            pass
        return window.power_w
with powerbench.measure():
    watts = list(torch.utils.data.DataLoader(Data(), num_workers=2, multiprocessing_context="fork"))
assert len(watts) == 4 and min(watts) > 1

x = torch.zeros(1 << 20, device="cuda")
tiny = powerbench.measure().repeat(lambda: x.add_(1), precision=0.02, max_s=8)
assert tiny.energy_per_call_j > 0 and tiny.time_per_call_s < 1e-3, tiny
print("ok")
"""
    assert python(code) == "ok"


def test_a_sweep_runs_on_part_of_the_chip_at_one_clock():
    result = cli_json("gemm", "--experiment", "11", "--points", "3", "--rounds", "2", "--dtype", "tf32", "--sms", "16")
    dense, half, zeros = result["cells"]
    assert zeros["effect"] < half["effect"] < dense["effect"]
    assert zeros["time_per_op_s"] == pytest.approx(dense["time_per_op_s"], rel=0.015)
    assert not {"power-capped", "clock-differs"} & {flag for cell in result["cells"] for flag in cell["flags"]}


def test_a_long_estimate_on_an_odd_grid_is_split_and_right():
    (cell,) = cli_json("pi", "--samples", 2**40 + 15, "--style", "hybrid", "--jobs", 1021 * 1031, "--rounds", 1)[
        "cells"
    ]
    assert (cell["groups"], cell["group_size"]) == (1031, 1021)
    assert abs(cell["pi"] - math.pi) < 4 * cell["pi_se"] < 1e-5
    assert cell["busy"] >= 0.98
    assert "at most 1024 items, not 1025" in cli("pi", "--style", "threads", "--jobs", 1025, status=1).stderr


@pytest.mark.pycuda
def test_pycuda_gives_the_estimate_that_cuda_gives():
    cuda, pycuda = (cli_json("pi", "--backend", name, "--rounds", 1)["cells"][0] for name in ("cuda", "pycuda"))
    assert pycuda["pi"] == cuda["pi"]
    assert pycuda["power_w"] > 1


@pytest.mark.parametrize("dtype", ["fp16", "bf16", "int8"])
def test_a_users_matrices_of_an_odd_shape_cost_less_than_random_ones(dtype):
    chance = np.random.default_rng(1)
    np.save("a.npy", chance.integers(0, 3, (1001, 768), np.int8))
    np.save("w.npy", chance.integers(0, 3, (2303, 768), np.int8))
    options = "--transpose-b", "--dtype", dtype, "--sms", 16, "--rounds", 2, "--no-report"
    own, _ = cli_json("gemm", "--a", "a.npy", "--b", "w.npy", *options)["cells"]
    assert (own["m"], own["n"], own["k"], own["effect"] < 0) == (1001, 2303, 768, True)


def test_check_measures_every_figure():
    (gpu,) = cli_json("check", "--history", "history", status=3)["gpus"]
    assert ([each["diagnosis"] for each in gpu["findings"]], len(gpu["metrics"])) == (["too-little-history"], 8)


def test_bench4gpu_takes_cuda_to_the_gpu():
    done = cli("bench4gpu", "-g", "CUDA", "-p", "Threads", "-i", 10**6, "-e", 2, "-o")
    assert "-a is GPU" in done.stderr
    assert len(list(Path().glob("Pi_GPU_CUDA_Threads_1_2_01000000_Device0_OutMetro_*"))) == 2
