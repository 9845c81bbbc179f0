"""The generators against their published values, and the streams that are cut from them."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from powerbench.workloads.pi.cell import INT32_GRID_BIAS, PiCell
from powerbench.workloads.pi.generators import DISTINCT_POINTS, GENERATORS, philox
from powerbench.workloads.pi.reference import count_inside, inside
from powerbench.workloads.pi.work import Pi


def column(*words):
    return np.array(words, np.uint32)[:, None]


def test_marsaglias_generators_give_the_values_of_his_post():
    """His program seeds them and fills a table with 256 KISS words. Then each in turn draws a million."""
    states = GENERATORS["kiss"].jump(column(12345, 65435, 12345, 34221), 256 // 4)
    for name, rows, millionth in (
        ("kiss", slice(0, 4), 1372460312),
        ("cong", slice(2, 3), 1529210297),
        ("shr3", slice(3, 4), 2642725982),
        ("mwc", slice(0, 2), 904977562),
    ):
        states[rows] = GENERATORS[name].jump(states[rows], 10**6 // 4 - 1)
        assert GENERATORS[name].draw(states[rows])[3].item() == millionth


@pytest.mark.parametrize(
    ("counter_and_key", "words"),
    [
        ("0 0 0 0 0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 6, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        ("243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0", "d16cfe09 94fdcceb 5001e420 24126ea1"),
    ],
)
def test_philox_gives_the_known_answers_of_random123(counter_and_key, words):
    given_words = column(*(int(word, 16) for word in counter_and_key.split()))
    assert " ".join(f"{word.item():08x}" for word in philox(given_words[:4], given_words[4:])) == words


def test_philox_draws_from_its_counter_with_the_seed_as_key():
    generator = GENERATORS["philox"]
    drawn = generator.draw(generator.jump(generator.start(5 << 32 | 6), 3 << 32 | 4))
    np.testing.assert_array_equal(drawn, philox(column(4, 3, 0, 0), column(6, 5)))


MODULUS = 4294883355 * 2**32 - 1


@given(st.integers(1, MODULUS - 1) | st.integers(MODULUS - 9, MODULUS - 1), st.integers(0, 2**62))
def test_mwc64_follows_its_definition_in_exact_arithmetic(state, draws):
    states = GENERATORS["mwc64"].jump(column(state % 2**32, state >> 32), draws)
    state, words = state * pow(4294883355, 3 * draws, MODULUS) % MODULUS, []
    for _ in range(3):
        carry, x = divmod(state, 2**32)
        words.append(x)
        state = x * 4294883355 + carry
    words.append(int.from_bytes([words[at] % 256 for at in (0, 1, 2, 2)], "big"))
    assert [word.item() for word in GENERATORS["mwc64"].draw(states)] == words


def test_the_default_generator_gives_each_coordinate_24_random_bits_of_its_own():
    generator = GENERATORS["mwc64"]
    words = generator.draw(generator.streams(generator.start(1), 1, 2**16))
    signs = np.array([word >> bit & 1 for word in words for bit in range(8, 32)]) * 2.0 - 1
    # Six standard errors, since there are 4,560 pairs of bits.
    assert np.abs(signs.mean(axis=1)).max() < 6 / 2**8
    assert np.abs(signs @ signs.T / 2**16 - np.eye(96)).max() < 6 / 2**8


def test_the_default_generators_period_is_over_2_to_the_60():
    """The period divides this number, which is prime. So it is this number, or 1."""
    period = MODULUS // 2
    assert pow(4294883355, period, MODULUS) == 1
    # Miller and Rabin's test is certain below 2⁶⁴ with these bases. Here one less than the number is twice an odd one.
    assert period % 4 == 3
    assert all(
        pow(base, period // 2, period) in (1, period - 1) for base in (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)
    )
    assert DISTINCT_POINTS["mwc64"] == period * 2 // 3 > 2**60


@pytest.mark.parametrize(("name", "period"), [("shr3", 306_706_140), ("cong", 2**32), ("mwc", 1_211_400_191)])
def test_a_short_generator_repeats_when_it_is_said_to(name, period):
    generator = GENERATORS[name]
    start, draws = generator.start(3), period // math.gcd(period, 4)
    factors = [each for each in range(2, math.isqrt(draws) + 1) if draws % each == 0]
    assert generator.jump(start, draws)[0] == start[0]
    assert all(generator.jump(start, draws // each)[0] != start[0] for each in (*factors, draws))
    assert DISTINCT_POINTS[name] == period // 2


@pytest.mark.parametrize("name", GENERATORS)
@given(seed=st.integers(0, 2**64 - 1), samples=st.integers(1, 300), jobs=st.integers(1, 40))
def test_items_draw_stretches_of_one_sequence_that_do_not_overlap(name, seed, samples, jobs):
    cell, generator = PiCell(samples=samples, groups=jobs, group_size=1, generator=name), GENERATORS[name]
    work, state = Pi(cell, seed), generator.start(seed)
    for item in range(jobs):
        assert work.states[:, item].tolist() == state[:, 0].tolist()
        for _ in range(cell.draws_per_item):
            generator.draw(state)
    assert 2 * cell.draws_per_item >= cell.all_points.points + (cell.all_points.extra > 0)


@pytest.mark.parametrize("name", GENERATORS)
def test_counting_in_pieces_is_counting_point_by_point(name):
    work = Pi(PiCell(samples=3000, groups=3, group_size=1, generator=name, dtype="int64"), 2)
    states = work.states.copy()
    words = np.concatenate([GENERATORS[name].draw(states) for _ in range(500)]).view(np.int32).astype(object)
    exact = ((2 * words[0:1998:2] + 1) ** 2 + (2 * words[1:1998:2] + 1) ** 2 < 2**64).sum(axis=0)
    ended = work.states.copy()
    assert count_inside(work.cell, ended, 999).tolist() == exact.tolist()
    np.testing.assert_array_equal(ended, states)


def test_the_int32_grid_misses_pi_by_what_is_allowed_for():
    x = np.arange(2**15, dtype=np.uint32) << 16
    heights = np.zeros_like(x)
    for bit in reversed(range(16)):
        higher = heights | np.uint32(1 << bit)
        heights = np.where((higher <= 2**15) & inside("int32", x, (higher - 1) << 16), higher, heights)
    assert abs(4 * int(heights.sum()) / 2**30 - math.pi) == pytest.approx(INT32_GRID_BIAS, rel=0.05)
