import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from powerbench.core.errors import PowerbenchError
from powerbench.workloads.gemm.cell import GemmCell
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.patterns import parse_pattern
from powerbench.workloads.gemm.work import Gemm

SHAPES = {"rows": st.integers(1, 20), "k": st.integers(1, 20)}
SHARES = {"share": st.floats(0, 1), **SHAPES}
BITS = {"dtype": st.sampled_from(list(FORMATS)), "share": st.sampled_from(np.linspace(0, 1, 9)), **SHAPES}
DRAWS = st.sampled_from(["", "unique=3, "])


def generated(text, x, rows, k, dtype="fp32"):
    stored = parse_pattern(text, x, dtype).operand(rows, k, np.random.default_rng(5))
    assert (stored.shape, stored.dtype) == ((rows, k), FORMATS[dtype].storage)
    assert stored.flags.c_contiguous
    return stored.T


def words(text, x, rows, k, dtype):
    stored = generated(text, x, rows, k, dtype)
    assert not (stored.view(FORMATS[dtype].word) % 2 ** FORMATS[dtype].unused_bits).any()
    return FORMATS[dtype].bits_of(stored).ravel().tolist()


def smallest_first(values, share):
    order = sorted(range(len(values)), key=values.__getitem__)[: round(share * len(values))]
    return [values[at] for at in order] + [value for at, value in enumerate(values) if at not in order]


@given(draw=DRAWS, **SHARES)
def test_sorting_puts_the_smallest_first_and_keeps_the_rest_in_order(draw, share, rows, k):
    drawn = generated(draw, None, rows, k)
    whole = smallest_first(drawn.ravel(), share)
    assert generated(draw + "sort-rows=x", share, rows, k).ravel().tolist() == whole
    assert generated(draw + "sort-columns=x", share, rows, k).T.ravel().tolist() == whole
    assert generated(draw + "sort-within-rows=x", share, rows, k).tolist() == [smallest_first(r, share) for r in drawn]


@given(**SHARES)
def test_sparsity_zeroes_exactly_its_share(share, rows, k):
    drawn, result = generated("", None, rows, k), generated("sparsity=x", share, rows, k)
    zeroed = result.view(np.uint32) == 0
    assert zeroed.sum() == round(share * rows * k)
    assert (result[~zeroed] == drawn[~zeroed]).all()


@given(unique=st.integers(1, 8))
def test_elements_pick_from_a_pool(unique):
    assert len(np.unique(generated("unique=x", unique, 30, 30))) == unique


@given(**BITS)
def test_bit_steps_change_only_their_bits(dtype, share, rows, k):
    width = FORMATS[dtype].width
    count = round(share * width)
    low, high = 2**count - 1, 2**width - 2 ** (width - count)
    drawn = words("", None, rows, k, dtype)

    def changes(step):
        return [x ^ y for x, y in zip(drawn, words(f"{step}=x", count, rows, k, dtype), strict=True)]

    assert {change.bit_count() for change in changes("flip-bits")} == {count}
    assert {change & ~low for change in changes("random-low-bits")} == {0}
    assert {change & ~high for change in changes("random-high-bits")} == {0}
    assert changes("clear-low-bits") == [word & low for word in drawn]
    assert changes("clear-high-bits") == [word & high for word in drawn]


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("step", ["flip-bits", "random-low-bits", "random-high-bits"])
def test_random_bits_fall_evenly(step, dtype):
    width = FORMATS[dtype].width
    result = FORMATS[dtype].bits_of(generated(f"sigma=0, {step}=3", None, 300, 300, dtype))
    expected = {"flip-bits": [3 / width] * width, "random-low-bits": [0.5] * 3 + [0] * (width - 3)}
    shares = [(result >> place & 1).mean() for place in range(width)]
    assert shares == pytest.approx(expected.get(step, expected["random-low-bits"][::-1]), abs=0.012)


@given(**SHARES)
def test_steps_compose_in_their_order(share, rows, k):
    ascending = np.sort(generated("", None, rows, k), axis=None)
    result = generated("sort-rows, sparsity=x, clear-low-bits=4", share, rows, k).ravel()
    assert (result == 0).sum() == round(share * rows * k)
    assert (result.view(np.uint32) == ascending.view(np.uint32) >> 4 << 4)[result != 0].all()
    assert (np.diff(generated("sparsity=x, sort-rows", share, rows, k).ravel()) >= 0).all()


@given(m=st.integers(2, 9), n=st.integers(2, 9), k=st.integers(2, 9))
def test_sorted_inputs_rise_with_k_unless_b_is_the_other_way_round(m, n, k):
    def work(experiment):
        return Gemm.of(GemmCell(experiment=experiment, parameter=1, dtype="fp32", unit="simt", size=(m, n, k)), 1)

    alike, crossed = work("8-sort-rows"), work("13-sort-no-transpose")
    assert (alike.a.shape, alike.b.shape, crossed.b.shape) == ((m, k), (n, k), (n, k))
    for rising in (alike.a.T, alike.b.T, crossed.a.T, crossed.b):
        assert (np.diff(rising.ravel()) > 0).all()


def test_a_and_b_take_their_own_patterns_and_draws():
    cell = GemmCell(experiment="mine", parameter=1, dtype="fp16", unit="tensor", size=16, b="sparsity=x")
    work = Gemm.of(cell, 1)
    assert work.a.all()
    assert not work.b.any()
    both = Gemm.of(GemmCell(experiment="baseline", parameter=None, dtype="fp16", unit="tensor", size=16), 1)
    assert (both.a == work.a).all()
    assert (both.a != both.b).mean() > 0.99


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        ("int8", [0.5, 1.5, -2.6, 500, -500], [0, 2, -3, 127, -128]),
        ("fp8", [17, 19, 0.0156, 1e4, -1e4], [16, 20, 2**-6, 448, -448]),
        ("fp16", [2049, 2051, 1e5], [2048, 2052, np.inf]),
        ("bf16", [257, 259], [256, 260]),
        ("tf32", [2049, 2051, -2049.5], [2048, 2052, -2050]),
    ],
)
def test_conversion_rounds_to_nearest_even_and_narrow_types_saturate(dtype, values, expected):
    form = FORMATS[dtype]
    assert form.from_bits(form.to_bits(np.array(values, np.float32))).astype(float).tolist() == expected


@pytest.mark.parametrize("dtype", FORMATS)
def test_non_finite_is_read_from_the_bits(dtype):
    form = FORMATS[dtype]
    stored = generated("random-low-bits=x", form.width, 200, 200, dtype)
    with np.errstate(invalid="ignore"):
        assert (form.non_finite(stored) == ~np.isfinite(stored.astype(float))).all()
    assert form.non_finite(stored).any() == (dtype != "int8")


@given(st.lists(st.sampled_from(["sparsity", "mean", "flip-bits", "=", "x", "nan", "-1", "1e99", ",", " ", "\0", "2"])))
def test_any_text_gives_a_matrix_or_a_clear_error(parts):
    try:
        outcome = generated("".join(parts), 1.0, 2, 3, "fp16").shape
    except PowerbenchError as error:
        outcome = str(error).isprintable()
    assert outcome in (True, (3, 2))


def test_uniform_has_the_mean_and_the_spread_that_are_asked_for():
    values = generated("uniform, mean=5, sigma=2", None, 300, 300)
    counts = np.histogram(values, 6, (5 - 12**0.5, 5 + 12**0.5))[0]
    assert counts == pytest.approx([15_000] * 6, rel=0.04)
    assert counts.sum() == values.size


@given(kept=st.integers(0, 4), first=st.sampled_from(["", "unique=2, ", "transposed, "]), **SHAPES)
def test_structured_sparsity_keeps_the_largest_of_each_four_along_k(kept, first, rows, k):
    drawn, pruned = (generated(first + steps, None, rows, k) for steps in ("random", f"{kept}:4"))
    expected = np.zeros_like(drawn)
    for row, start in np.ndindex(rows, -(-k // 4)):
        for at in sorted(range(4 * start, min(4 * start + 4, k)), key=lambda at: -abs(drawn[at, row]))[:kept]:
            expected[at, row] = drawn[at, row]
    assert pruned.tobytes() == expected.tobytes()


@given(side=st.integers(1, 8), **SHARES)
def test_block_sparsity_clears_an_exact_share_of_whole_blocks(side, share, rows, k):
    drawn, pruned = (generated(steps, share, rows, k) for steps in ("random", f"block={side}, block-sparsity=x"))
    blocks = [np.s_[i : i + side, j : j + side] for i in range(0, k, side) for j in range(0, rows, side)]
    cleared = [not pruned[block].any() for block in blocks]
    assert sum(cleared) == round(share * len(blocks))
    assert all(gone or np.array_equal(pruned[at], drawn[at]) for gone, at in zip(cleared, blocks, strict=True))


@pytest.mark.parametrize("levels", [2, 3, 16, 256])
@pytest.mark.parametrize("first", ["uniform, sparsity=0.1", "uniform, mean=2000, sparsity=0.1"])
def test_quantizing_gives_evenly_spaced_levels_and_keeps_zero(levels, first):
    drawn, rounded = (generated(first + steps, None, 200, 200) for steps in ("", f", quantize={levels}"))
    step = (drawn.max() - drawn.min()) / (levels - 1)
    assert levels * 0.9 <= len(np.unique(rounded)) <= levels
    assert rounded / step == pytest.approx(np.rint(rounded / step), abs=1e-3)
    assert np.abs(rounded - drawn).max() <= step * 0.5001
    assert not rounded[drawn == 0].view("u4").any()


@pytest.mark.parametrize(
    ("text", "message"),
    [("5:4", "from 0 to 4"), ("quantize=1", "from 2 to"), ("block=8, sparsity=0.5", "Add that step")],
)
def test_a_deployed_pattern_that_makes_no_sense_is_refused(text, message):
    with pytest.raises(PowerbenchError, match=message):
        parse_pattern(text, None, "fp16")


def test_every_nan_stays_one_in_tf32():
    nans = np.array([0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001, 0x7FC00000], np.uint32).view(np.float32)
    assert np.isnan(FORMATS["tf32"].from_bits(FORMATS["tf32"].to_bits(nans))).all()
