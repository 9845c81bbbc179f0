"""Runs workers, each in a process of its own, and tells one that hangs from one that was suspended."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import IO

import msgspec

from powerbench.core.formats import printable
from powerbench.health.check.worker import ListRequest, MeasureRequest
from powerbench.health.nights import Status

Request = ListRequest | MeasureRequest
_CRASHES = {getattr(signal, name, None) for name in ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGILL", "SIGFPE")}
"""Any other signal comes from outside, and says nothing of the GPU."""
_ATTEMPTS, _POLL_S = 3, 0.05
_PAUSE_S = 2.0
"""A poll that comes this late shows a suspension that sent no signal, as a frozen cgroup's does not."""


@dataclass(frozen=True)
class NoAnswer:
    """Why a worker gave no answer, as a night tells it."""

    status: Status
    detail: str


_SUSPENDED = NoAnswer("not-run", f"the check was suspended in each of {_ATTEMPTS} attempts")
_STOPPED = NoAnswer("not-run", "the check was stopped by a signal")


def ask(requests: Sequence[Request], timeout_s: float) -> list[bytes | NoAnswer]:
    """Each request's answer. A worker that was suspended starts again, since a pause would spoil its figures.

    An interrupt ends the wait, and keeps the answers that have come.
    """
    answers: dict[int, bytes | NoAnswer] = {}
    with suppress(KeyboardInterrupt):
        for _ in range(_ATTEMPTS):
            left = {at: each for at, each in enumerate(requests) if answers.get(at, _SUSPENDED) is _SUSPENDED}
            answers |= dict.fromkeys(left, _STOPPED)
            _ask_once(left, timeout_s, answers)
            for at, request in left.items():
                if answers[at] is _SUSPENDED and isinstance(request, MeasureRequest):
                    shutil.rmtree(request.run, ignore_errors=True)
    return [answers.get(at, _STOPPED) for at in range(len(requests))]


def longest_s(timeout_s: float) -> float:
    """A bound on the time that a node's check takes: all attempts to list its GPUs and to measure them."""
    return 2 * _ATTEMPTS * timeout_s


def _ask_once(requests: dict[int, Request], timeout_s: float, answers: dict[int, bytes | NoAnswer]) -> None:
    with ExitStack() as exits:
        running = {at: exits.enter_context(_started(request)) for at, request in requests.items()}
        start_s = polled_s = time.monotonic()
        while running:
            time.sleep(_POLL_S)
            before_s, polled_s = polled_s, time.monotonic()
            for at, (process, output) in list(running.items()):
                if process.poll() is not None:
                    answers[at] = _answer(process.returncode, output)
                elif polled_s - before_s > _PAUSE_S or _was_stopped(process):
                    answers[at] = _SUSPENDED
                    process.kill()
                elif polled_s - start_s > timeout_s:
                    answers[at] = NoAnswer("hung", f"it did not finish within {timeout_s:g} s")
                else:
                    continue
                del running[at]


def _was_stopped(process: subprocess.Popen[bytes]) -> bool:
    if hasattr(os, "waitid"):
        with suppress(ChildProcessError):
            return os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WCONTINUED | os.WNOHANG) is not None
    return False


def _answer(status: int, output: IO[bytes]) -> bytes | NoAnswer:
    output.seek(0)
    last = output.read().strip().rpartition(b"\n")[2]
    if status == 0:
        return last
    ending = f"signal {-status}" if status < 0 else f"status {status}"
    detail = printable(f"its process ended with {ending}. {last.decode(errors='replace')}")[:500]
    return NoAnswer("gpu-error" if -status in _CRASHES else "not-run", detail)


@contextmanager
def _started(request: Request) -> Iterator[tuple[subprocess.Popen[bytes], IO[bytes]]]:
    with tempfile.TemporaryFile() as output:
        command = [sys.executable, "-P", "-m", "powerbench.health.check.worker"]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=subprocess.STDOUT, bufsize=0)
        assert process.stdin is not None
        try:
            with suppress(BrokenPipeError):
                process.stdin.write(msgspec.json.encode(request) + b"\n")
            yield process, output
        finally:
            process.kill()
            process.stdin.close()
            # A process that is stuck in the driver cannot be killed.
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
