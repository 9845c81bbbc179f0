"""`gemm`, and the options that `run` shares with it, as real processes."""

import os
import re
from pathlib import Path

import pytest

from tests.support import ROOT, cli, cli_json

SIM = ("--device", "sim", "--size", "64")


def test_one_cell_from_flags():
    result = cli_json("gemm", *SIM, "--experiment", "11", "--parameter", "0.4", "--dtype", "bf16", "-k", "50")
    (cell,) = result["cells"]
    expected = {"experiment": "11-sparsity", "parameter": 0.4, "dtype": "bf16", "unit": "tensor", "regime": "uncapped"}
    assert cell.items() >= (expected | {"m": 64, "n": 64, "k": 50, "size": None, "effect": None}).items()
    assert cell["bits"]["zero_share"] == 0.4
    assert cli_json("show", result["run"]) == result


def test_a_sweep_of_ones_own_is_set_against_the_reference():
    steps = "sort-rows=1, sparsity=x, clear-low-bits=4"
    text = cli("gemm", *SIM, "--pattern-a", steps, "--parameter", "0,0.3,0.6,1", "--out", "run").stdout
    assert f"custom [A: {steps}]" in text
    assert "one random input was measured 8 times" in text
    result = cli_json("show", "run")
    assert [cell["effect"] < -0.05 for cell in result["cells"]] == [True] * 4
    assert [(each["a"], each["cells"], each["parameter"]) for each in result["experiments"]] == [(steps, 4, 1)]


@pytest.mark.parametrize("backend", ["cpu", pytest.param("opencl", marks=pytest.mark.opencl)])
def test_a_seed_gives_the_same_bits_on_every_backend(backend):
    cell = ("--experiment", "4", "--parameter", "3", "--dtype", "fp32", "--rounds", "1", "--seed", "9", "--no-report")
    (real,) = cli_json("gemm", "--device", "cpu", "--backend", backend, "--size", "64", *cell)["cells"]
    (simulated,) = cli_json("gemm", *SIM, *cell)["cells"]
    assert real["bits"] == simulated["bits"]
    assert (real["regime"], real["power_w"]) == ("full", None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("gemm", *SIM, "--dtype", "fp166"), "--dtype cannot be 'fp166'. Did you mean `fp16`?"),
        (("gemm", *SIM, "--dtype", "fp8", "--unit", "simt"), "no GEMM with dtype fp8 and unit simt"),
        (("gemm", *SIM, "--experiment", "11", "--parameter", "half"), "--parameter: expected `float`"),
        (("gemm", *SIM, "--rounds", "0"), "--rounds: expected `int` >= 1"),
        (("gemm", "--device", "cpu", "--regime", "uncapped"), "no power sensor"),
        (("run", "idle", *SIM), "--size changes a plan's GEMMs, and this plan has none"),
        (("run", "--resume", ".", "--dtype", "int8"), "Leave out the options"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(arguments, cause):
    assert cause in cli(*arguments, status=1).stderr
    assert os.listdir() == []


def test_a_dry_run_gives_cells_memory_and_time():
    text = cli("run", "paper", "--device", "sim", "--size", "2048", "--dry-run").stdout
    for words in ("Cells (things measured): 245, in 787 trials", "Memory: 67 MiB on the device", "Time: about 2 min"):
        assert words in text
    assert cli_json("run", "patterns", *SIM, "--dry-run")["expected_s"] == pytest.approx(60, abs=10)


def test_a_resumed_study_keeps_the_share_that_it_found():
    plan = ("patterns", *SIM, "--rounds", "1", "--out", "run")
    cli("run", *plan, sim={"gpu_error_s": 20}, status=1)

    def shares():
        return {cell["sms"] for cell in cli_json("show", "run")["cells"] if cell["regime"] == "uncapped"}

    (sms,) = shares()
    done = cli("run", *plan, "--resume", "--no-report", sim={"toggle_w": 500})
    assert "probing" not in done.stderr
    assert shares() == {sms}
    assert len(Path("run/trials.jsonl").read_text().splitlines()) == 1 + 61 + 6 + 3


def test_a_figure_from_part_of_the_chip_says_so_and_a_mixed_table_is_marked():
    Path("p.toml").write_text('rounds = 1\n[[gemm]]\nsize = 64\nregime = "full"\n[[gemm]]\nsize = 64\nsms = 32')
    mixed = cli("run", "p.toml", "--device", "sim", "--no-report").stdout
    assert re.findall(r"random +(all|32)  ", mixed) == ["all", "32"]
    part, whole = (cli("show", ROOT / "results" / name).stdout for name in ("h100-gpt2-int8", "h100-quick"))
    assert ["only 32 of the chip's" in each for each in (mixed, part, whole)] == [True, True, False]
    assert " SMs " not in part + whole
