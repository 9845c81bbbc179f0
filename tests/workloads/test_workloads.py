"""The checks pass right results and nothing else."""

from dataclasses import asdict

import numpy as np
import pytest

from powerbench.campaign.workload import workloads
from powerbench.core.device import Device
from powerbench.core.errors import WrongResultError
from powerbench.workloads.gemm.cell import GemmCell
from powerbench.workloads.gemm.engines import SUM_TYPES, engines
from powerbench.workloads.gemm.work import Gemm
from powerbench.workloads.memory.cell import FlipCell, HoldCell

ENGINES = engines("cuda", Device("any", "gpu"))


def product(a, b, accumulate):
    with np.errstate(all="ignore"):
        return (a.astype(float) @ b.astype(float).T).astype(SUM_TYPES[accumulate])


def multiplied(experiment, parameter, engine=ENGINES[0], size=96):
    gemm = Gemm.of(GemmCell(experiment=experiment, parameter=parameter, size=size, **asdict(engine)), 1)
    return gemm, product(gemm.a, gemm.b, engine.accumulate)


@pytest.mark.parametrize(("experiment", "parameter"), [("baseline", None), ("8-sort-rows", 1.0), ("11-sparsity", 1.0)])
def test_the_gemm_check_passes_the_product_and_nothing_else(experiment, parameter):
    gemm, right = multiplied(experiment, parameter)
    assert gemm.check(right).non_finite_share == 0
    unwritten = right.copy()
    unwritten[40, 41] = np.nan
    for wrong in (unwritten, right * 1.001 + 1):
        with pytest.raises(WrongResultError):
            gemm.check(wrong)


@pytest.mark.parametrize("engine", ENGINES, ids=str)
def test_every_engines_check_refuses_the_transpose(engine):
    gemm, right = multiplied("1-gaussian-stddev", 2.0, engine)
    assert gemm.check(right).non_finite_share == 0
    with pytest.raises(WrongResultError, match="reference"):
        gemm.check(right.T)


def test_non_finite_outputs_are_checked_by_position():
    gemm, right = multiplied("5-bits-least", 16, size=(96, 96, 12))
    finite = np.isfinite(right)
    assert 0.05 < finite.mean() < 0.95
    assert gemm.check(right).non_finite_share == pytest.approx(1 - finite.mean())
    for places, value in ((finite, np.inf), (~finite, 1.0)):
        wrong = right.copy()
        wrong[tuple(np.argwhere(places)[7])] = value
        with pytest.raises(WrongResultError, match="1 of 9216 entries"):
            gemm.check(wrong)


def test_fp16_sums_may_overflow_only_where_they_can():
    gemm, right = multiplied("baseline", None, ENGINES[1])
    assert gemm.check(right).non_finite_share > 0.9
    gemm, right = multiplied("1-gaussian-stddev", 1.0, ENGINES[1])
    with pytest.raises(WrongResultError):
        gemm.check(np.full_like(right, np.inf))


def test_the_exact_proof_sees_what_rounding_would_hide():
    class DropsATerm:
        def refill(self, a, b):
            self.output = lambda: product(a[:, 1:], b[:, 1:], "fp16")

        def submit(self, ops):
            return lambda: None

    gemm, _ = multiplied("1-gaussian-stddev", 1.0, ENGINES[1], (32, 32, 2048))
    job = DropsATerm()
    job.refill(gemm.a, gemm.b)
    assert gemm.check(job.output()).non_finite_share == 0
    with pytest.raises(WrongResultError):
        gemm.prove(job)


@pytest.mark.parametrize(
    ("cell", "right", "wrong"),
    [
        (FlipCell(bits=3, size_bytes=64), [[7, 7], [7, 7]], [[0, 0], [0, 0]]),
        (FlipCell(bits=32, size_bytes=64), [[2**32 - 1] * 2], [[2**32 - 1, 0]]),
        (HoldCell(experiment="16-ones", size_bytes=64, hold_s=1, rounds=1), [[2**32 - 1]] * 2, [[0]] * 2),
    ],
)
def test_the_memory_check_passes_the_words_and_nothing_else(cell, right, wrong):
    work = workloads()[cell.tag].work(cell, 1)
    work.check(np.array(right))
    with pytest.raises(WrongResultError, match="reference"):
        work.check(np.array(wrong))
