"""Pairs the marks that begin and end windows, nests them, and hands their rows to a table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from powerbench.core.clock import Span
from powerbench.core.flags import Flag
from powerbench.core.formats import listing, printable, shortened
from powerbench.core.window_table import STILL_OPEN, ShareClaim, are_peers
from powerbench.marks.lines import BadMarkError, Mark, MarkTime, parse_mark
from powerbench.store.window_log import WindowKind, WindowRow

CLOCKS_AGREE_NS = 1_000_000
"""The offset from the recording's clock to Unix time is known to within this."""
_MOST_OPEN = 1000
_MOST_NAMED_LINES = 5
_MOST_TIMING_ERROR = 0.05
"""A window is flagged if its two marks together may be off by more than this share of its length."""


class RowTable(Protocol):
    """Takes rows, counts and notes, as a run's `WindowLog` does."""

    def add_row(self, row: WindowRow, claim: ShareClaim) -> None:
        """Keep a row, or a later version of one."""

    def add_counts(self, number: int, amounts: Mapping[str, float]) -> None:
        """Add to the work that the window with this number has counted."""

    def add_note(self, note: str) -> None:
        """Keep a sentence that says what is left out."""


@dataclass(slots=True, eq=False)
class _Window:
    """A window that a mark has begun."""

    name: str
    number: int
    parent: "_Window | None"
    began: MarkTime
    start_ns: int
    """The time of its first mark, or the start of a window inside it if that is earlier."""
    inner_end_ns: int
    """The latest end of a window inside it."""

    def could_be_open_at(self, time: MarkTime) -> bool:
        """Whether it may have begun by this time, given the errors of both."""
        return self.began.t_ns - self.began.error_ns <= time.t_ns + time.error_ns

    def ancestors(self) -> "Iterator[_Window]":
        """Yield the windows around it, innermost first."""
        window = self.parent
        while window is not None:
            yield window
            window = window.parent


class MarkedWindows:
    """Turns lines of marks into rows of `table`, which are windows on the devices `cards`. docs/jobs.md has the rules.

    A row is added as its window begins and again as it ends, so that a recording that is killed keeps its nesting.
    """

    def __init__(self, table: RowTable, cards: tuple[str, ...]) -> None:
        self._table = table
        self._cards = cards
        self._open: list[_Window] = []
        self._begun_count = 0
        self._line_number = 0
        self._skipped_count = 0

    def add_line(self, line: bytes, seen: MarkTime | None, span: Span, wall_offset_ns: int) -> None:
        """Take the next line of a file. A bad one is named in a note, and skipped.

        Args:
            line: The line, without its end.
            seen: When it was written, for a line with no time of its own. None if that is not known.
            span: The time in which marks are valid.
            wall_offset_ns: Unix time minus the time on the clock of `seen` and `span`.
        """
        self._line_number += 1
        if not line.strip():
            return
        try:
            mark = parse_mark(line)
            if mark.verb == "count":
                self._count(mark)
            elif mark.verb == "begin":
                self._begin(mark.name, _time_of(mark, seen, span, wall_offset_ns))
            else:
                self._end(mark.name, _time_of(mark, seen, span, wall_offset_ns))
        except BadMarkError as error:
            self._skip(line, str(error))

    def add_note(self, note: str) -> None:
        """Keep a sentence about marks that are lost."""
        self._table.add_note(note)

    def end_file(self, unfinished_line: bytes) -> None:
        """Note what a file of marks left unfinished. The next line is the first of another file."""
        if unfinished_line.strip():
            self._line_number += 1
            self._skip(unfinished_line, "it has no line end, and may be cut short")
        if self._skipped_count > _MOST_NAMED_LINES:
            self.add_note(f"In all, {self._skipped_count:,} lines of marks are skipped.")
        if self._open:
            names = listing(dict.fromkeys(f"“{printable(window.name)}”" for window in self._open), most=3)
            self.add_note(f"Windows that began and never ended are left out: {names}.")
        self._open = []
        self._line_number = self._skipped_count = 0

    def _begin(self, name: str, time: MarkTime) -> None:
        """Open a window in the innermost one that is open at its time, and is not its peer."""
        if len(self._open) >= _MOST_OPEN:
            raise BadMarkError(f"{_MOST_OPEN:,} windows are open already, which is the limit")
        holders = (other for other in reversed(self._open) if other.could_be_open_at(time))
        parent = next((other for other in holders if not are_peers(other.name, name)), None)
        self._begun_count += 1
        window = _Window(name, self._begun_count, parent, time, start_ns=time.t_ns, inner_end_ns=time.t_ns)
        self._open.append(window)
        self._add_row(window, STILL_OPEN, flags=())

    def _end(self, name: str, time: MarkTime) -> None:
        """Close the latest open window of this name. It is widened to hold the windows that have closed inside it."""
        window = next((other for other in reversed(self._open) if other.name == name), None)
        if window is None:
            raise BadMarkError("no window of that name is open")
        if not window.could_be_open_at(time):
            raise BadMarkError("its time is before that of its `begin`")
        self._open.remove(window)
        for outlasting in self._open:
            if outlasting.parent is window:
                outlasting.parent = window.parent
                self._add_row(outlasting, STILL_OPEN, flags=())
        end_ns = max(time.t_ns, window.inner_end_ns)
        for ancestor in window.ancestors():
            ancestor.start_ns = min(ancestor.start_ns, window.start_ns)
            ancestor.inner_end_ns = max(ancestor.inner_end_ns, end_ns)
        widened_ns = (window.began.t_ns - window.start_ns) + (end_ns - time.t_ns)
        error_ns = window.began.error_ns + time.error_ns + widened_ns
        is_rough = error_ns > _MOST_TIMING_ERROR * (end_ns - window.start_ns)
        self._add_row(window, end_ns, flags=(Flag.MARKED_ON_HOST,) if is_rough else ())

    def _count(self, mark: Mark) -> None:
        """Add work to the open window that began last."""
        if not self._open:
            raise BadMarkError("no window is open to count it")
        self._table.add_counts(self._open[-1].number, {mark.name: mark.amount})

    def _add_row(self, window: _Window, end_ns: int, flags: tuple[Flag, ...]) -> None:
        """Hand a window's row to the table."""
        kind = WindowKind(window.name, self._cards, by_default=True, parent_is_guess=False, flags=flags)
        parent = window.parent.number if window.parent else 0
        self._table.add_row(WindowRow(kind, window.number, parent, window.start_ns, end_ns), ShareClaim.UNKNOWN)

    def _skip(self, line: bytes, reason: str) -> None:
        """Count a bad line, and name it if it is among the first few of its file."""
        self._skipped_count += 1
        if self._skipped_count <= _MOST_NAMED_LINES:
            shown = shortened(printable(line[:240].decode(errors="replace").strip()), 60)
            self.add_note(f"Line {self._line_number:,} of the marks, “{shown}”, is skipped: {reason}.")


def _time_of(mark: Mark, seen: MarkTime | None, span: Span, wall_offset_ns: int) -> MarkTime:
    """Return a mark's time on the recording's clock: its own, or else that at which it was seen."""
    if mark.unix_time is None:
        if seen is None:
            raise BadMarkError("it has no time, which only `exec` can give it")
        return seen
    t_ns = mark.unix_time.t_ns - wall_offset_ns
    inside_ns = min(max(t_ns, span.start_ns), span.end_ns)
    if abs(t_ns - inside_ns) > mark.unix_time.error_ns + 2 * CLOCKS_AGREE_NS:
        raise BadMarkError("its time lies outside the run. Give Unix time in seconds, with their decimals")
    return MarkTime(inside_ns, mark.unix_time.error_ns)
