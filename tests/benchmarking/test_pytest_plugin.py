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
    assert run_pytest(1e-3, "-k", "unused").returncode == 0
    done = run_pytest(1e-3, "-k", "not unused", "--powerbench-disable")
    assert (done.returncode, "1 passed" in done.stdout, "time/op" in done.stdout) == (0, True, False), done.stdout


def test_a_gate_with_nothing_to_compare_with_is_a_usage_error():
    done = run_pytest(1e-3, "--powerbench-fail-above=2%")
    assert (done.returncode, "needs --powerbench-compare" in done.stderr) == (4, True)


SUITE = """
import os, pytest
MODE = os.environ["MODE"]
def op(seconds):
    def call(): pass
    call.sim_cost = seconds, 200
    return call

def test_small(energy_benchmark):
    energy_benchmark({"x": (op(1e-3), {"tokens": 1 if MODE == "fewer" else 4})})

@pytest.mark.xfail(MODE.startswith("xfail"), reason="known")
def test_big(energy_benchmark):
    if MODE == "skip": pytest.skip()
    if MODE == "unmeasured": return
    assert MODE != "xfail"
    energy_benchmark(op(2e-3))
    assert MODE != "xfail late"
if MODE == "gone": del test_big
"""


def run_suite(mode, *options, folder):
    (folder / "test_suite.py").write_text(SUITE)
    plugin = ["-p", "powerbench.pytest_plugin", "--powerbench-device=sim", "--powerbench-max-s=2"]
    env = environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTHONDONTWRITEBYTECODE="1", MODE=mode)
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *plugin, *options]
    return subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def saved_suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    assert run_suite("", "--powerbench-save=old", folder=folder).returncode == 0
    return folder


@pytest.mark.parametrize(
    ("mode", "options", "status", "said"),
    [
        ("", [], 0, "PASS, for all tests together"),
        ("fewer", [], 1, "by tokens"),
        ("skip", [], 3, "test_big has a saved run, and skipped"),
        ("xfail", [], 3, "test_big has a saved run, and xfailed"),
        ("xfail late", [], 3, "test_big has a saved run, and xfailed"),
        ("unmeasured", [], 3, "test_big has a saved run, and measured nothing"),
        ("gone", ["test_suite.py"], 3, "test_suite.py::test_big has a saved run, and did not run"),
        ("", ["-k", "small"], 0, "Deselected, so not compared: test_suite.py::test_big"),
        ("", ["test_suite.py::test_small"], 0, "Deselected, so not compared: test_suite.py::test_big"),
        ("", ["--powerbench-per=flops"], 3, "No test counts 'flops'"),
    ],
)
def test_every_saved_test_must_be_shown_to_pass_unless_it_was_deselected(saved_suite, mode, options, status, said):
    done = run_suite(mode, "--powerbench-compare=old", "--powerbench-fail-above=10%", *options, folder=saved_suite)
    assert (done.returncode, said in " ".join(done.stdout.split())) == (status, True), done.stdout
