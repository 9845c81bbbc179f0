"""Finds the window to measure, and the work that was counted in it, among the marks of one run of a command."""

from collections.abc import Iterator, Mapping

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import listing
from powerbench.core.window_table import STILL_OPEN, ShareClaim
from powerbench.results.run_counts import without_repeats
from powerbench.store.window_log import WindowRow


class RunMarks:
    """The table of one run's marks, in memory."""

    def __init__(self) -> None:
        self._rows: dict[int, WindowRow] = {}
        self._counts: dict[str, dict[int, float]] = {}
        self.notes: list[str] = []

    def add_row(self, row: WindowRow, claim: ShareClaim) -> None:
        """Keep a row, or a later version of one."""
        self._rows[row.number] = row

    def add_counts(self, number: int, amounts: Mapping[str, float]) -> None:
        """Add to the work that the window with this number has counted."""
        for unit, amount in amounts.items():
            by_window = self._counts.setdefault(unit, {})
            by_window[number] = by_window.get(number, 0.0) + amount

    def add_note(self, note: str) -> None:
        """Keep a sentence that says what is left out."""
        self.notes.append(note)

    def only_window(self, name: str) -> WindowRow:
        """Return the one window of this name. Raise PowerbenchError if there is none, or if there are several."""
        closed = [row for row in self._rows.values() if row.end_ns != STILL_OPEN]
        named = [row for row in closed if row.kind.name == name]
        if len(named) > 1:
            raise PowerbenchError(f"it marked {len(named):,} windows named “{name}”. Mark one around them all.")
        if not named:
            others = listing(dict.fromkeys(row.kind.name for row in closed), most=3) or "none"
            raise self._error(f"it marked no window named “{name}”. Its windows: {others}.")
        if named[0].end_ns <= named[0].start_ns:
            raise PowerbenchError(
                f"its window “{name}” has no length. Flush each mark as it is written, or give it its own time."
            )
        return named[0]

    def count(self, unit: str, within: WindowRow | None) -> float:
        """Return how much of a unit was counted in a window, or in all. Raise PowerbenchError if none was."""
        by_path: dict[tuple[str, ...], float] = {}
        for number, amount in self._counts.get(unit, {}).items():
            rows = list(self._outwards(number))
            if rows[0].end_ns != STILL_OPEN and (within is None or within in rows):
                path = tuple(row.kind.name for row in reversed(rows))
                by_path[path] = by_path.get(path, 0.0) + amount
        if total := without_repeats(by_path):
            return total
        where = f" in “{within.kind.name}”" if within else ""
        raise self._error(f"it counted no {unit}{where}, which --per asks for.")

    def _outwards(self, number: int) -> Iterator[WindowRow]:
        """Yield a window's row, and then those of the windows around it."""
        while number:
            yield self._rows[number]
            number = self._rows[number].parent

    def _error(self, message: str) -> PowerbenchError:
        """Return an error with this message, and the first note, which may well tell its cause."""
        return PowerbenchError(" ".join([message, *self.notes[:1]]))
