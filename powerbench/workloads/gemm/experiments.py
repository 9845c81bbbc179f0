"""The GEMM experiments of Gregersen, Patel and Choukse, "Input-Dependent Power Usage in GPUs" (arXiv 2409.18324)."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from powerbench.core.cell import BASELINE
from powerbench.results.analysis import Varied
from powerbench.workloads.gemm.cell import GemmCell
from powerbench.workloads.gemm.number_formats import FORMATS, Dtype, NumberFormat
from powerbench.workloads.gemm.patterns import RANDOM, Pattern, parse_pattern


@dataclass(frozen=True)
class Experiment:
    """One of the study's sweeps: a pattern, the values that its `x` takes in each type, and words for reports."""

    pattern: str
    sweep: Callable[[NumberFormat], Sequence[float]]
    varied: Varied | None = None
    phrase: str = "random inputs"
    """A format string that describes its inputs at one value, for a sentence."""
    b_prefix: str = ""
    """What B's pattern has before the steps that it shares with A's."""


def _is_8_bit(form: NumberFormat) -> bool:
    """Whether a type is int8 or fp8, whose small range needs shorter sweeps."""
    return form.width == 8


def _swept_sigmas(form: NumberFormat) -> list[float]:
    """Return the standard deviations to sweep in this type, which are powers of two."""
    return [2.0**power for power in (range(7) if _is_8_bit(form) else range(-5, 11))]


def _swept_means(form: NumberFormat) -> list[float]:
    """Return the means to sweep in this type, which are powers of two."""
    return [2.0**power for power in range(7 if _is_8_bit(form) else 15)]


def _swept_pool_sizes(_: NumberFormat) -> list[float]:
    """Return the numbers of distinct values to sweep, which are the powers of two up to 512 in every type."""
    return [2.0**power for power in range(10)]


def _swept_shares(_: NumberFormat) -> list[float]:
    """Return the shares to sweep, which are the tenths from 0 to 1 in every type."""
    return [tenth / 10 for tenth in range(11)]


def _bit_experiment(pattern: str, title: str, parameter: str, phrase_prefix: str = "") -> Experiment:
    """Make an experiment that sweeps a number of bits, from 0 to the type's width."""
    return Experiment(
        pattern,
        sweep=lambda form: range(form.width + 1),
        varied=Varied(title, parameter),
        phrase=f"{phrase_prefix}{{:g}} {parameter}",
    )


def _sorting_experiment(pattern: str, title: str, b_prefix: str = "") -> Experiment:
    """Make an experiment that sweeps the share of elements that are sorted."""
    return Experiment(
        pattern,
        sweep=_swept_shares,
        varied=Varied(title, "share of elements sorted"),
        phrase=f"{{:.0%}} {title[0].lower()}{title[1:]}",
        b_prefix=b_prefix,
    )


_SWEPT_MEAN = "mean=x, sigma={small}"
"""`experiment_texts` fills in the small standard deviation that suits the type."""
_ZERO_SHARE = "share of elements set to zero"
EXPERIMENTS = {
    BASELINE: Experiment(RANDOM, sweep=lambda _: ()),
    "1-gaussian-stddev": Experiment(
        "sigma=x",
        sweep=_swept_sigmas,
        varied=Varied("Spread of values", "standard deviation", doubles=True),
        phrase="a standard deviation of {:g}",
    ),
    "2-gaussian-mean": Experiment(
        _SWEPT_MEAN, sweep=_swept_means, varied=Varied("Mean of values", "mean", doubles=True), phrase="a mean of {:g}"
    ),
    "3-gaussian-unique": Experiment(
        "unique=x",
        sweep=_swept_pool_sizes,
        varied=Varied("Few distinct values", "distinct values", doubles=True),
        phrase="values from a pool of {:g}",
    ),
    "4-bits": _bit_experiment(
        "unique=1, flip-bits=x", "One value, bits flipped", "bits flipped", phrase_prefix="one value with "
    ),
    "5-bits-least": _bit_experiment(
        "unique=1, random-low-bits=x", "One value, low bits random", "random low bits", phrase_prefix="one value with "
    ),
    "6-bits-most": _bit_experiment(
        "unique=1, random-high-bits=x",
        "One value, high bits random",
        "random high bits",
        phrase_prefix="one value with ",
    ),
    "7-sort-mean": Experiment(
        f"{_SWEPT_MEAN}, sort-rows=1",
        sweep=_swept_means,
        varied=Varied("Mean of sorted values", "mean", doubles=True),
        phrase="sorted, with a mean of {:g}",
    ),
    "8-sort-rows": _sorting_experiment("sort-rows=x", "Sorted into rows"),
    "9-sort-columns": _sorting_experiment("sort-columns=x", "Sorted into columns"),
    "10-sort-intra": _sorting_experiment("sort-within-rows=x", "Sorted within rows"),
    "11-sparsity": Experiment(
        "sparsity=x", sweep=_swept_shares, varied=Varied("Sparsity", _ZERO_SHARE), phrase="{:.0%} zeros"
    ),
    "12-sparsity-sort": Experiment(
        "sort-rows=1, sparsity=x",
        sweep=_swept_shares,
        varied=Varied("Sparsity after sorting", _ZERO_SHARE),
        phrase="sorted, then {:.0%} zeros",
    ),
    "13-sort-no-transpose": _sorting_experiment("sort-rows=x", "Sorted, B not aligned", b_prefix="transposed, "),
    "14-bits-least-zeros": _bit_experiment("clear-low-bits=x", "Low bits cleared", "low bits cleared"),
    "15-bits-most-zeros": _bit_experiment("clear-high-bits=x", "High bits cleared", "high bits cleared"),
}


def experiments_named(text: str) -> list[str]:
    """Return a list with the full name of the experiment that has this name or number, or an empty list."""
    return [name for name in EXPERIMENTS if text in (name, name.partition("-")[0])]


def experiment_at(text: str) -> tuple[str, float] | None:
    """Parse a text such as `11-sparsity=0.5` into an experiment's name and its parameter. Any other text gives None."""
    match = re.fullmatch(r"([\w-]+)=(-?\d+\.?\d*(?:e[-+]?\d\d?)?)", text)
    if match is None:
        return None
    names = experiments_named(match[1])
    return (names[0], float(match[2])) if names else None


def experiment_texts(name: str, dtype: Dtype) -> tuple[str, str]:
    """Return the texts of an experiment's patterns for A and for B, in this type."""
    text = EXPERIMENTS[name].pattern.format(small=8 if _is_8_bit(FORMATS[dtype]) else 1)
    return text, EXPERIMENTS[name].b_prefix + text


def pattern_texts(cell: GemmCell) -> tuple[str, str]:
    """Return the texts of a cell's patterns for A and for B: the user's, or else its experiment's, or else random."""
    a, b = experiment_texts(cell.experiment if cell.experiment in EXPERIMENTS else BASELINE, cell.dtype)
    return (a if cell.a is None else cell.a), (b if cell.b is None else cell.b)


def patterns_of(cell: GemmCell) -> tuple[Pattern, Pattern]:
    """Return a cell's parsed patterns for A and for B, with its parameter in place of `x`."""
    a, b = (parse_pattern(text, cell.parameter, cell.dtype) for text in pattern_texts(cell))
    return a, b
