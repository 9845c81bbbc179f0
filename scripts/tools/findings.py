"""Lists the published study's findings, and tells whether a run bears each out. compare_with_study.py imports it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from powerbench.results.records import CellResult, ExperimentResult, RunResult
from powerbench.stats.intervals import Interval
from powerbench.stats.trends import Trend

HELD, NOT_HELD, UNRESOLVED = "held", "not held", "unresolved"
Verdict = tuple[str, str]
"""One of those, and the evidence."""


@dataclass(frozen=True)
class Finding:
    claim: str
    experiments: tuple[str, ...]
    judge: Callable[[RunResult, Sequence[str]], Verdict | None]
    """None if the run lacks the cells."""


def _cells(run: RunResult, names: Sequence[str]) -> list[CellResult]:
    return [cell for cell in run.cells.values() if cell.experiment in names and cell.effect is not None]


def _sweep(run: RunResult, name: str) -> ExperimentResult | None:
    return next((each for each in run.experiments if each.experiment == name), None)


def _shape(claimed: Trend, run: RunResult, names: Sequence[str]) -> Verdict | None:
    if (sweep := _sweep(run, names[0])) is None:
        return None
    verdict = HELD if sweep.trend == claimed else UNRESOLVED if sweep.trend == "none found" else NOT_HELD
    effects = [cell.effect for cell in _cells(run, names)]
    return verdict, sweep.trend + (f", {min(effects):+z.0%} to {max(effects):+z.0%}" if effects else "")


def _within(share: float, run: RunResult, names: Sequence[str]) -> Verdict | None:
    if not (cells := _cells(run, names)):
        return None
    intervals = [cell.effect_ci or (-1.0, 1.0) for cell in cells]
    inside = all(-share < low and high < share for low, high in intervals)
    outside = any(high < -share or share < low for low, high in intervals)
    largest = max((cell.effect for cell in cells), key=abs)
    return HELD if inside else NOT_HELD if outside else UNRESOLVED, f"at most {largest:+z.1%}"


def above(first: Interval | None, others: Sequence[Interval | None]) -> str:
    """Whether one interval lies above all of the others."""
    if first is None or None in others:
        return UNRESOLVED
    if all(first[0] > high for _, high in others):
        return HELD
    return NOT_HELD if any(first[1] < low for low, _ in others) else UNRESOLVED


def _saves_less(run: RunResult, names: Sequence[str]) -> Verdict | None:
    ends = [cell for name in names for cell in _cells(run, [name]) if cell.parameter == 1]
    if len(ends) < 2:
        return None
    return above(ends[0].effect_ci, [ends[1].effect_ci]), f"{ends[0].effect:+z.0%} against {ends[1].effect:+z.0%}"


_FALLS, _RISES, _PEAKS = (partial(_shape, shape) for shape in ("falls", "rises", "peaks"))
FINDINGS = (
    Finding("spread barely matters (within 10%)", ("1-gaussian-stddev",), partial(_within, 0.1)),
    Finding("power falls with a larger mean", ("2-gaussian-mean",), _FALLS),
    Finding("power rises with more distinct values", ("3-gaussian-unique",), _RISES),
    Finding("power peaks between no bits flipped and all", ("4-bits",), _PEAKS),
    Finding("power rises with more random low bits", ("5-bits-least",), _RISES),
    Finding("power rises with more random high bits", ("6-bits-most",), _RISES),
    Finding("power falls with a larger mean, once sorted", ("7-sort-mean",), _FALLS),
    Finding("power falls with sorting into rows", ("8-sort-rows",), _FALLS),
    Finding("power falls with sorting into columns", ("9-sort-columns",), _FALLS),
    Finding("power falls with sorting within rows", ("10-sort-intra",), _FALLS),
    Finding("sorting within rows saves less than into rows", ("10-sort-intra", "8-sort-rows"), _saves_less),
    Finding("power falls with sparsity", ("11-sparsity",), _FALLS),
    Finding("sparsity after sorting first raises power", ("12-sparsity-sort",), _PEAKS),
    Finding("power falls with sorting, B not transposed", ("13-sort-no-transpose",), _FALLS),
    Finding("power falls as low bits are cleared", ("14-bits-least-zeros",), _FALLS),
    Finding("power falls as high bits are cleared", ("15-bits-most-zeros",), _FALLS),
    Finding("held memory makes no difference (within 1%)", ("16-ones", "17-zeros"), partial(_within, 0.01)),
)
