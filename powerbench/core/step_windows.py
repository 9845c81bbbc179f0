"""The windows that a step opens while it is profiled. The meter reports them here, for the profiler to read."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol


class _StepWindow(Protocol):
    """What the profiler needs to know of a window."""

    is_open: bool


class StepWindows:
    """The open windows of one profiled step. `is_running` tells whether the calling thread is doing the step's work."""

    def __init__(self, is_running: Callable[[], bool]) -> None:
        self._is_running = is_running
        self._pid = os.getpid()
        self._opened: list[tuple[str, _StepWindow]] = []

    @staticmethod
    def of_caller() -> "StepWindows | None":
        """Return the windows of the step that the caller is part of, or None if it is not being profiled."""
        for windows in tuple(_PROFILED):
            if windows._pid == os.getpid() and windows._is_running():
                return windows
        return None

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Inside this, the step's windows come here and go to no recording."""
        _PROFILED.append(self)
        try:
            yield
        finally:
            _PROFILED.remove(self)

    def add(self, name: str, window: _StepWindow) -> None:
        """Take note of a window that has just opened."""
        self._opened = [*(earlier for earlier in self._opened if earlier[1].is_open), (name, window)]

    def path(self) -> tuple[str, ...]:
        """Return the names of the windows that are open, in the order in which they opened."""
        return tuple(name for name, window in self._opened if window.is_open)


_PROFILED: list[StepWindows] = []
