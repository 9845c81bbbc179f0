"""The readings and the rows that a process keeps in memory, for as long as a window that was not read needs them."""

from array import array
from collections.abc import Iterator

from powerbench.core.clock import NS
from powerbench.core.trace import Reading, Trace
from powerbench.store.window_log import WindowKind, WindowRow

PAGE_NS = 15 * NS


class Page:
    """Some seconds of readings, and the rows that were completed in them.

    Pages link forward only. A window holds the page before its own, so those that no window needs are freed.
    """

    def __init__(self, start_ns: int) -> None:
        self.start_ns = start_ns
        self.next: Page | None = None
        self.kinds: dict[WindowKind, int] = {}
        self.rows = array("q")
        """For each row, the index of its kind and then its four numbers."""
        self._readings: dict[str, list[Reading] | Trace] = {}

    def add_row(self, row: WindowRow) -> None:
        """Append a row to the page."""
        self.rows.extend((self.kinds.setdefault(row.kind, len(self.kinds)), *row[1:]))

    def add_readings(self, card: str, readings: list[Reading]) -> None:
        """Append readings of one card to the page, which must be the last."""
        held = self._readings.setdefault(card, [])
        assert isinstance(held, list)
        held += readings

    def trace(self, card: str) -> Trace:
        """Return the page's readings of one card."""
        held = self._readings.get(card, [])
        return held if isinstance(held, Trace) else Trace.from_readings(held.copy())

    def turn(self, now_ns: int) -> "Page":
        """Pack this page's readings, and return a new page that follows it."""
        self._readings = {card: self.trace(card) for card in self._readings}
        self.next = Page(now_ns)
        return self.next

    def onward(self) -> Iterator["Page"]:
        """Yield this page and every later one."""
        page: Page | None = self
        while page is not None:
            yield page
            page = page.next
