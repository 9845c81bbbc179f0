"""The closed windows of a decorated function, packed so that a million calls take under 100 MB."""

from array import array
from typing import Any

from powerbench.meter.window import LiveWindow
from powerbench.store.window_log import LogEntry

_MOST_CALLS = 256
"""Python keeps one object for each number up to this, so an index costs no memory."""


class Calls:
    """Windows that differ only in their marks."""

    def __init__(self, first: LiveWindow) -> None:
        self._request, self._pid, self._shared = first.request, first.pid, _shared(first)
        self._numbers = array("q")

    def add(self, window: LiveWindow) -> int | None:
        """Keep a window, and give its index; or None, if it does not belong here."""
        index = len(self._numbers) // 3
        if index >= _MOST_CALLS or _shared(window) != self._shared:
            return None
        self._numbers.extend((*window.marks(), window.entry.number if window.entry else 0))
        return index

    def window(self, index: int) -> LiveWindow:
        name, samplers, pages, overlaps, log = self._shared
        window = LiveWindow(name, self._request)
        window.pid, window.samplers, window.pages, window.overlaps = self._pid, samplers, pages, overlaps
        window.start_ns, window.end_ns, number = self._numbers[3 * index : 3 * index + 3]
        window.entry, window.is_settled = log and LogEntry(log, number, 0, 0), True
        return window


def _shared(window: LiveWindow) -> tuple[Any, ...]:
    return window.name, window.samplers, window.pages, window.overlaps, window.entry and window.entry.log
