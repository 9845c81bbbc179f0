"""Ends a call that runs for too long, unless it is compiling."""

import logging
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from powerbench.core.errors import PowerbenchError

_LOG = logging.getLogger("powerbench")
_COMPILERS = re.compile(
    r"importlib|torch\._dynamo\.convert_frame|torch\._inductor\.(compile_fx|runtime\.triton_heuristics|async_compile)"
    r"|torch\.utils\.cpp_extension|triton\.(compiler|runtime\.(autotuner|build))|(cupy\.cuda|pycuda|numba\.core|jax\._src)"
    r"\.compiler|pyopencl\.cache"
)


class _Overdue(BaseException):
    """It passes through the user's `except Exception`."""


@contextmanager
def time_limit(label: str, limit_s: float) -> Iterator[None]:
    """Says so once the block has run for `limit_s` besides compiling, and raises as soon as Python has control."""
    caller, ended, overdue = threading.get_ident(), threading.Event(), threading.Event()
    problem = (
        f"one call takes over {limit_s:g} s, which is too long to repeat. Give it less work, raise max_s to ten times "
        "its length, or put it in `with powerbench.measure():`. If only its first call is slow, make that beforehand."
    )
    # Unlike other signals, SIGURG does no harm if it arrives late.
    can_interrupt = hasattr(signal, "SIGURG") and threading.current_thread() is threading.main_thread()

    def interrupt(*_: object) -> None:
        if overdue.is_set() and not ended.is_set():
            raise _Overdue

    def watch() -> None:
        since_s = time.monotonic()
        while not ended.wait(limit_s / 20):
            frames = traceback.walk_stack(sys._current_frames()[caller])
            if any(_COMPILERS.match(str(frame.f_globals.get("__name__"))) for frame, _ in frames):
                since_s = time.monotonic()
            elif time.monotonic() - since_s > limit_s:
                overdue.set()
                if can_interrupt:
                    signal.pthread_kill(caller, signal.SIGURG)
                if not ended.wait(1.0):
                    _LOG.warning("powerbench: %s: %s Waiting for that call to end.", label, problem)
                return

    with ExitStack() as exits:
        if can_interrupt:
            exits.callback(signal.signal, signal.SIGURG, signal.signal(signal.SIGURG, interrupt) or signal.SIG_DFL)
        (thread := threading.Thread(target=watch, name="powerbench-watchdog", daemon=True)).start()
        try:
            yield
        except _Overdue:
            pass
        finally:
            ended.set()
            thread.join()
    if overdue.is_set():
        raise PowerbenchError(problem) from None
