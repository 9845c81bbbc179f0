"""Divides a recording's energy into phases that do not overlap, from the totals of its nested windows."""

from collections.abc import Sequence
from dataclasses import dataclass

from powerbench.results.records import RunResult, WindowPath, WindowTotal
from powerbench.stats.intervals import Interval

_LEAST_REST = 0.005
"""A rest is a difference of two estimates. Below this share of the larger, it is mostly their errors."""


@dataclass(frozen=True)
class PhaseShare:
    """The energy of one name's windows, or of the whole recording, less that of the windows inside."""

    total: WindowTotal | None
    """The windows, or None for the whole recording."""
    inner: Sequence[WindowTotal]
    """The names directly inside, whose energy is left out."""
    energy_j: float
    energy_ci_j: Interval | None
    """A rest has none."""


def phase_shares(result: RunResult) -> list[PhaseShare]:
    """Return the innermost names, the rest of each name around them and the rest of the run, costliest first.

    Overlapping windows count with their shares, so the phases add up to the run's energy if all of it is known.
    """
    closed = {total.path: total for total in result.window_totals if len(total.rows)}
    inner: dict[WindowPath, list[WindowTotal]] = {path: [] for path in ((), *closed)}
    for path, total in closed.items():
        holder = next(path[:depth] for depth in reversed(range(len(path))) if path[:depth] in inner)
        inner[holder].append(total)
    phases = [_phase(total, total.share_j, inner[path]) for path, total in closed.items()]
    if closed:
        phases.append(_phase(None, result.total.energy_j, inner[()]))
    return sorted(filter(None, phases), key=lambda phase: -phase.energy_j)


def _phase(total: WindowTotal | None, whole_j: float | None, inner: Sequence[WindowTotal]) -> PhaseShare | None:
    """Return what is left of `whole_j` without the inner windows, or None if that is unknown or next to nothing."""
    if not whole_j or any(part.share_j is None for part in inner):
        return None
    if inner or total is None:
        rest_j = whole_j - sum(part.share_j or 0.0 for part in inner)
        return PhaseShare(total, inner, rest_j, energy_ci_j=None) if rest_j > _LEAST_REST * whole_j else None
    interval_j = total.energy.energy_ci_j
    kept = whole_j / (total.energy.energy_j or whole_j)
    return PhaseShare(total, inner, whole_j, interval_j and (kept * interval_j[0], kept * interval_j[1]))
