"""GEMM inputs, from a list of steps such as `sort-rows=1, sparsity=0.5, clear-low-bits=4`.

A matrix is drawn as float32, goes through its value steps, is converted, and goes through its bit steps.
A generated row runs across the output, at one value of the reduction index k.
"""

import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable
from powerbench.core.spelling import suggestion
from powerbench.workloads.gemm.number_formats import FORMATS, Dtype
from powerbench.workloads.gemm.steps import BIT_STEPS, VALUE_STEPS, Context

SWEPT = "x"
"""As a step's amount, this stands for the cell's parameter."""
RANDOM = "random"
"""The pattern with no steps."""
LONGEST_PATTERN = 500
"""The most characters that a pattern's text may have."""


class _AmountRange(NamedTuple):
    """The amounts that a step accepts."""

    least: float
    most: float
    whole: bool = False


_DRAW = {
    "mean": _AmountRange(-1e30, 1e30),
    "sigma": _AmountRange(0, 1e30),
    "uniform": _AmountRange(0, 1, whole=True),
    "unique": _AmountRange(1, 2**24, whole=True),
}
"""These set the distribution that a matrix is drawn from."""
_LAYOUT = {"transposed": _AmountRange(0, 1, whole=True), "block": _AmountRange(1, 16384, whole=True)}
"""These change how the value steps see a matrix, whether it was drawn or is a user's."""
_SETTINGS = _DRAW | _LAYOUT


@dataclass(frozen=True)
class Pattern:
    """A recipe for a matrix: its steps' names and amounts, in order."""

    dtype: Dtype
    steps: tuple[tuple[str, float], ...]

    @property
    def draw_steps(self) -> list[str]:
        """The names of its steps that set the random distribution, which a user's own matrix cannot take."""
        return [name for name, _ in self.steps if name in _DRAW]

    def operand(self, rows: int, k: int, rng: np.random.Generator) -> NDArray[Any]:
        """Draw a matrix of `rows` by `k` values with this pattern, as the device stores it, contiguous in k."""
        settings = dict(self.steps)
        shape = (rows, k) if settings.get("transposed") else (k, rows)
        size = int(settings["unique"]) if "unique" in settings else shape
        if settings.get("uniform"):
            values = (rng.random(size, np.float32) - np.float32(0.5)) * np.float32(math.sqrt(12))
        else:
            values = rng.standard_normal(size, dtype=np.float32)
        values *= np.float32(settings.get("sigma", FORMATS[self.dtype].sigma))
        values += np.float32(settings.get("mean", 0))
        if "unique" in settings:
            values = values[rng.integers(len(values), size=shape, dtype=np.uint32)]
        return self._after_bit_steps(self._after_value_steps(values, rng), rng)

    def applied_to(self, stored: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        """Return a user's matrix after this pattern's value and bit steps. Both are as the device stores them."""
        matrix = stored if dict(self.steps).get("transposed") else stored.T
        if not any(name in VALUE_STEPS for name, _ in self.steps):
            return self._after_bit_steps(FORMATS[self.dtype].bits_of(matrix), rng)
        values = matrix.astype(np.float64 if self.dtype == "fp64" else np.float32, order="C")
        return self._after_bit_steps(self._after_value_steps(values, rng), rng)

    def _after_value_steps(self, values: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        """Apply the value steps to a matrix of floats, round it to the pattern's type, and return its bits."""
        settings = dict(self.steps)
        context = Context(
            rng, k_axis=int(settings.get("transposed", 0)), block=int(settings.get("block", Context.block))
        )
        for name, amount in self.steps:
            if name in VALUE_STEPS:
                values = VALUE_STEPS[name].apply(values, amount, context)
        return FORMATS[self.dtype].to_bits(values)

    def _after_bit_steps(self, bits: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        """Apply the bit steps to a matrix's bits, and return its values as the device stores them."""
        form = FORMATS[self.dtype]
        for name, amount in self.steps:
            if name in BIT_STEPS:
                bits = BIT_STEPS[name](bits, int(amount), form.width, rng)
        return form.from_bits(np.ascontiguousarray(bits if dict(self.steps).get("transposed") else bits.T))


def operand_rng(seed: int, operand_index: int) -> np.random.Generator:
    """Return the random generator for one operand of the trial with this seed. A has the index 0, and B has 1."""
    return np.random.default_rng((seed, operand_index))


def is_swept(text: str) -> bool:
    """Whether a pattern has a step whose amount is `x`, and so needs a parameter."""
    return any(amount == SWEPT for _, amount in _split_steps(text))


def parse_pattern(text: str, parameter: float | None, dtype: Dtype) -> Pattern:
    """Parse a pattern's text, with `parameter` in place of `x`. Refuse unknown steps, bad amounts and a wrong order."""
    known_names = [*_SETTINGS, *VALUE_STEPS, *BIT_STEPS]
    steps: list[tuple[str, float]] = []
    for name, amount_text in _split_steps(text):
        if name not in known_names:
            raise PowerbenchError(
                f"`{printable(name[:40])}` is not a step of a pattern. {suggestion(name, known_names)}"
            )
        is_out_of_order = bool(steps) and _stage_of(name) < _stage_of(steps[-1][0])
        is_set_twice = name in _SETTINGS and name in dict(steps)
        if is_out_of_order or is_set_twice:
            raise PowerbenchError(
                f"`{name}` cannot follow `{steps[-1][0]}`: a pattern sets the draw once, then changes values, then bits"
            )
        steps.append((name, _parse_amount(name, parameter if amount_text == SWEPT else amount_text, dtype)))
    if "block" in dict(steps) and "block-sparsity" not in dict(steps):
        raise PowerbenchError("`block` sets the side of the blocks that `block-sparsity` clears. Add that step.")
    return Pattern(dtype, tuple(steps))


def _split_steps(text: str) -> list[tuple[str, str]]:
    """Split a pattern's text into each step's name and the text of its amount. `2:4` becomes `keep-of-4=2`."""
    normalized = re.sub(r"\s*=\s*", "=", text.lower().replace("_", "-"))
    steps = []
    for step in normalized.replace(",", " ").split():
        if step != RANDOM:
            name, _, amount_text = re.sub(r"^(?:sparsity=)?(\w):4$", r"keep-of-4=\1", step).partition("=")
            steps.append((name, amount_text))
    return steps


def _stage_of(name: str) -> int:
    """Return a step's rank in the order that a pattern must keep: 0 for settings, 1 for values and 2 for bits."""
    if name in _SETTINGS:
        return 0
    return 1 if name in VALUE_STEPS else 2


def _amount_range(name: str, dtype: Dtype) -> _AmountRange:
    """Return the amounts that a step accepts. A bit step takes up to the type's width."""
    if step := VALUE_STEPS.get(name):
        return _AmountRange(step.least, step.most, step.whole)
    return _SETTINGS.get(name, _AmountRange(0, FORMATS[dtype].width, whole=True))


def _parse_amount(name: str, written: str | float | None, dtype: Dtype) -> float:
    """Return a step's amount as a number, or refuse one out of its range. A bare sort or switch has the amount 1."""
    least, most, whole = _amount_range(name, dtype)
    is_bare = written == "" and name.startswith(("sort", "transposed", "uniform"))
    try:
        amount = 1.0 if is_bare else float(str(written))
    except ValueError:
        amount = math.nan
    if not least <= amount <= most or (whole and amount % 1):
        wanted = f"a {'whole number' if whole else 'number'} from {least:g} to {most:.8g}"
        if name in BIT_STEPS:
            wanted += f" in {dtype}"
        quoted = f"{written:g}" if isinstance(written, float) else repr(str(written or "")[:40])
        raise PowerbenchError(f"`{name}` takes {wanted}, not {quoted}")
    return amount
