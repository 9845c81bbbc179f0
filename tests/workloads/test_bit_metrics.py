from itertools import pairwise
from statistics import fmean

import numpy as np
import pytest
from check_bit_metrics import comparable_rows, misses
from hypothesis import given
from hypothesis import strategies as st

from powerbench.workloads.gemm.bit_metrics import bit_metrics
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.patterns import parse_pattern
from tests.support import ROOT

PUBLISHED = ROOT.parent / "shared" / "data" / "paper" / "bit-metrics.csv"


def test_a_worked_example():
    a = np.array([[1.0, -1.0, np.inf], [-0.0, 1.5, 1.0]], np.float16)
    bits = bit_metrics(a, np.zeros((1, 3), np.float16), "fp16")
    assert bits.a.hamming_weight == (4 + 5 + 5 + 1 + 5 + 4) / 6
    assert (bits.a.zero_share, bits.a.non_finite_share) == pytest.approx((1 / 6, 1 / 6), abs=1e-6)
    assert (bits.a.toggle_k_sign, bits.a.toggle_k_exponent, bits.a.toggle_k_mantissa) == (3 / 4, 5 / 20, 2 / 40)
    assert bits.alignment == pytest.approx(1 - 14 / 48, abs=1e-6)
    assert (bits.b.toggle_k, bits.b.toggle_mn, bits.b.zero_share) == (0, None, 1)
    assert bits.pooled()["toggle_mn"] == bits.a.toggle_mn


@given(dtype=st.sampled_from(list(FORMATS)), rows=st.integers(2, 7), k=st.integers(2, 7))
def test_toggles_match_a_count_on_text(dtype, rows, k):
    form = FORMATS[dtype]
    a = parse_pattern("sparsity=0.3, flip-bits=1", None, dtype).operand(rows, k, np.random.default_rng(0))
    text = [[f"{word:0{8 * a.itemsize}b}"[: form.width] for word in row] for row in a.view(form.word).tolist()]
    split = 1 + form.exponent_bits
    fields = {"": slice(None), "_sign": slice(1), "_exponent": slice(1, split), "_mantissa": slice(split, None)}
    found = bit_metrics(a, a, dtype)
    assert found.alignment == 1
    assert found.a.hamming_weight == pytest.approx(fmean(word.count("1") for row in text for word in row), rel=1e-5)
    for direction, lines in (("k", text), ("mn", list(zip(*text, strict=True)))):
        for name, part in fields.items():
            pairs = [zip(x[part], y[part], strict=True) for line in lines for x, y in pairwise(line)]
            changed = [x != y for pair in pairs for x, y in pair]
            expected = pytest.approx(fmean(changed), abs=1e-6) if changed else None
            assert getattr(found.a, f"toggle_{direction}{name}") == expected


@pytest.mark.skipif(not PUBLISHED.exists(), reason="the published study's figures are not beside this checkout")
def test_a_sample_of_cells_agrees_with_the_published_study():
    rows = comparable_rows(PUBLISHED)[::17]
    assert len(rows) > 20
    assert [miss for row in rows for miss in misses(row)] == []
