"""The values of a `pattern` axis, in which an experiment's name stands for its sweep."""

from collections.abc import Sequence

from powerbench.core.cell import BASELINE
from powerbench.workloads.gemm.arrays import gemm_dtype
from powerbench.workloads.gemm.experiments import EXPERIMENTS, experiment_at, experiments_named
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.patterns import RANDOM

_EVERY = "paper"


def swept(patterns: Sequence[object], dtype: object) -> list[object]:
    """Each value as `powerbench.pattern` takes it. Sweeps are those of `dtype`, or of fp16, and follow a baseline."""
    found: list[object] = []
    for each in patterns:
        if not isinstance(each, str) or not (names := list(EXPERIMENTS) if each == _EVERY else experiments_named(each)):
            found.append(each)
            continue
        form = FORMATS[gemm_dtype("fp16" if dtype is None else dtype)]
        found = [RANDOM, *found, *(f"{name}={x:g}" for name in names for x in EXPERIMENTS[name].sweep(form))]
    return [each for at, each in enumerate(found) if not isinstance(each, str) or each not in found[:at]]


def experiment_of(pattern: str) -> tuple[str | None, float | None]:
    """The experiment and the parameter that a value of the axis stands for, if any."""
    return (BASELINE, None) if pattern == RANDOM else experiment_at(pattern) or (None, None)
