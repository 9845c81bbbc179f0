"""The values of a `pattern` axis, in which an experiment's name stands for its sweep."""

from collections.abc import Sequence

from powerbench.core.cell import BASELINE
from powerbench.workloads.gemm.arrays import gemm_dtype
from powerbench.workloads.gemm.experiments import EXPERIMENTS, experiment_at, experiments_named
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.patterns import RANDOM

_ALL_EXPERIMENTS = "paper"


def expand_sweeps(patterns: Sequence[object], dtype: object) -> list[object]:
    """Return a `pattern` axis's values, with each experiment's name replaced by the patterns of its whole sweep.

    Sweeps are those of `dtype`, or of fp16. If there is any, random inputs come first, as the baseline.
    """
    expanded: list[object] = []
    for pattern in patterns:
        names = _experiments_meant(pattern)
        if not names:
            expanded.append(pattern)
            continue
        number_format = FORMATS[gemm_dtype("fp16" if dtype is None else dtype)]
        expanded.insert(0, RANDOM)
        for name in names:
            expanded += [f"{name}={parameter:g}" for parameter in EXPERIMENTS[name].sweep(number_format)]
    return _without_repeated_texts(expanded)


def experiment_of(pattern: str) -> tuple[str | None, float | None]:
    """Return the experiment and the parameter that a value of the `pattern` axis stands for. Either may be None."""
    if pattern == RANDOM:
        return BASELINE, None
    return experiment_at(pattern) or (None, None)


def _experiments_meant(pattern: object) -> Sequence[str]:
    """Return the names of the experiments that a value of the `pattern` axis stands for. A plain pattern has none."""
    if not isinstance(pattern, str):
        return []
    return list(EXPERIMENTS) if pattern == _ALL_EXPERIMENTS else experiments_named(pattern)


def _without_repeated_texts(values: list[object]) -> list[object]:
    """Return the values in order, keeping only the first of equal texts. Values that are not texts are all kept."""
    return [value for index, value in enumerate(values) if not isinstance(value, str) or value not in values[:index]]
