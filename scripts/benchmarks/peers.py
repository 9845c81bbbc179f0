"""Wraps other energy meters in one interface: begin(), then end() for joules. The benchmarks import this module.

Each meter is used as its documentation says.
"""

import threading
import time
import warnings
from collections.abc import Callable

from zeus.monitor import ZeusMonitor

warnings.filterwarnings("ignore", "The energy consumption of one or more GPUs was measured as zero")


class Zeus:
    def __init__(self, approximate: bool, waits: bool = False) -> None:
        """`approximate` is Zeus's remedy for windows in which the counter does not move.

        With `waits`, which is Zeus's default, each marker waits for PyTorch's queued work.
        """
        self.name = "Zeus, approx_instant_energy" if approximate else "Zeus"
        self._monitor = ZeusMonitor(gpu_indices=[0], cpu_indices=[], approx_instant_energy=approximate)
        self._waits = waits

    def begin(self) -> None:
        self._monitor.begin_window("burst", sync_execution=self._waits)

    def end(self) -> float:
        return self._monitor.end_window("burst", sync_execution=self._waits).gpu_energy[0]


class CodeCarbon:
    name = "CodeCarbon"

    def __init__(self) -> None:
        from codecarbon import OfflineEmissionsTracker

        self._tracker = OfflineEmissionsTracker(
            country_iso_code="USA", gpu_ids=[0], output_methods=[], log_level="error", allow_multiple_runs=True
        )

    def begin(self) -> None:
        self._tracker.start_task()

    def end(self) -> float:
        return self._tracker.stop_task().gpu_energy * 3.6e6


class KernelTuner:
    """Its NVML observer gives the median of instant power, times the kernel's time.

    Kernel Tuner repeats a kernel for a second to get that median: `repeated`. `begin` and `end` hold it to one shot.
    """

    name = "Kernel Tuner, one shot"

    def __init__(self, uuid: str) -> None:
        from kernel_tuner.observers.nvml import NVMLObserver

        observer = NVMLObserver(["nvml_energy"], device=0)
        observer.register_device(None)
        assert observer.nvml.uuid == uuid
        # Otherwise it restores this limit when it is collected, and the card's settings are not ours to touch.
        observer.nvml.pwr_limit_default = None
        self._observer = observer.continuous_observer

    def begin(self) -> None:
        self._done = threading.Event()
        self._observer.before_start()
        self._observer.after_start()
        self._poller = threading.Thread(target=self._poll)
        self._poller.start()
        self._start_s = time.perf_counter()

    def end(self, kernel_s: float | None = None) -> float:
        self._observer.results = {"time": 1000 * (kernel_s or time.perf_counter() - self._start_s)}
        self._done.set()
        self._poller.join()
        self._observer.after_finish()
        return float(self._observer.get_results()["nvml_energy"])

    def repeated(self, run_for: Callable[[float], None], kernel_s: float) -> float:
        self.begin()
        run_for(-(-self._observer.continuous_duration // kernel_s) * kernel_s)
        return self.end(kernel_s)

    def _poll(self) -> None:
        self._observer.during()
        while not self._done.wait(0.002):
            self._observer.during()
