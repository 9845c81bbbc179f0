"""Adds up the units of work that a recording's windows counted, and gives their cost over the whole of it."""

from collections.abc import Iterable, Mapping

from powerbench.core.counts import UnitCost
from powerbench.core.flags import Flag
from powerbench.core.window_table import SERVING
from powerbench.results.records import RunResult, WindowPath


def counts_by_unit(result: RunResult) -> dict[str, dict[WindowPath, float]]:
    """Return, for each unit, how much of it the windows of each name counted."""
    counts: dict[str, dict[WindowPath, float]] = {}
    for total in result.window_totals:
        for unit, cost in total.costs.items():
            counts.setdefault(unit, {})[total.path] = cost.count
    return counts


def without_repeats(counts: Mapping[WindowPath, float]) -> float:
    """Add up one unit's counts over nested windows, so that no work is counted twice.

    An epoch and its steps may both count the same work, so the larger stands for both. A server's counters
    stand for all, since its client may count the same work in windows of its own.
    """
    if (SERVING,) in counts:
        return counts[SERVING,]
    nested_counts: dict[WindowPath, float] = {}
    for path in sorted(_with_enclosing(counts), key=len, reverse=True):
        amount = max(counts.get(path, 0.0), nested_counts.get(path, 0.0))
        nested_counts[path[:-1]] = nested_counts.get(path[:-1], 0.0) + amount
    return nested_counts.get((), 0.0)


def whole_run_costs(result: RunResult) -> dict[str, UnitCost]:
    """Return each unit's cost over the whole recording, on all its devices, with the time outside any window."""
    return {unit: _whole_run_cost(result, unit, by_path) for unit, by_path in counts_by_unit(result).items()}


def _whole_run_cost(result: RunResult, unit: str, counts: Mapping[WindowPath, float]) -> UnitCost:
    """Return one unit's cost over the whole recording. A server's has none unless its counters cover all of that."""
    whole = result.total
    count = without_repeats(counts)
    cost = UnitCost.of(unit, count, whole.energy_j, whole.energy_ci_j, whole.duration_s)
    if not result.measured or (SERVING,) not in counts:
        return cost
    if Flag.WORK_UNSEEN in whole.flags:
        return UnitCost.of(unit, count, None, None, None)
    return cost.with_count_error(result.measured.windows.server_count_error)


def _with_enclosing(paths: Iterable[WindowPath]) -> set[WindowPath]:
    """Return these paths of windows, together with the path of every window around them."""
    return {path[:depth] for path in paths for depth in range(1, len(path) + 1)}
