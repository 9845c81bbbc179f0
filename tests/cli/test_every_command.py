"""Every command runs to its end on the simulated GPU.

CI repeats these under the lowest stated dependencies and on the newest Python, so between them they use every library.
"""

import os
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from powerbench.cli.main import COMMANDS_BY_JOB
from tests.standins.llm_server import serving
from tests.support import DATA, NO_GPU, POWERBENCH, ROOT, cli, cli_json, environment

SIM = ("--device", "sim")
BRIEFLY = (*SIM, "--rounds", 2, "--no-report")
RUN = DATA / "format-2" / "plan"
BENCHMARK = """
import numpy as np
import powerbench

@powerbench.benchmark
def total():
    values = np.ones(1000)
    return {"sum": lambda: values.sum(), "dot": lambda: values @ values}
"""
STEP = """
import torch
import powerbench

@powerbench.benchmark
def step():
    values = torch.ones(64, 64)
    return lambda: (values @ values).relu()
"""


def in_terminal(*arguments):
    """Runs a command with a terminal as its stderr, and returns what it drew there."""
    screen, terminal = os.openpty()
    command = [*POWERBENCH, *map(str, arguments)]
    with subprocess.Popen(command, env=environment(TERM="xterm"), stdout=subprocess.DEVNULL, stderr=terminal) as child:
        os.close(terminal)
        drawn = b""
        try:
            while chunk := os.read(screen, 4096):
                drawn += chunk
        except OSError:
            pass  # This is how Linux tells that the other end has closed.
    os.close(screen)
    assert child.returncode == 0, drawn.decode()
    return drawn.decode()


def test_each_command_has_a_test_here():
    assert [name for names in COMMANDS_BY_JOB.values() for name in names if f"test_{name}" not in globals()] == []


def test_run():
    assert "left" in in_terminal("run", *SIM, "--rounds", 2, "--out", "run")
    assert "<svg" in Path("run/report.html").read_text(encoding="utf-8")


def test_pi():
    assert cli_json("pi", "--samples", 65536, "--style", "blocks", "--jobs", "1..16x2", *BRIEFLY)["complete"]


def test_crossover():
    result = cli_json("crossover", "gemm", "--device", "cpu", *SIM, "--sizes", "16,32", "--rounds", 2)
    assert [len(device["sizes"]) for device in result["devices"]] == [2, 2]


@pytest.mark.opencl
def test_bench4gpu():
    assert cli("bench4gpu", "-i", 100_000, "-e", 2, "-c", **NO_GPU).stderr.count("Wrote ") == 3


def test_gemm():
    result = cli_json("gemm", "--dtype", "bf16,fp8", "--size", 64, "--sms", 32, *BRIEFLY)
    assert result["complete"]
    assert {cell["dtype"] for cell in result["cells"]} == {"bf16", "fp8"}


def test_predict():
    np.save("a.npy", np.random.default_rng(1).normal(size=(256, 256)).astype(np.float16))
    assert cli_json("predict", "a.npy", "a.npy")["ratio"] > 0


def test_model():
    cli("gemm", "--experiment", "all", "--points", 3, "--size", 64, "--sms", 32, "--out", "run", *BRIEFLY)
    assert Path(cli_json("model", "fit", "run")["model"]).exists()


def test_bench():
    Path("kernels.py").write_text(BENCHMARK)
    assert len(cli_json("bench", "kernels.py", *SIM, "--check", "--max-s", 2, "--no-report")["cells"]) == 2


def test_profile():
    Path("step.py").write_text(STEP)
    if find_spec("torch"):
        assert "aten" in cli("profile", "step.py", *SIM, "--calls", 2, "--no-report").stdout
    else:
        assert "torch" in cli("profile", "step.py", *SIM, status=1).stderr.lower()


def test_llm():
    with serving() as server:
        result = cli_json("llm", server.url, "--concurrency", 2, "--output-tokens", 8, "--duration", 0.2, *BRIEFLY)
    assert result["cells"][1]["j_per_output_tokens"] > 0


def test_exec():
    assert " J" in cli("exec", *SIM, "--", "sleep", "0.2").stderr


def test_record():
    assert " W" in in_terminal("record", *SIM, "--duration", 2.2)


def test_show():
    assert "GEMM" in cli("show", RUN).stdout


def test_report():
    written = cli_json("report", RUN, "--out", "page.html", "--figures", "to", "--format", "pdf", "--format", "png")
    assert {Path(file).suffix for file in written["figures"]} == {".pdf", ".png"}


def test_compare():
    assert cli_json("compare", RUN, RUN)["cells"]


@pytest.mark.parametrize("file", ["cells.csv", "cells.parquet", "cells.md", "timeline.json"])
def test_export(file):
    cli("export", RUN, "--out", file)
    assert Path(file).stat().st_size > 0


def test_import():
    rows = "".join(f"4 March 2025 12:00:{second:02},100\n" for second in range(11))
    Path("log.csv").write_text("time,power_w\n" + rows, encoding="utf-16")
    assert cli_json("import", "log.csv", "--timezone", "Europe/Paris")["devices"][0]["energy_j"] == pytest.approx(1000)


def test_check():
    cli("check", *SIM, "--history", "history", "--prometheus", "gpu.prom", "--html", "gpu.html", status=3)
    assert "powerbench_verdict{" in Path("gpu.prom").read_text(encoding="utf-8")


def test_fleet():
    """With no Slurm to ask, it must still leave a verdict. tests/fleet/ has it on a real one."""
    done = cli("fleet", "--partition", "gpu", "--history", "history", "--junit", "gpu.xml", status=3, PATH="")
    assert "Slurm" in done.stderr
    assert Path("gpu.xml").exists()


def test_history():
    folder = ROOT / "results" / "h200-nightly"
    assert cli_json("history", "reference", folder)["references"]


def test_devices():
    assert cli_json("devices")["devices"]


def test_doctor():
    assert cli_json("doctor")["findings"]


def test_calibrate(monkeypatch):
    monkeypatch.delenv("POWERBENCH_CACHE")
    cli("calibrate", *SIM, XDG_CACHE_HOME=str(Path("user-cache").resolve()))
    assert list(Path("user-cache").glob("powerbench/calibrations/*.json"))
