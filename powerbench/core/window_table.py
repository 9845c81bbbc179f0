"""The table of a program's windows: a row for each, with a name, a parent, a start and an end.

Live windows, stored ones and the marks on a log all take this form, so that one set of functions serves them.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from powerbench.core.flags import Flag, in_order
from powerbench.core.nesting_by_time import CommandRows, parents_by_time
from powerbench.core.trace import Bools, Floats, Ints

STILL_OPEN = np.iinfo(np.int64).max
"""The end of a window that has not closed."""
MOST_NAMES = 1000
OTHER_NAMES = "(other names)"
"""Stands for the names past the limit: those whose windows take the least time."""
SERVING = "(serving)"
"""The name of the windows that count a server's work from its counters."""
_NUMBERS = re.compile(r"\d+")


class ShareClaim(IntEnum):
    """How surely a process uses a GPU. Its windows take no share from those of a process with a stronger claim."""

    ONLY_WATCHES = -1
    """These windows count all the work of their devices, as a server's counters do, so they share with no other."""
    DATA_LOADER = 0
    UNKNOWN = 1
    USES_GPU = 2


class RowKind(NamedTuple):
    """What some rows have in common, as their markers knew it."""

    name: str
    devices: tuple[int, ...]
    """Indices among the run's devices. Empty if the run lacks one of theirs."""
    parent_is_guess: bool = False
    """Whether their parent is only the window that was open in another thread."""
    claim: ShareClaim = ShareClaim.UNKNOWN
    flags: tuple[Flag, ...] = ()


class Label(NamedTuple):
    """What some windows have in common, once their nesting is known."""

    path: tuple[str, ...]
    """The names of the windows around them, and then their own."""
    devices: tuple[int, ...]
    claim: ShareClaim
    flags: tuple[Flag, ...]


def no_rows() -> Ints:
    """Return an empty column."""
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class MeasuredWindows:
    """A program's windows, as columns."""

    labels: Sequence[Label] = ()
    label: Ints = field(default_factory=no_rows)
    parent: Ints = field(default_factory=no_rows)
    """The row of the window that each lies in, or -1. A parent's row may come before or after its own."""
    start_ns: Ints = field(default_factory=no_rows)
    end_ns: Ints = field(default_factory=no_rows)
    counts: Mapping[str, tuple[Ints, Floats]] = field(default_factory=dict)
    """For each unit: the rows that counted it, in order, and their amounts."""
    damage: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What is left out though it is valid."""
    run_flags: tuple[Flag, ...] = ()
    """The caveats on setting these counts against the energy of the whole run."""
    server_count_error: float = 0.0
    """The share of a server's counted work that may lie on the wrong side of the ends of its windows."""

    @property
    def claim(self) -> Ints:
        """The `ShareClaim` of each window, which says how surely its process uses a GPU."""
        return np.array([label.claim for label in self.labels], np.int64)[self.label]

    def are_on(self, device: int) -> Bools:
        """Return whether each window is on a device."""
        return np.array([device in label.devices for label in self.labels], bool)[self.label]

    def only(self, kept: Bools) -> "MeasuredWindows":
        """Return some of the rows. Each keeps its path, and lies in the nearest window around it that is kept."""
        new_row = np.append(np.cumsum(kept) - 1, -1)
        counts = {}
        for unit, (rows, amounts) in self.counts.items():
            if kept[rows].any():
                counts[unit] = new_row[rows[kept[rows]]], amounts[kept[rows]]
        return replace(
            self,
            label=self.label[kept],
            parent=new_row[nearest_ancestors(self.parent, kept)[kept]],
            start_ns=self.start_ns[kept],
            end_ns=self.end_ns[kept],
            counts=counts,
        )


def nested(
    kinds: Sequence[RowKind],
    kind: Ints,
    parent: Ints,
    start_ns: Ints,
    end_ns: Ints,
    commands: Sequence[CommandRows] = (),
) -> MeasuredWindows:
    """Give rows their paths. `kind` indexes `kinds`, and `parent` has the row of each one's parent, or -1.

    `commands` are those that have both lines of marks and windows of `measure`, which are nested by their times.
    """
    is_guess = np.array([row_kind.parent_is_guess for row_kind in kinds], bool)[kind]
    parent = _without_refuted_guesses(parent, is_guess, end_ns)
    if commands:
        spans_ns = spans_around_children(parent, start_ns, end_ns)
        by_time = parents_by_time(parent, spans_ns, spans_ns[:, 1] != STILL_OPEN, commands)
        parent, is_guess = by_time, is_guess | (by_time != parent)
    is_guessed = is_guess & (parent >= 0)
    is_guessed[parent[is_guessed]] = True
    kinds = _with_few_names(kinds, kind, start_ns, end_ns)

    labels: dict[Label, int] = {}
    paths: list[tuple[str, ...]] = []
    label = np.full(len(kind) + 1, -1)
    for rows in rows_by_depth(parent):
        keys = ((label[parent[rows]] + 1) * len(kinds) + kind[rows]) * 2 + is_guessed[rows]
        _, examples, index = np.unique(keys, return_index=True, return_inverse=True)
        numbers = []
        for row in rows[examples]:
            row_kind = kinds[kind[row]]
            path = (*(paths[label[parent[row]]] if parent[row] >= 0 else ()), row_kind.name)
            flags = in_order((*row_kind.flags, *[Flag.NESTING_GUESSED] * bool(is_guessed[row])))
            numbers.append(labels.setdefault(Label(path, row_kind.devices, row_kind.claim, flags), len(labels)))
            if numbers[-1] == len(paths):
                paths.append(path)
        label[rows] = np.array(numbers)[index]
    return MeasuredWindows(list(labels), label[:-1], parent, start_ns, end_ns)


def concatenated(tables: Sequence[MeasuredWindows]) -> MeasuredWindows:
    """Return the rows of several tables as one, each table's after those of the one before."""
    labels: dict[Label, int] = {}
    label, parent = [], []
    pieces: dict[str, list[tuple[Ints, Floats]]] = {}
    first_row = 0
    for table in tables:
        label.append(np.array([labels.setdefault(own, len(labels)) for own in table.labels], np.int64)[table.label])
        parent.append(np.where(table.parent >= 0, first_row + table.parent, -1))
        for unit, (rows, amounts) in table.counts.items():
            pieces.setdefault(unit, []).append((first_row + rows, amounts))
        first_row += len(table.label)
    return MeasuredWindows(
        labels=list(labels),
        label=np.concatenate(label),
        parent=np.concatenate(parent),
        start_ns=np.concatenate([table.start_ns for table in tables]),
        end_ns=np.concatenate([table.end_ns for table in tables]),
        counts={
            unit: (np.concatenate([rows for rows, _ in parts]), np.concatenate([amounts for _, amounts in parts]))
            for unit, parts in pieces.items()
        },
        damage=tuple(dict.fromkeys(note for table in tables for note in table.damage)),
        notes=tuple(dict.fromkeys(note for table in tables for note in table.notes)),
        run_flags=in_order(flag for table in tables for flag in table.run_flags),
        server_count_error=max(table.server_count_error for table in tables),
    )


def are_peers(first: str | None, second: str | None) -> bool:
    """Return whether two names differ at most in their numbers, as those of requests that are served at once do."""
    return _NUMBERS.sub("", first or "") == _NUMBERS.sub("", second or "")


def rows_by_depth(parent: Ints) -> list[Ints]:
    """Return the rows that lie in no other, then those that lie directly in these, and so on."""
    levels = []
    is_placed = np.append(np.zeros(len(parent), bool), True)
    left = np.arange(len(parent))
    while (is_next := is_placed[parent[left]]).any():
        levels.append(left[is_next])
        is_placed[left[is_next]] = True
        left = left[~is_next]
    return levels


def spans_around_children(parent: Ints, start_ns: Ints, end_ns: Ints) -> Ints:
    """Return each window's start and end, moved out to those of any window in it that was marked on another clock."""
    start_ns, end_ns = start_ns.copy(), end_ns.copy()
    for rows in rows_by_depth(parent)[:0:-1]:
        np.minimum.at(start_ns, parent[rows], start_ns[rows])
        np.maximum.at(end_ns, parent[rows], end_ns[rows])
    return np.column_stack((start_ns, end_ns))


def nearest_ancestors(parent: Ints, included: Bools) -> Ints:
    """Return, for each row, the nearest of the `included` rows around it, or -1."""
    nearest = parent.copy()
    stops = np.append(included, True)
    rows = np.flatnonzero(~stops[nearest])
    while len(rows):
        nearest[rows] = parent[nearest[rows]]
        rows = rows[~stops[nearest[rows]]]
    return nearest


def rows_of_numbers(numbers: Ints, wanted: Ints) -> Ints:
    """Return the place of each wanted number among some rising numbers, or -1 where it is not there."""
    place = np.searchsorted(numbers, wanted)
    return np.where(np.append(numbers, -1)[place] == wanted, place, -1)


def _without_refuted_guesses(parent: Ints, is_guess: Bools, end_ns: Ints) -> Ints:
    """Move other threads' windows out of any window that one of them outlasted, since that was a worker like them."""
    parent = parent.copy()
    while True:
        rows = np.flatnonzero(is_guess & (parent >= 0))
        outlasted = parent[rows[end_ns[rows] > end_ns[parent[rows]]]]
        if not len(outlasted):
            return parent
        rows = rows[np.isin(parent[rows], outlasted)]
        parent[rows] = parent[parent[rows]]


def _with_few_names(kinds: Sequence[RowKind], kind: Ints, start_ns: Ints, end_ns: Ints) -> Sequence[RowKind]:
    """Return the kinds, with one name for all but the names whose windows take the most time."""
    time_ns = np.bincount(kind, end_ns.astype(float) - start_ns, len(kinds))
    by_name: dict[str, float] = {}
    for row_kind, of_kind_ns in zip(kinds, time_ns.tolist(), strict=True):
        by_name[row_kind.name] = by_name.get(row_kind.name, 0.0) + of_kind_ns
    kept = set(sorted(by_name, key=by_name.__getitem__, reverse=True)[:MOST_NAMES])
    return [row_kind if row_kind.name in kept else row_kind._replace(name=OTHER_NAMES) for row_kind in kinds]
