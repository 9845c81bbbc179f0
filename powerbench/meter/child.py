"""Runs a command as if it had been started directly: same files, same signals, same status."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NoReturn

from powerbench.core.errors import PowerbenchError

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGBREAK")
_FROM_KEYS = ("SIGINT", "SIGQUIT", "SIGBREAK")


class CannotStartError(PowerbenchError):
    """The command could not be started. `status` is the exit status that a shell would give."""

    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"cannot run {program}: {error.strerror}")
        self.status = 127 if isinstance(error, FileNotFoundError) else 126


class Launcher:
    """Runs one command any number of times, and passes signals on to it."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._child: subprocess.Popen[bytes] | None = None
        self._starting = False
        self._held: list[int] = []
        self.stopped_by: int | None = None
        """A signal that asked for an end, after which no further run should start."""

    @contextmanager
    def passing_signals(self) -> Iterator[None]:
        numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
        # What was ignored, as under nohup, stays ignored, and the command inherits that.
        numbers = [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]
        previous = {number: signal.signal(number, self._pass_on) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def run(self, environment: Mapping[str, str]) -> int:
        """Run it once, and give its exit status, or minus the number of the signal that ended it."""
        self._starting = True
        try:
            self._child = subprocess.Popen(self._command, close_fds=False, env=environment)
        except OSError as error:
            raise CannotStartError(self._command[0], error) from error
        finally:
            self._starting = False
        while self._held:
            self._child.send_signal(self._held.pop(0))
        status = self._child.wait()
        self._child = None
        return status

    def _pass_on(self, number: int, _frame: FrameType | None) -> None:
        name = signal.Signals(number).name
        if name not in ("SIGUSR1", "SIGUSR2", "SIGALRM"):
            self.stopped_by = number
        if self._starting:
            self._held.append(number)
        elif self._child is not None and not (name in _FROM_KEYS and _has_keyboard()):
            self._child.send_signal(number)


def _has_keyboard() -> bool:
    """Whether we are in a terminal's foreground, where Ctrl-C reaches the command without our help."""
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def environment_of(command: Sequence[str]) -> dict[str, str]:
    """The command's environment: ours, and what a leading `env NAME=value` sets, such as the visible GPUs."""
    environment = dict(os.environ)
    if os.path.basename(command[0]) == "env":
        for word in command[1:]:
            if (match := re.fullmatch(r"(\w+)=(.*)", word, re.DOTALL)) is None:
                break
            environment[match[1]] = match[2]
    return environment


def exit_like(status: int) -> NoReturn:
    """End as the command did: by its signal, if one ended it, so that a calling shell stops too."""
    if status < 0 and sys.platform != "win32":
        import resource

        sys.stdout.flush()
        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)
