"""Whether run B's energy stays within a limit above run A's, for a job in CI."""

from dataclasses import dataclass
from typing import Literal

from powerbench.core.formats import listing, ratio_change
from powerbench.report.comparison import Compared, Comparison
from powerbench.results.records import RunResult

_HARDWARE = ("device", "UUID", "power limit", "sensor")
"""Runs that differ in these differ by more than their intervals allow for."""
_STATUS = {"pass": 0, "fail": 1, "unresolved": 3}
UNRESOLVED = _STATUS["unresolved"]


@dataclass(frozen=True)
class Gate:
    """The field names are keys of --json."""

    limit: float
    verdict: Literal["pass", "fail", "unresolved"]
    above: tuple[str, ...]
    """The cells whose energy surely rose by more than the limit."""
    reason: str

    @property
    def status(self) -> int:
        return _STATUS[self.verdict]


def gate(a: RunResult, b: RunResult, found: Comparison, limit: float) -> Gate:
    said = f"{100 * limit:g}%"
    if differing := [each.what for each in found.differences if each.what in _HARDWARE]:
        reason = f"The runs differ in {listing(differing)}, which moves energy by itself. Measure both on one card."
        return Gate(limit, "unresolved", (), reason)
    # An idle state has power alone.
    cells = [cell for cell in found.cells if not cell.aside and (cell.time or cell.energy)]
    intervals = [(cell, cell.energy and cell.energy.change_ci) for cell in cells]
    if above := [cell for cell, interval in intervals if interval and interval[0] > limit]:
        reason = f"Energy rose by more than {said} in {_named(above)}."
        return Gate(limit, "fail", tuple(cell.name for cell in above), reason)

    doubts = [f"Run {side} is incomplete." for side, run in (("A", a), ("B", b)) if not run.complete]
    if not any(cell.energy for cell in cells):
        doubts.append("Nothing has an energy in both runs.")
    elif unsure := [cell for cell, interval in intervals if not interval or interval[1] > limit]:
        doubts.append(f"Energy may have risen by more than {said} in {_named(unsure)}. Measure more rounds or runs.")
    if found.only_in_a:
        doubts.append(f"Run B has no figure for {listing(found.only_in_a, 3, '; ')}.")
    if doubts:
        return Gate(limit, "unresolved", (), " ".join(doubts))
    return Gate(limit, "pass", (), f"No energy rose by more than {said}.")


def _named(cells: list[Compared]) -> str:
    return listing(map(_with_change, cells), 3, "; ")


def _with_change(cell: Compared) -> str:
    if (found := cell.energy) is None:
        return cell.name
    return f"{cell.name} ({ratio_change(found.change, found.change_ci)})"
