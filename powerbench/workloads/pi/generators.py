"""kernels/generators.h in NumPy, and the jumps that give each work item its own part of one sequence.

A state is an array of 32-bit words, with a row for each word of the generator and a column for each stream.
MWC, SHR3, CONG and KISS are George Marsaglia's, as posted to sci.stat.math on 20 January 1999. MWC64 is his
multiply-with-carry in base 2³², with the multiplier of David B. Thomas's MWC64X. Philox4x32-10 is that of Salmon,
Moraes, Dror and Shaw (SC11).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

GeneratorName = Literal["mwc64", "mwc", "shr3", "cong", "kiss", "philox"]
Words = NDArray[np.uint32]
_Skip = Callable[[Words, int], Words]
"""A function that returns the states after so many steps."""
_LOW_WORD = 0xFFFFFFFF
_MWC64_MULTIPLIER = 4294883355
_MWC_MULTIPLIERS = 36969, 18000
_CONG_MULTIPLIER = 69069
_CONG_INCREMENT = 1234567
_PHILOX_ROUNDS = 10
_PHILOX_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_PHILOX_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_SINGLE_BITS = np.uint32(1) << np.arange(32, dtype=np.uint32)
"""The 32 words that have one bit set."""
_BYTE_BITS = ((np.arange(256)[:, None] >> np.arange(8)) & 1).astype(np.uint32)
"""A row for each value of a byte, with its eight bits."""
DISTINCT_POINTS: dict[GeneratorName, int] = {
    "mwc64": ((_MWC64_MULTIPLIER << 31) - 1) * 2 // 3,
    # Its period is near 2⁵⁹, but one half makes a coordinate's leading 16 bits, and that repeats.
    "mwc": (_MWC_MULTIPLIERS[0] << 14) - 1,
    # The shifts of 1999 split the states into 64 cycles. This is the longest, and the one in use.
    "shr3": 306_706_140 // 2,
    "cong": 2**31,
    "kiss": 2**100,
    "philox": 2**65,
}
"""The points that a generator gives before it repeats itself. KISS has more."""


@dataclass(frozen=True)
class Generator:
    """A random number generator that can jump ahead, and that runs many streams at once."""

    start: Callable[[int], Words]
    """Returns one stream's state, from a seed below 2⁶⁴."""
    draw: Callable[[Words], list[Words]]
    """Returns each stream's next four words, which are two points. It advances the states in place."""
    jump: Callable[[Words, int], Words]
    """Returns the states after so many draws."""

    def streams(self, first: Words, draws: int, count: int) -> Words:
        """Return `count` copies of the states `first` side by side, each `draws` draws further on than the last."""
        states = first
        made = 1
        while made < count:
            more = min(made, count - made)
            states = np.hstack([states, self.jump(states[:, : more * first.shape[1]], made * draws)])
            made += more
        return states


def _cyclic_generator(
    origin: tuple[int, ...], skip: _Skip, steps_per_draw: int, draw: Callable[[Words], list[Words]]
) -> Generator:
    """Make a generator whose seed picks a place on the cycle of states that `origin` lies on."""

    def start(seed: int) -> Words:
        """Return the state at the place on the cycle that this seed picks."""
        place = int.from_bytes(np.random.SeedSequence(seed).generate_state(4).astype("<u4").tobytes(), "little")
        return skip(np.array(origin, np.uint32)[:, None], steps_per_draw * place)

    return Generator(start, draw, lambda states, draws: skip(states, steps_per_draw * draws))


def _word_per_step_generator(origin: tuple[int, ...], step: Callable[[Words], Words], skip: _Skip) -> Generator:
    """Make a generator from a step that gives one random word, so that a draw takes four steps."""
    return _cyclic_generator(origin, skip, steps_per_draw=4, draw=lambda states: [step(states) for _ in range(4)])


def _draw_mwc64(states: Words) -> list[Words]:
    """Advance MWC64 by three steps in place, and return four random words.

    The fourth word is made of the low bytes of the other three, so each has 24 leading bits of its own.
    """
    words = []
    for _ in range(3):
        words.append(states[0].copy())
        following = states[0].astype(np.uint64) * np.uint64(_MWC64_MULTIPLIER) + states[1]
        states[0], states[1] = following, following >> 32
    return [*words, (words[0] << 24) | ((words[1] & 255) << 16) | ((words[2] & 255) * 257)]


def _skip_mwc64(states: Words, steps: int) -> Words:
    """Return MWC64's states after so many steps, without taking them one by one.

    A step multiplies x + 2³²·carry by a, modulo a·2³² − 1. It also divides by 2³², which reduces a product.
    """
    modulus = (_MWC64_MULTIPLIER << 32) - 1
    factor = pow(_MWC64_MULTIPLIER, steps - 2, modulus)
    x, carry = states.astype(np.uint64)
    digits: list[Any] = [np.zeros_like(x) for _ in range(4)]
    for state_place, state_digit in enumerate((x, carry)):
        for factor_place, factor_digit in enumerate((factor & _LOW_WORD, factor >> 32)):
            product = state_digit * np.uint64(factor_digit)
            place = state_place + factor_place
            digits[place] += product & _LOW_WORD
            digits[place + 1] += product >> 32
    for place in (0, 1):
        product = (digits[place] & _LOW_WORD) * np.uint64(_MWC64_MULTIPLIER)
        digits[place + 1] += (digits[place] >> 32) + (product & _LOW_WORD)
        digits[place + 2] += product >> 32
    # The value is now below twice the modulus, so one subtraction is enough.
    high = digits[3] + (digits[2] >> 32)
    value = (high << 32) | (digits[2] & _LOW_WORD)
    value -= np.where((high > _LOW_WORD) | (value >= modulus), np.uint64(modulus), np.uint64(0))
    return np.array([value, value >> 32]).astype(np.uint32)


def _step_mwc(states: Words) -> Words:
    """Advance the pair of 16-bit multiply-with-carry generators by one step in place, and return their word."""
    for row, multiplier in zip(states, _MWC_MULTIPLIERS, strict=True):
        row[:] = multiplier * (row & 65535) + (row >> 16)
    return np.asarray((states[0] << 16) + states[1])


def _skip_mwc(states: Words, steps: int) -> Words:
    """Return MWC's states after so many steps, by modular exponentiation."""
    moduli = [(multiplier << 16) - 1 for multiplier in _MWC_MULTIPLIERS]
    factors = [pow(multiplier, steps, modulus) for multiplier, modulus in zip(_MWC_MULTIPLIERS, moduli, strict=True)]
    return np.asarray(states * np.array(factors, np.uint64)[:, None] % np.array(moduli, np.uint64)[:, None], np.uint32)


def _step_cong(states: Words) -> Words:
    """Advance the linear congruential generator by one step in place, and return its word."""
    states[0] = _CONG_MULTIPLIER * states[0] + _CONG_INCREMENT
    return np.array(states[0])


def _skip_cong(states: Words, steps: int) -> Words:
    """Return the linear congruential generator's states after so many steps, in closed form."""
    power = pow(_CONG_MULTIPLIER, steps, (_CONG_MULTIPLIER - 1) << 32)
    geometric_sum = (power - 1) // (_CONG_MULTIPLIER - 1)
    return states * np.uint32(power & _LOW_WORD) + np.uint32((geometric_sum * _CONG_INCREMENT) & _LOW_WORD)


def _step_shr3(states: Words) -> Words:
    """Advance the xorshift generator SHR3 by one step in place, and return its word."""
    states ^= states << 17
    states ^= states >> 13
    states ^= states << 5
    return np.array(states[0])


def _skip_shr3(states: Words, steps: int) -> Words:
    """Return SHR3's states after so many steps, by composing its jumps of powers of two."""
    images = _SINGLE_BITS
    for power in range(steps.bit_length()):
        if (steps >> power) & 1:
            images = _apply_linear_map(_shr3_images(power), images)
    return _apply_linear_map(images, states)


@cache
def _shr3_images(power: int) -> Words:
    """Return what 2**power steps of SHR3 make of each single bit.

    The steps are linear, so that says what they make of any state.
    """
    if not power:
        return _step_shr3(_SINGLE_BITS[None].copy())
    halfway = _shr3_images(power - 1)
    return _apply_linear_map(halfway, halfway)


def _apply_linear_map(images: Words, states: Words) -> Words:
    """Apply to each state the XOR-linear map that turns each of the 32 single bits into its word of `images`."""
    tables = np.bitwise_xor.reduce(images.reshape(4, 1, 8) * _BYTE_BITS, axis=2)
    return np.asarray(np.bitwise_xor.reduce([tables[byte][(states >> (8 * byte)) & 255] for byte in range(4)]))


def _step_kiss(states: Words) -> Words:
    """Advance KISS, which combines MWC, CONG and SHR3, by one step in place, and return its word."""
    return np.asarray((_step_mwc(states[:2]) ^ _step_cong(states[2:3])) + _step_shr3(states[3:]))


def _skip_kiss(states: Words, steps: int) -> Words:
    """Return KISS's states after so many steps, by skipping each of its three generators."""
    return np.vstack([_skip_mwc(states[:2], steps), _skip_cong(states[2:3], steps), _skip_shr3(states[3:], steps)])


def philox(counter: Words, key: Words) -> list[Words]:
    """Return the four random words of Philox4x32-10, from four rows of counter and two rows of key."""
    a, b, c, d = counter
    for round_number in range(_PHILOX_ROUNDS):
        a_product = a * np.uint64(_PHILOX_MULTIPLIERS[0])
        c_product = c * np.uint64(_PHILOX_MULTIPLIERS[1])
        a_key = key[0] + np.uint32((round_number * _PHILOX_KEY_STEPS[0]) & _LOW_WORD)
        c_key = key[1] + np.uint32((round_number * _PHILOX_KEY_STEPS[1]) & _LOW_WORD)
        a = (c_product >> 32).astype(np.uint32) ^ b ^ a_key
        c = (a_product >> 32).astype(np.uint32) ^ d ^ c_key
        b = c_product.astype(np.uint32)
        d = a_product.astype(np.uint32)
    return [a, b, c, d]


def _start_philox(seed: int) -> Words:
    """Return the state of one Philox stream: a counter of zero, and the seed as its key."""
    return np.array([[0], [0], [seed & _LOW_WORD], [seed >> 32]], np.uint32)


def _draw_philox(states: Words) -> list[Words]:
    """Return each Philox stream's next four words, and advance its counter in place."""
    words = philox(np.vstack([states[:2], np.zeros_like(states[:2])]), states[2:])
    states[:] = _jump_philox(states, 1)
    return words


def _jump_philox(states: Words, draws: int) -> Words:
    """Return Philox's states after so many draws, which are added to their 64-bit counters."""
    counter = ((states[1].astype(np.uint64) << 32) | states[0]) + np.uint64(draws)
    return np.vstack([counter.astype(np.uint32), (counter >> 32).astype(np.uint32), states[2:]])


GENERATORS: dict[GeneratorName, Generator] = {
    "mwc64": _cyclic_generator((1, 0), _skip_mwc64, steps_per_draw=3, draw=_draw_mwc64),
    "mwc": _word_per_step_generator((12345, 65435), _step_mwc, _skip_mwc),
    "shr3": _word_per_step_generator((34221,), _step_shr3, _skip_shr3),
    "cong": _word_per_step_generator((12345,), _step_cong, _skip_cong),
    "kiss": _word_per_step_generator((12345, 65435, 12345, 34221), _step_kiss, _skip_kiss),
    "philox": Generator(_start_philox, _draw_philox, _jump_philox),
}
