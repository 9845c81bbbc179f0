import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from powerbench.backends.pi_numpy import count_inside
from powerbench.records.errors import WrongResultError
from powerbench.records.plan import GemmCell, PiCell
from powerbench.workloads.gemm import Gemm
from powerbench.workloads.patterns import operand
from powerbench.workloads.pi import Pi

shapes = {"fraction": st.floats(0, 1), "rows": st.integers(1, 20), "k": st.integers(1, 20)}


def generated(experiment, fraction, rows, k):
    stored = operand(experiment, fraction, "fp32", rows, k, np.random.default_rng(5))
    assert stored.shape == (rows, k)
    assert stored.flags.c_contiguous
    return stored.T.ravel()


@given(**shapes)
def test_sorting_puts_the_smallest_first_and_keeps_the_rest_in_order(fraction, rows, k):
    drawn, result = generated("baseline", None, rows, k), generated("8-sort-rows", fraction, rows, k)
    smallest = sorted(drawn)[: round(fraction * rows * k)]
    assert list(result) == smallest + [value for value in drawn if value not in smallest]


@given(**shapes)
def test_sparsity_zeroes_exactly_its_share(fraction, rows, k):
    drawn, result = generated("baseline", None, rows, k), generated("11-sparsity", fraction, rows, k)
    zeroed = result.view(np.uint32) == 0
    assert zeroed.sum() == round(fraction * rows * k)
    assert (result[~zeroed] == drawn[~zeroed]).all()


@pytest.mark.parametrize(("experiment", "parameter"), [("baseline", None), ("8-sort-rows", 1.0), ("11-sparsity", 1.0)])
def test_the_gemm_check_passes_the_product_and_nothing_else(experiment, parameter):
    gemm = Gemm(GemmCell(experiment=experiment, parameter=parameter, dtype="fp16", unit="tensor", size=96), 1)
    right = gemm.work.a.astype(np.float32) @ gemm.work.b.astype(np.float32).T
    gemm.check(right)
    unwritten = right.copy()
    unwritten[40, 41] = np.nan
    for wrong in (unwritten, right * 1.001 + 1):
        with pytest.raises(WrongResultError):
            gemm.check(wrong)


def test_the_pi_check_passes_the_counts_and_nothing_else():
    pi = Pi(PiCell(samples=2**20, groups=16, group_size=64), 4)
    right = count_inside(pi.work, np.arange(1024))
    assert 4 * pi.check(right) / 2**20 == pytest.approx(np.pi, abs=0.006)
    unwritten = right.copy()
    unwritten[777] = 0xFFFFFFFF
    for wrong in (unwritten, right + 1, np.roll(right, 1)):
        with pytest.raises(WrongResultError):
            pi.check(wrong)
