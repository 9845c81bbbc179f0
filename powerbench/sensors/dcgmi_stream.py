"""Runs dcgmi: `discovery` for its GPUs, and `dmon` for their rows, which are stamped as they arrive."""

import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from powerbench.core.clock import NS, Clock
from powerbench.core.dcgmi import DcgmiHeader, is_filler, parse_header, parse_row
from powerbench.core.device import Device, pci_address
from powerbench.core.errors import SensorError, SensorLostError
from powerbench.core.formats import printable

Row = tuple[int, dict[str, float]]
"""A row is its time of arrival, and its values by their tags in lower case."""
_DELAY_MS = 100
_TIMEOUT_S = 10.0
"""A dcgmi that prints nothing for this long is given up."""
_LONGEST_LINE = 1 << 16
_DIE_WITH_PARENT = """
import ctypes, os, signal, sys
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""
"""This script tells the kernel to kill it when the thread that started it ends, and then becomes dcgmi.

Doing the same in `preexec_fn` could deadlock.
"""


class _DcgmiChild:
    """A dcgmi child process. A thread of its own starts it, and hands each line to `on_line` as it arrives."""

    def __init__(self, arguments: Sequence[str], on_line: Callable[[str], None]) -> None:
        program = shutil.which("dcgmi")
        if program is None:
            raise SensorError(
                "dcgmi is not on the PATH. Install NVIDIA's datacenter-gpu-manager, or leave out --sensor to read NVML."
            )
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._stopped = False
        self.ending: str | None = None
        """Words on how it ended, which are set once all of its lines are handed over."""
        command = [sys.executable, "-I", "-S", "-c", _DIE_WITH_PARENT, str(os.getpid()), program, *arguments]
        self._thread = threading.Thread(target=self._run, args=(command, on_line), name="powerbench-dcgmi", daemon=True)
        self._thread.start()

    def wait(self, seconds: float) -> None:
        """Wait until dcgmi has ended and its lines are handed over, or for so many seconds."""
        self._thread.join(seconds)

    def stop(self) -> None:
        """Kill dcgmi. The host engine drops a client's groups and watches when its connection closes."""
        with self._lock:
            self._stopped = True
            if self._process is not None and self._process.returncode is None:
                with suppress(ProcessLookupError):
                    # Its group is its own, and holds the real dcgmi too if this one is a wrapper script.
                    os.killpg(self._process.pid, 9)
        self.wait(2.0)

    def _run(self, command: list[str], on_line: Callable[[str], None]) -> None:
        """Start dcgmi, hand over each whole line that it prints, and note how it ended."""
        try:
            with self._lock:
                if self._stopped:
                    return
                # In a session of its own it outlasts a Ctrl-C, for the last readings.
                process = self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
        except OSError as error:
            self.ending = f"could not be started: {error.strerror}"
            return
        with process:
            assert process.stdout is not None
            while line := process.stdout.readline(_LONGEST_LINE):
                if line.endswith(b"\n"):
                    on_line(line.decode(errors="replace").rstrip("\r\n"))
        status = process.returncode
        self.ending = f"was ended by signal {-status}" if status < 0 else f"ended with status {status}"


def _failure_message(ending: str | None, other_lines: Sequence[str]) -> str:
    """Return the message for a dcgmi that has failed. `other_lines` is what it printed besides its table."""
    words = printable(" ".join(line.strip() for line in other_lines[-2:]))[:300]
    if re.search(
        r"establish a connection|connect to host ?engine|connection (is )?not valid|invalid/disconn", words, re.I
    ):
        return f"DCGM's host engine is not running. Start it: `sudo systemctl start nvidia-dcgm`. dcgmi said: {words}"
    return f"dcgmi {ending or f'printed no readings for {_TIMEOUT_S:.0f} s'}" + (f". It said: {words}" if words else "")


def dcgm_gpus() -> dict[str, Device]:
    """Return the GPUs that DCGM lists, by its id, which follows neither NVML's order nor CUDA's."""
    lines: list[str] = []
    child = _DcgmiChild(["discovery", "-l"], lines.append)
    try:
        child.wait(_TIMEOUT_S)
        ending = child.ending
    finally:
        child.stop()
    gpus = {}
    for gpu_id, description in re.findall(r"(?ms)^\s*\|\s*(\d+)\s*\|(.*?)(?=^\s*\|\s*\d+\s*\||\Z)", "\n".join(lines)):
        name, pci, uuid = (
            re.search(rf"{key}: *([^|\n]*[^|\s])", description) for key in ("Name", "PCI Bus ID", "UUID")
        )
        if uuid and uuid[1].startswith("GPU-"):
            gpus[gpu_id] = Device(
                printable(name[1]) if name else "NVIDIA GPU", "gpu", uuid[1], pci_address(pci[1]) if pci else None
            )
    if not gpus:
        raise SensorError(
            _failure_message(ending and f"{ending}, and listed no GPU", [line for line in lines if line.strip()])
        )
    return gpus


class DmonStream:
    """Collects the rows of one `dcgmi dmon`, which runs from the first `take` until every GPU is released."""

    def __init__(self, ids: Sequence[str], fields: Sequence[int], clock: Clock) -> None:
        self._arguments = ["dmon", "-e", ",".join(map(str, fields)), "-d", str(_DELAY_MS), "-i", ",".join(ids)]
        self._clock = clock
        self._child: _DcgmiChild | None = None
        self._users: set[str] = set()
        self._rows: dict[str, deque[Row]] = {gpu_id: deque() for gpu_id in ids}
        self._heard_ns: dict[str, int] = {}
        self._other_lines: deque[str] = deque(maxlen=2)
        self.header: DcgmiHeader | None = None

    def take(self, gpu_id: str) -> list[Row]:
        """Return a GPU's rows since the last call. The first call waits for one.

        Raises SensorLostError once dcgmi has ended or fallen silent.
        """
        rows = self._rows[gpu_id]
        first = gpu_id not in self._users
        if first:
            self._users.add(gpu_id)
            self._heard_ns[gpu_id] = self._clock.now_ns()
        child = self._child = self._child or _DcgmiChild(self._arguments, self._on_line)
        while not rows:
            silent = self._clock.now_ns() - self._heard_ns[gpu_id] > _TIMEOUT_S * NS
            if silent:
                # This process may be the one that was stopped, with lines waiting in the pipe.
                time.sleep(0.2)
            if (silent or child.ending) and not rows:
                raise SensorLostError(_failure_message(child.ending, list(self._other_lines)))
            if not first:
                break
            time.sleep(0.01)
        return [rows.popleft() for _ in range(len(rows))]

    def release(self, gpu_id: str) -> None:
        """Stop taking a GPU's rows, and kill dcgmi if no other GPU's are being taken."""
        self._users.discard(gpu_id)
        if not self._users and self._child is not None:
            self._child.stop()
            self._child = None
            for rows in self._rows.values():
                rows.clear()

    def _on_line(self, line: str) -> None:
        """Keep one line of dcgmi's output as a stamped row, as the header, or as text for an error message."""
        now_ns = self._clock.now_ns()
        row = None if self.header is None else parse_row(self.header, line)
        if row is not None:
            gpu_id, values = row
            if gpu_id in self._rows:
                self._heard_ns[gpu_id] = now_ns
                self._rows[gpu_id].append((now_ns, values))
            return
        header = parse_header(line)
        if header is not None:
            self.header = header
        elif not is_filler(line):
            self._other_lines.append(line)
