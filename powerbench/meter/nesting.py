"""Finds the window that a new one opens in. docs/jobs.md has the rules."""

import inspect
import sys
import threading
from contextvars import ContextVar
from types import FrameType

from powerbench.core.window_table import are_peers
from powerbench.meter.row import Row

_OPENED_HERE: ContextVar[tuple[Row, ...]] = ContextVar("powerbench_windows", default=())
"""The windows that this thread or task has opened, innermost last. Some may have closed since."""
_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_GO_BETWEENS = ("contextlib", "powerbench.meter.", "torch._dynamo.")
"""The modules whose frames can lie between the user's code and the opening of a window."""


class Nesting:
    """Keeps track of the windows that are open in each thread and task of one process."""

    def __init__(self) -> None:
        self._main_thread_id = threading.main_thread().ident
        self._opened_on_main: tuple[Row, ...] = ()
        """Those of the main thread, outside any task. A new thread inherits no context, and looks here."""

    def find_parent(self, row: Row) -> None:
        """Give a new row the innermost window of its own thread that can hold it, or else that of the main thread."""
        for candidate in reversed(_OPENED_HERE.get()):
            if _can_hold(candidate, row) and (candidate.is_block or not are_peers(candidate.name, row.name)):
                row.parent = candidate
                return
        if threading.get_ident() != self._main_thread_id:
            for candidate in reversed(self._opened_on_main):
                if _can_hold(candidate, row) and not are_peers(candidate.name, row.name):
                    row.parent, row.parent_is_guess = candidate, True
                    return

    def push(self, row: Row) -> None:
        """Let the windows that this thread or task opens from now on lie in `row`."""
        opened = (*(earlier for earlier in _OPENED_HERE.get() if earlier.is_open), row)
        _OPENED_HERE.set(opened)
        if threading.get_ident() == self._main_thread_id and not _is_in_task():
            self._opened_on_main = opened


def calling_generator() -> FrameType | None:
    """Return the frame of the user's code that opens a window, if that is a generator, which may yield with it open.

    A generator under `contextlib.contextmanager` stands for a `with` block, so the frame of that block counts.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not str(frame.f_globals.get("__name__")).startswith(_GO_BETWEENS):
            if not frame.f_code.co_flags & _GENERATOR:
                return None
            if frame.f_back is None or frame.f_back.f_globals.get("__name__") != "contextlib":
                return frame
        frame = frame.f_back
    return None


def _can_hold(candidate: Row, row: Row) -> bool:
    """Whether a window is open in the new row's process, and not in a generator that has yielded."""
    is_running = candidate.generator is None or candidate.generator.f_back is not None
    return candidate.is_open and candidate.pid == row.pid and is_running


def _is_in_task() -> bool:
    """Whether an asyncio event loop is running in this thread."""
    asyncio = sys.modules.get("asyncio.events")
    return asyncio is not None and asyncio._get_running_loop() is not None
