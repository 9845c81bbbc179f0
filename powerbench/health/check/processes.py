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
from powerbench.health.check.messages import LONGEST_DETAIL, MeasureRequest, WorkerRequest
from powerbench.health.nights import Status

_CRASHES = {getattr(signal, name, None) for name in ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGILL", "SIGFPE")}
"""Any other signal comes from outside, and says nothing of the GPU."""
_ATTEMPTS = 3
"""How often a worker is started before its suspensions make the check inconclusive."""
_POLL_S = 0.05
_KILL_WAIT_S = 0.5
"""How long a killed worker is waited for. One that is stuck in the driver cannot be killed."""
_PAUSE_S = 2.0
"""A poll that comes this late shows a suspension that sent no signal, as a frozen cgroup's does not."""


@dataclass(frozen=True)
class NoAnswer:
    """Why a worker gave no answer, as a night tells it."""

    status: Status
    detail: str


_SUSPENDED = NoAnswer("not-run", f"the check was suspended in each of {_ATTEMPTS} attempts")
_STOPPED = NoAnswer("not-run", "the check was stopped by a signal")


def ask(requests: Sequence[WorkerRequest], timeout_s: float) -> list[bytes | NoAnswer]:
    """Run a worker for each request, all at once, and return each one's answer as JSON, or why it gave none.

    A worker that was suspended starts again, since a pause would spoil its values. An interrupt ends the wait, and
    keeps the answers that have come.
    """
    answers: dict[int, bytes | NoAnswer] = {}
    with suppress(KeyboardInterrupt):
        for _ in range(_ATTEMPTS):
            pending = {
                index: request
                for index, request in enumerate(requests)
                if index not in answers or answers[index] is _SUSPENDED
            }
            answers |= dict.fromkeys(pending, _STOPPED)
            _ask_once(pending, timeout_s, answers)
            for index, request in pending.items():
                if answers[index] is _SUSPENDED and isinstance(request, MeasureRequest):
                    shutil.rmtree(request.run, ignore_errors=True)
    return [answers.get(index, _STOPPED) for index in range(len(requests))]


def longest_s(timeout_s: float) -> float:
    """Return the most seconds that a node's check can take: all attempts to list its GPUs and to measure them."""
    return 2 * _ATTEMPTS * timeout_s


def _ask_once(requests: dict[int, WorkerRequest], timeout_s: float, answers: dict[int, bytes | NoAnswer]) -> None:
    """Start a worker for each request, and put its outcome in `answers` when it ends, hangs or is suspended."""
    with ExitStack() as exits:
        running = {index: exits.enter_context(_running_worker(request)) for index, request in requests.items()}
        start_s = time.monotonic()
        polled_s = start_s
        while running:
            time.sleep(_POLL_S)
            last_polled_s = polled_s
            polled_s = time.monotonic()
            for index, (process, output) in list(running.items()):
                if process.poll() is not None:
                    answers[index] = _read_answer(process.returncode, output)
                elif polled_s - last_polled_s > _PAUSE_S or _was_stopped(process):
                    answers[index] = _SUSPENDED
                    process.kill()
                elif polled_s - start_s > timeout_s:
                    answers[index] = NoAnswer("hung", f"it did not finish within {timeout_s:g} s")
                else:
                    continue
                del running[index]


def _was_stopped(process: subprocess.Popen[bytes]) -> bool:
    """Whether a child process has been stopped or continued by a signal since this was last asked."""
    if hasattr(os, "waitid"):
        with suppress(ChildProcessError):
            return os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WCONTINUED | os.WNOHANG) is not None
    return False


def _read_answer(status: int, output: IO[bytes]) -> bytes | NoAnswer:
    """Return the last line of an ended worker's output, or why it gave no answer if its exit status is not 0."""
    output.seek(0)
    last = output.read().strip().rpartition(b"\n")[2]
    if status == 0:
        return last
    ending = f"signal {-status}" if status < 0 else f"status {status}"
    detail = printable(f"its process ended with {ending}. {last.decode(errors='replace')}")[:LONGEST_DETAIL]
    return NoAnswer("gpu-error" if -status in _CRASHES else "not-run", detail)


@contextmanager
def _running_worker(request: WorkerRequest) -> Iterator[tuple[subprocess.Popen[bytes], IO[bytes]]]:
    """Start a worker on a request, yield its process and the file of its output, and kill it when the block ends."""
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
            with suppress(subprocess.TimeoutExpired):
                process.wait(_KILL_WAIT_S)
