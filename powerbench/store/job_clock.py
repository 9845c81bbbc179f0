"""Puts the times of a job's nodes and attempts, which each have a clock of their own, on the one clock of its run."""

from collections.abc import Sequence
from typing import NamedTuple

from powerbench.core.clock import NS
from powerbench.store.stored_run import ATTEMPT_GAP_NS, StoredRun

_SAME_CLOCK_NS = NS // 100
"""Two parts of one node share a clock if they agree this well on its offset to wall time. A reboot changes that."""


class AttemptGroup(NamedTuple):
    """Parts that were recorded together: one attempt, or several if one was still running when the next began."""

    parts: Sequence[StoredRun]
    shifts_ns: dict[str, int]
    """What to add to each node's times to put them on the run's clock."""

    @property
    def span_ns(self) -> tuple[int, int]:
        """The first start and the last end of its parts, on the run's clock."""
        start_ns = min(part.span_ns[0] + self.shifts_ns[part.node] for part in self.parts)
        end_ns = max(part.span_ns[1] + self.shifts_ns[part.node] for part in self.parts)
        return start_ns, end_ns


def groups_of(attempts: Sequence[Sequence[StoredRun]]) -> list[AttemptGroup]:
    """Place the parts of each attempt on the clock of the very first part, going by the wall clocks."""
    first = attempts[0][0]
    groups: list[AttemptGroup] = []
    for parts in _merge_overlapping(attempts):
        parts = sorted(parts, key=lambda part: (part.node, part.span_ns[0]))
        offsets_ns = {part.node: _wall_offset_ns(part) for part in parts}
        if not groups:
            offsets_ns[first.node] = _wall_offset_ns(first)
        shifts_ns = {node: offset_ns - _wall_offset_ns(first) for node, offset_ns in offsets_ns.items()}
        start_ns, _ = AttemptGroup(parts, shifts_ns).span_ns
        delay_ns = max(groups[-1].span_ns[1] + ATTEMPT_GAP_NS - start_ns, 0) if groups else 0
        groups.append(AttemptGroup(parts, {node: shift_ns + delay_ns for node, shift_ns in shifts_ns.items()}))
    return groups


def _merge_overlapping(attempts: Sequence[Sequence[StoredRun]]) -> list[list[StoredRun]]:
    """Return the parts of each group. Attempts that ran on a node at once are one, so that no GPU counts twice."""
    merged: list[list[StoredRun]] = []
    for attempt in attempts:
        overlapped = (index for index, earlier in enumerate(merged) if _overlap(earlier, attempt))
        first = next(overlapped, len(merged))
        merged[first:] = [[part for parts in (*merged[first:], attempt) for part in parts]]
    return merged


def _overlap(earlier: Sequence[StoredRun], later: Sequence[StoredRun]) -> bool:
    """Whether some node began a part of `later` before it had ended all its parts of `earlier`."""
    last_to_end = {part.node: part for part in sorted(earlier, key=lambda part: part.span_ns[1])}
    pairs = ((last_to_end[part.node], part) for part in later if part.node in last_to_end)
    return any(
        abs(_wall_offset_ns(old) - _wall_offset_ns(new)) < _SAME_CLOCK_NS and new.span_ns[0] < old.span_ns[1]
        for old, new in pairs
    )


def _wall_offset_ns(part: StoredRun) -> int:
    """Return what to add to a part's times to get wall time."""
    return part.manifest.stretches[0].wall_offset_ns
