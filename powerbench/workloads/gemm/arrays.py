"""`powerbench.pattern` and `powerbench.bit_metrics`: a GEMM's inputs and their metrics, for the user's own code.

In both, an array's last axis is k, along which a product is summed, and its other axes together are m or n.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import listing, printable, shortened
from powerbench.core.spelling import suggestion
from powerbench.workloads.gemm.bit_metrics import operand_bits
from powerbench.workloads.gemm.experiments import EXPERIMENTS, experiment_at, experiment_texts, experiments_named
from powerbench.workloads.gemm.number_formats import FORMATS, Dtype
from powerbench.workloads.gemm.patterns import LONGEST_PATTERN, SWEPT, Pattern, is_swept, operand_rng, parse_pattern
from powerbench.workloads.gemm.tensor_files import MOST_ELEMENTS

_OPERANDS = ("a", "b")
_MOST_AXES = 32


def pattern(
    pattern: str,
    shape: int | Sequence[int],
    dtype: object,
    *,
    seed: int = 0,
    operand: Literal["a", "b"] = "a",
    parameter: float | None = None,
) -> NDArray[Any]:
    """Return an input matrix with a chosen pattern: bit for bit the one that `powerbench gemm` multiplies.

    Args:
        pattern: Steps, such as "sparsity=0.5", or an experiment's name. docs/patterns.md lists both.
        shape: The array's shape. Its last axis is k, along which a product is summed.
        dtype: A name such as "bf16", or NumPy's or PyTorch's type.
        seed: A trial's seed, as in `Run.trials`. It is not a plan's seed.
        operand: "a" is M by K, and "b" is N by K with a draw of its own. The product is `a @ b.T`.
        parameter: The value of the pattern's `x`. "11-sparsity=0.5" gives it too.

    Returns:
        A NumPy array of that shape and type.

    Example:
        >>> a = powerbench.pattern("sparsity=0.5", (256, 256), "fp16")
        >>> a.dtype.name, round(float((a == 0).mean()), 1)
        ('float16', 0.5)
    """
    sides = _checked_shape(shape)
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise PowerbenchError(f"`seed` is a whole number from 0 up, not {_quoted(seed)}")
    if operand not in _OPERANDS:
        raise PowerbenchError(f"`operand` is 'a' or 'b', not {_quoted(operand)}")
    operand_index = _OPERANDS.index(operand)
    recipe = _parse_pattern_or_experiment(pattern, _checked_parameter(parameter), gemm_dtype(dtype), operand_index)
    steps = dict(recipe.steps)
    if len(sides) == 1 and "sort-within-rows" in steps and not steps.get("transposed"):
        raise PowerbenchError("a vector runs along k, so each of its rows has one value. Start with `transposed`.")
    return recipe.operand(math.prod(sides[:-1]), sides[-1], operand_rng(seed, operand_index)).reshape(sides)


def bit_metrics(array: NDArray[Any], dtype: object = None) -> dict[str, float | None]:
    """Describe the bits of an array, with the metrics that a GEMM trial stores for its inputs.

    Args:
        array: A NumPy array. Its last axis is k, along which a product is summed.
        dtype: Needed only for "tf32", which is held in float32.

    Returns:
        The Hamming weight, the toggle rates, and the shares of zeros and of non-finite values, by name.
        docs/patterns.md defines each.

    Example:
        >>> powerbench.bit_metrics(numpy.eye(4, dtype="float32"))["zero_share"]
        0.75
    """
    if not isinstance(array, np.ndarray):
        raise PowerbenchError(f"bit_metrics takes a NumPy array, not a {type(array).__name__}. Convert it first.")
    sides = _checked_shape(array.shape)
    name = gemm_dtype(array.dtype.name if dtype is None else dtype)
    form = FORMATS[name]
    if array.dtype.name != form.name:
        raise PowerbenchError(f"the array is {array.dtype.name}, and {name} is held in {form.name}. Convert it first.")
    stored = np.ascontiguousarray(array, form.storage).reshape(-1, sides[-1])
    if form.unused_bits and (stored.view(form.word) & ((1 << form.unused_bits) - 1)).any():
        raise PowerbenchError(f"the array has values that {name} cannot hold. Round it first, or leave out `dtype`.")
    return asdict(operand_bits(stored, form))


def _parse_pattern_or_experiment(text: str, parameter: float | None, dtype: Dtype, operand_index: int) -> Pattern:
    """Return the pattern that a user's text stands for, whether it lists steps or names an experiment.

    `operand_index` is 0 for A and 1 for B, whose steps may differ in an experiment.
    """
    if not isinstance(text, str) or len(text) > LONGEST_PATTERN:
        raise PowerbenchError(
            f"a pattern is a text of at most {LONGEST_PATTERN} characters, such as 'sparsity=0.5' or '11-sparsity'"
        )
    if parameter is None and (point := experiment_at(text)):
        text, value = point
        parameter = _checked_parameter(value)
    steps = text
    examples = ""
    if names := experiments_named(text):
        steps = experiment_texts(names[0], dtype)[operand_index]
        swept_values = [f"{value:g}" for value in EXPERIMENTS[names[0]].sweep(FORMATS[dtype])]
        examples = f", such as {listing(swept_values, 4)}"
    elif re.fullmatch(r"\d+(-[\w-]*)?", text):
        raise PowerbenchError(f"{_quoted(text)} is not an experiment on a GEMM. {suggestion(text, EXPERIMENTS)}")
    if is_swept(steps) and parameter is None:
        raise PowerbenchError(f"{_quoted(text)} needs a `parameter`: the value that {SWEPT} takes{examples}")
    recipe = parse_pattern(steps, parameter, dtype)
    if parameter is not None and not is_swept(steps):
        raise PowerbenchError(f"{_quoted(text)} takes no `parameter`: its pattern has no `={SWEPT}`")
    return recipe


def _checked_parameter(value: float | None) -> float | None:
    """Return a user's `parameter` as a float, or refuse it. NaN stands for none, as in the tables of a `Run`."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if not isinstance(value, int | float | np.integer | np.floating) or not -1e30 <= value <= 1e30:
        raise PowerbenchError(f"`parameter` is one number within ±1e30, not {_quoted(value)}")
    return float(value)


def _checked_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    """Return a user's shape as a tuple of ints, or refuse one that is malformed or too large."""
    lengths = shape if isinstance(shape, Sequence) else [shape]
    if not 0 < len(lengths) <= _MOST_AXES or not all(
        isinstance(side, int | np.integer) and side > 0 for side in lengths
    ):
        raise PowerbenchError(f"a shape is 1 to {_MOST_AXES} whole numbers above 0, not {_quoted(shape)}")
    sides = tuple(map(int, lengths))
    if math.prod(sides) > MOST_ELEMENTS:
        raise PowerbenchError(f"the shape {_quoted(sides)} has over {MOST_ELEMENTS:,} elements, which is the limit")
    return sides


def gemm_dtype(dtype: object) -> Dtype:
    """Return powerbench's name for a GEMM's type, given that name, or NumPy's or PyTorch's type. Refuse any other."""
    type_name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    for name, form in FORMATS.items():
        if type_name in (name, form.name):
            return name
    raise PowerbenchError(f"{_quoted(type_name)} is not a type of a GEMM. They are: {', '.join(FORMATS)}.")


def _quoted(value: object) -> str:
    """Return a value's repr, shortened and made safe to print in an error message."""
    return printable(shortened(repr(value)))
