"""The plugin beside frozen clocks, reruns and ops that change their results."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import powerbench
from powerbench.pytest_plugin.first_result import FirstResult
from tests.support import environment

FROZEN = """
import freezegun, pytest, sys, time

@pytest.fixture(autouse=True)
def fixed_date():
    with freezegun.freeze_time("2031-05-06"):
        yield
"""


def passes(tests, *options):
    Path("test_it.py").write_text(tests)
    plugin = ["-p", "powerbench.pytest_plugin", "--powerbench-device=sim", "--powerbench-max-s=1"]
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *plugin, *options]
    env = environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("imports", ["", "import powerbench"])
def test_freezing_the_clock_imports_nothing(imports):
    passes(f"{imports}{FROZEN}def test_nothing():\n    assert 'numpy' not in sys.modules")


@pytest.mark.parametrize("device", ["sim", "cpu"])
def test_the_fixture_keeps_real_time_under_a_frozen_clock(device):
    test = """
def test_sum(energy_benchmark):
    assert energy_benchmark(sum, range(1000)) == 499_500 and time.strftime("%Y") == "2031"
    assert 0 < energy_benchmark.run.cells.time_per_op_s[0] < 0.1
"""
    passes(FROZEN + test, f"--powerbench-device={device}")


def test_a_window_keeps_real_time_under_a_frozen_clock():
    test = """
def test_window():
    import powerbench
    with powerbench.measure(device="sim") as window:
        time.sleep(0.5)
    assert window.duration_s >= 0.5 and window.power_w == pytest.approx(72, rel=0.05)
"""
    passes(FROZEN + test)


def test_a_rerun_is_measured_afresh_and_only_its_run_is_saved():
    test = """
tries = []
def test_noisy(energy_benchmark):
    tries.append(op := lambda: None)
    op.sim_cost = len(tries) / 1000, 200
    energy_benchmark(op)
    assert len(tries) == 2
"""
    assert "1 rerun" in passes(test, "-p", "pytest_rerunfailures", "--reruns=2", "--powerbench-save=saved")
    (run,) = Path("saved").iterdir()
    assert powerbench.load(run).cells.time_per_op_s[0] == pytest.approx(0.002)
    assert '"passed"' in (run / "pytest.json").read_text()


def test_the_fixture_returns_what_the_first_call_returned():
    passes("""
import numpy as np
def test_in_place(energy_benchmark):
    total = np.zeros(1000)
    assert energy_benchmark(lambda: np.add(total, 1, out=total))[0] == 1 < total[0]
""")


def test_the_fixture_shows_an_op_that_works_once_and_passes_on_its_error():
    passes("""
import numpy as np, pytest
def test_sort(energy_benchmark):
    energy_benchmark(np.random.default_rng(0).random(300_000).sort, kind="stable")
    assert "works-once" in energy_benchmark.run.cells["flags"][0]
def test_error(energy_benchmark):
    with pytest.raises(ZeroDivisionError):
        energy_benchmark(divmod, 1, 0)
""")


def test_a_result_is_copied_only_if_it_has_changed():
    class Sums:
        def __init__(self):
            self.values, self.scale = np.zeros(3), lambda value: 2 * value

    first = FirstResult(sums := Sums())
    assert first.as_it_was() is sums
    sums.values += 1
    kept = first.as_it_was()
    assert (type(kept), list(kept.values), kept.scale(2)) == (Sums, [0, 0, 0], 4)
    assert FirstResult(unpicklable := (number for number in range(3))).as_it_was() is unpicklable


def test_a_tensor_that_is_changed_in_place_is_kept():
    torch = pytest.importorskip("torch")
    first = FirstResult(tensor := 2 * torch.ones(3, requires_grad=True))
    assert first.as_it_was() is tensor
    tensor.add_(1)
    assert first.as_it_was().tolist() == [2, 2, 2]
