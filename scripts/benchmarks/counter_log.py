"""Logs NVML's energy counter and nvidia-smi's power from other processes, as the benchmarks' reference.

It uses none of powerbench. The benchmarks import it, and `CounterLog` runs this file with a GPU's UUID.
"""

import subprocess
import sys
import tempfile
import time
from datetime import datetime
from typing import Self

import numpy as np

_PERIOD_S = 0.1
_POLL_S = 0.0437


class Logger:
    """A child process whose output is kept, from `with` to its end."""

    def __init__(self, command: list[str]) -> None:
        self._command = command

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile("w+")
        self._process = subprocess.Popen(self._command, stdout=self._file)
        time.sleep(1.5)
        return self

    def __exit__(self, *_: object) -> None:
        time.sleep(0.6)
        self._process.terminate()
        self._process.wait()
        with self._file:
            self._file.seek(0)
            self.parse([line for line in self._file if line.endswith("\n")])
        # What is left can be pickled.
        del self._file, self._process

    def parse(self, lines: list[str]) -> None:
        raise NotImplementedError


class CounterLog(Logger):
    """Times are `time.perf_counter()` seconds, which on Linux all processes share."""

    def __init__(self, uuid: str) -> None:
        super().__init__([sys.executable, "-u", __file__, uuid])

    def parse(self, lines: list[str]) -> None:
        """Finds the steady grid on which the counter updates, so that each value gets its exact time."""
        asked_s, answered_s, energy_j = np.loadtxt(lines).T
        new = np.flatnonzero(np.diff(energy_j)) + 1
        new = new[answered_s[new] - asked_s[new - 1] < 0.8 * _PERIOD_S]
        seen_s = (asked_s[new - 1] + answered_s[new]) / 2
        phase_s = np.angle(np.exp(2j * np.pi * seen_s / _PERIOD_S).mean()) / (2 * np.pi) * _PERIOD_S
        updates = np.round((seen_s - phase_s) / _PERIOD_S)
        self.t_s = np.polyval(np.polyfit(updates, seen_s, 1), updates)
        self.energy_j = energy_j[new]

    def power_w(self, start_s: float, end_s: float) -> float:
        """The mean between the first and the last update inside a stretch."""
        first, last = np.searchsorted(self.t_s, start_s), np.searchsorted(self.t_s, end_s) - 1
        return self._slope(first, last)

    def isolated(self, start_s: float, end_s: float) -> tuple[float, float, float]:
        """A burst's joules, and the idle watts before and after it.

        That is the counter's rise between updates on either side, less idle power for the time outside the burst.
        """
        before, after = np.searchsorted(self.t_s, start_s - 0.005) - 1, np.searchsorted(self.t_s, end_s + 0.06)
        before_w, after_w = self._slope(before - 1, before), self._slope(after, after + 1)
        idle_j = before_w * (start_s - self.t_s[before]) + after_w * (self.t_s[after] - end_s)
        return float(self.energy_j[after] - self.energy_j[before] - idle_j), before_w, after_w

    def _slope(self, first: int, last: int) -> float:
        return float((self.energy_j[last] - self.energy_j[first]) / (self.t_s[last] - self.t_s[first]))


class SmiLog(Logger):
    """`nvidia-smi`'s averaged and instant power, polled every 20 ms."""

    def __init__(self, uuid: str) -> None:
        query = "--query-gpu=timestamp,power.draw.average,power.draw.instant"
        super().__init__(
            ["stdbuf", "-oL", "nvidia-smi", "-i", uuid, query, "--format=csv,noheader,nounits", "-lms", "20"]
        )

    def parse(self, lines: list[str]) -> None:
        offset_s = time.time() - time.perf_counter()
        rows = [line.split(", ") for line in lines]
        self.t_s = np.array([datetime.strptime(row[0], "%Y/%m/%d %H:%M:%S.%f").timestamp() for row in rows]) - offset_s
        self.average_w, self.instant_w = np.array([row[1:] for row in rows], float).T

    def integral_j(self, power_w: np.ndarray, start_s: float, end_s: float) -> float:
        return float(np.interp(np.linspace(start_s, end_s, 200), self.t_s, power_w).mean() * (end_s - start_s))


if __name__ == "__main__":
    import pynvml

    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByUUID(sys.argv[1])
    while True:
        asked = time.perf_counter()
        millijoules = pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)
        print(asked, time.perf_counter(), millijoules / 1000)
        time.sleep(max(asked + _POLL_S - time.perf_counter(), 0))
