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
    """A pattern, and the values that its `x` takes in each type."""

    pattern: str
    sweep: Callable[[NumberFormat], Sequence[float]]
    varied: Varied | None = None
    phrase: str = "random inputs"
    """Its inputs at one value, for a sentence."""
    b_first: str = ""
    """What B's pattern has before the steps that it shares with A's."""


def _narrow(form: NumberFormat) -> bool:
    return form.width == 8


def _spreads(form: NumberFormat) -> list[float]:
    return [2.0**power for power in (range(7) if _narrow(form) else range(-5, 11))]


def _means(form: NumberFormat) -> list[float]:
    return [2.0**power for power in range(7 if _narrow(form) else 15)]


def _pools(_: NumberFormat) -> list[float]:
    return [2.0**power for power in range(10)]


def _tenths(_: NumberFormat) -> list[float]:
    return [tenth / 10 for tenth in range(11)]


def _in_bits(pattern: str, title: str, parameter: str, start: str = "") -> Experiment:
    return Experiment(
        pattern, lambda form: range(form.width + 1), Varied(title, parameter), f"{start}{{:g}} {parameter}"
    )


def _sorted(pattern: str, title: str, b_first: str = "") -> Experiment:
    return Experiment(pattern, _tenths, Varied(title, "share of elements sorted"), f"{{:.0%}} s{title[1:]}", b_first)


_MEAN, _ZEROS = "mean=x, sigma={small}", "share of elements set to zero"
EXPERIMENTS = {
    BASELINE: Experiment(RANDOM, lambda _: ()),
    "1-gaussian-stddev": Experiment(
        "sigma=x", _spreads, Varied("Spread of values", "standard deviation", True), "a standard deviation of {:g}"
    ),
    "2-gaussian-mean": Experiment(_MEAN, _means, Varied("Mean of values", "mean", True), "a mean of {:g}"),
    "3-gaussian-unique": Experiment(
        "unique=x", _pools, Varied("Few distinct values", "distinct values", True), "values from a pool of {:g}"
    ),
    "4-bits": _in_bits("unique=1, flip-bits=x", "One value, bits flipped", "bits flipped", "one value with "),
    "5-bits-least": _in_bits(
        "unique=1, random-low-bits=x", "One value, low bits random", "random low bits", "one value with "
    ),
    "6-bits-most": _in_bits(
        "unique=1, random-high-bits=x", "One value, high bits random", "random high bits", "one value with "
    ),
    "7-sort-mean": Experiment(
        f"{_MEAN}, sort-rows=1", _means, Varied("Mean of sorted values", "mean", True), "sorted, with a mean of {:g}"
    ),
    "8-sort-rows": _sorted("sort-rows=x", "Sorted into rows"),
    "9-sort-columns": _sorted("sort-columns=x", "Sorted into columns"),
    "10-sort-intra": _sorted("sort-within-rows=x", "Sorted within rows"),
    "11-sparsity": Experiment("sparsity=x", _tenths, Varied("Sparsity", _ZEROS), "{:.0%} zeros"),
    "12-sparsity-sort": Experiment(
        "sort-rows=1, sparsity=x", _tenths, Varied("Sparsity after sorting", _ZEROS), "sorted, then {:.0%} zeros"
    ),
    "13-sort-no-transpose": _sorted("sort-rows=x", "Sorted, B not aligned", b_first="transposed, "),
    "14-bits-least-zeros": _in_bits("clear-low-bits=x", "Low bits cleared", "low bits cleared"),
    "15-bits-most-zeros": _in_bits("clear-high-bits=x", "High bits cleared", "high bits cleared"),
}


def experiments_named(text: str) -> list[str]:
    """The experiment with this name or number, if there is one."""
    return [name for name in EXPERIMENTS if text in (name, name.partition("-")[0])]


def experiment_at(text: str) -> tuple[str, float] | None:
    """The experiment and the parameter of a text such as `11-sparsity=0.5`."""
    found = re.fullmatch(r"([\w-]+)=(-?\d+\.?\d*(?:e[-+]?\d\d?)?)", text)
    return (names[0], float(found[2])) if found and (names := experiments_named(found[1])) else None


def experiment_texts(name: str, dtype: Dtype) -> tuple[str, str]:
    """An experiment's patterns for A and for B."""
    text = EXPERIMENTS[name].pattern.format(small=8 if _narrow(FORMATS[dtype]) else 1)
    return text, EXPERIMENTS[name].b_first + text


def pattern_texts(cell: GemmCell) -> tuple[str, str]:
    """A's pattern and B's. What a cell of the user's own naming leaves out is random."""
    a, b = experiment_texts(cell.experiment if cell.experiment in EXPERIMENTS else BASELINE, cell.dtype)
    return a if cell.a is None else cell.a, b if cell.b is None else cell.b


def patterns_of(cell: GemmCell) -> tuple[Pattern, Pattern]:
    a, b = (parse_pattern(text, cell.parameter, cell.dtype) for text in pattern_texts(cell))
    return a, b
