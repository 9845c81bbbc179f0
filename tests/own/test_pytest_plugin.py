import subprocess
import sys
from pathlib import Path

import pytest

import powerbench
from tests.support import environment

TESTS = """
import sys, powerbench

def test_unused():
    assert not {"numpy", "powerbench.pytest_plugin.fixture"} & set(sys.modules)

def test_kernel(energy_benchmark):
    def add(a, b):
        return a + b
    add.sim_cost = SECONDS, 200
    assert energy_benchmark(add, 1, b=2) == 3
"""


def run_pytest(seconds, *options):
    Path("test_kernels.py").write_text(TESTS.replace("SECONDS", repr(seconds)))
    plugin = ["-p", "powerbench.pytest_plugin", "--powerbench-device=sim", "--powerbench-max-s=3"]
    env = environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTHONDONTWRITEBYTECODE="1")
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *plugin, *options]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_the_fixture_measures_prints_saves_and_gates():
    saved = run_pytest(1e-3, "-k", "test_kernel and not unused", "--powerbench-save=old")
    assert saved.returncode == 0, saved.stdout
    (run,) = map(powerbench.load, Path("old").iterdir())
    assert run.cells.time_per_op_s[0] == pytest.approx(1e-3)
    assert any(line.startswith("test_kernel ") and "1.00 ms" in line for line in saved.stdout.splitlines())
    slower = run_pytest(1.1e-3, "-k", "not unused", "--powerbench-compare=old", "--powerbench-fail-above=2%")
    assert (slower.returncode, "1 passed" in slower.stdout) == (1, True)
    assert "Energy rose by more than 2%" in slower.stdout


def test_it_loads_nothing_until_it_is_used_and_can_be_switched_off():
    done = run_pytest(1e-3, "--powerbench-disable")
    assert (done.returncode, "2 passed" in done.stdout, "time/op" in done.stdout) == (0, True, False), done.stdout


def test_a_gate_with_nothing_to_compare_with_is_a_usage_error():
    done = run_pytest(1e-3, "--powerbench-fail-above=2%")
    assert (done.returncode, "needs --powerbench-compare" in done.stderr) == (4, True)
