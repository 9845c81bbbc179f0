"""Tells the user of a call that is taking long, and refuses an op whose calls are too long to repeat."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from powerbench.core.errors import PowerbenchError

_LOG = logging.getLogger("powerbench")


@contextmanager
def warning_if_slow(label: str, limit_s: float) -> Iterator[None]:
    """Log a warning if the block is still running after `limit_s`. It is not stopped, since it may be compiling."""
    message = "powerbench: a call of %s has run for %g s. It may be compiling, so it is waited for. Ctrl-C stops it."
    timer = threading.Timer(limit_s, _LOG.warning, (message, label, limit_s))
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def require_repeatable(label: str, call: Callable[[], object], limit_s: float) -> None:
    """Make a call, and raise PowerbenchError if it takes over `limit_s` twice in a row. One alone may have compiled."""
    for _ in range(2):
        began_s = time.monotonic()
        with warning_if_slow(label, limit_s):
            call()
        if time.monotonic() - began_s <= limit_s:
            return
    raise PowerbenchError(
        f"one call takes over {limit_s:g} s, which is too long to repeat. Give it less work, raise max_s to ten times "
        "its length, or put it in `with powerbench.measure():`."
    )
