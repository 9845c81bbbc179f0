"""A run's trials all come from one revision of the tiled kernel."""

from unittest import mock

import pytest

import powerbench
from powerbench.workloads.gemm import engines
from powerbench.workloads.gemm.workload import GemmWorkload


@pytest.mark.parametrize(("kernel", "is_refused"), [("tiled", True), ("cublas", False)])
def test_a_run_is_not_finished_with_another_revision(kernel, is_refused, monkeypatch):
    plan = {"rounds": 1, "gemm": [{"dtype": "fp32", "kernel": kernel, "size": 64, "regime": "full"}]}
    with mock.patch.object(GemmWorkload, "trial", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        powerbench.run(plan, device="sim", out="run")
    monkeypatch.setattr(engines, "TILED_REVISION", engines.TILED_REVISION + 1)
    if is_refused:
        with pytest.raises(powerbench.PowerbenchError, match="the tiled kernel has changed"):
            powerbench.run("run", resume=True)
        monkeypatch.setattr(engines, "TILED_REVISION", engines.TILED_REVISION - 1)
    assert powerbench.run("run", resume=True).complete
