"""How a signal stops a command: it unwinds the stack, so that the command can store what it has measured."""

import _thread
import signal
import sys
import threading
import time
from types import FrameType

_RESEND_AFTER_S = 0.05


class Terminated(KeyboardInterrupt):
    """A signal such as SIGTERM asked the command to end. It unwinds the stack as Ctrl-C does."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def unwind_on_termination(*more_signals: str) -> None:
    """Make SIGTERM, SIGHUP and the signals named in `more_signals` raise `Terminated`, unless they are ignored."""

    def raise_terminated(signal_number: int, _frame: FrameType | None) -> None:
        raise Terminated(signal_number)

    for name in ("SIGTERM", "SIGHUP", *more_signals):
        # Windows lacks most signals.
        signal_number = getattr(signal, name, None)
        if signal_number is not None and signal.getsignal(signal_number) is not signal.SIG_IGN:
            signal.signal(signal_number, raise_terminated)


def resend_discarded_interrupts() -> None:
    """Send a stopping signal again if Python discards the exception that it raised, so that no stop is lost.

    A handler raises wherever the main thread is, and Python discards what a finalizer or a weak reference's callback
    raises.
    """
    report_discarded = sys.unraisablehook

    def on_discarded(discarded: "sys.UnraisableHookArgs") -> None:
        if isinstance(discarded.exc_value, KeyboardInterrupt):
            # `threading` takes locks, which the interrupted code may hold.
            _thread.start_new_thread(_signal_main_thread_soon, (_signal_of(discarded.exc_value),))
        else:
            report_discarded(discarded)

    sys.unraisablehook = on_discarded


def _signal_main_thread_soon(signal_number: int) -> None:
    """Send the main thread a signal, once it has had time to leave the place where exceptions are discarded."""
    time.sleep(_RESEND_AFTER_S)
    if sys.platform == "win32":
        signal.raise_signal(signal_number)
    else:
        # A signal to this thread would not wake the main one from a wait.
        signal.pthread_kill(threading.main_thread().ident or 0, signal_number)


def _signal_of(interrupt: KeyboardInterrupt) -> int:
    """Return the number of the signal that raised an interrupt."""
    return interrupt.signal_number if isinstance(interrupt, Terminated) else signal.SIGINT


def status_of(interrupt: KeyboardInterrupt) -> int:
    """Return the exit status for a command that a signal stopped: 128 plus the signal's number, as in a shell."""
    return 128 + _signal_of(interrupt)
