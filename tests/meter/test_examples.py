"""The example of a training loop runs as the docs show it."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

import powerbench
from tests.support import ROOT, environment


@pytest.mark.skipif(find_spec("torch") is None, reason="no PyTorch")
def test_the_training_loop_stores_its_epochs_steps_and_tokens():
    small = ["--device=sim", "--layers=1", "--batch=1", "--steps=2", "--out=run"]
    subprocess.run([sys.executable, ROOT / "examples" / "train.py", *small], env=environment(), check=True)
    totals = powerbench.load("run").window_totals.set_index("name")
    assert (list(totals["count"]), totals.count_tokens["step"]) == ([3, 6], 6 * 256)
    assert totals.j_per_tokens["step"] == pytest.approx(72 * totals.duration_s["step"] / (6 * 256), rel=0.03)
