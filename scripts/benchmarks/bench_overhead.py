"""Shows what measuring costs the measured program, on GPU 0.

Usage: python scripts/benchmarks/bench_overhead.py

It needs PyTorch and Zeus, and takes about 100 s.
"""

import sys
import threading
import time
from collections.abc import Callable
from statistics import fmean, median, stdev

import numpy as np
import pynvml
from counter_log import CounterLog
from loads import Load

import powerbench
from powerbench.campaign.rig import Rig, choose_rig
from powerbench.core.clock import HostClock
from powerbench.sensors.sampler import Sampler


def counted_power_w(rig: Rig, seconds: float) -> float:
    """From one update of the counter to another, with nothing read between."""
    handle = pynvml.nvmlDeviceGetHandleByUUID(rig.device.uuid)

    def next_update() -> tuple[float, float]:
        before = pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)
        while (now := pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)) == before:
            pass
        return time.perf_counter(), now / 1000

    start_s, start_j = next_update()
    time.sleep(seconds)
    end_s, end_j = next_update()
    return (end_j - start_j) / round(end_s - start_s, 1)


def idle_power(rig: Rig, state: str) -> None:
    watts: dict[bool, list[float]] = {False: [], True: []}
    for sampling in (False, True, True, False, False, True):
        sampler = Sampler(rig.sensor, rig.clock, lambda _: None)
        if sampling:
            sampler.start()
        watts[sampling].append(counted_power_w(rig, 2.5))
        sampler.stop()
    without, beside = (f"{fmean(watts[on]):.2f} W (SD {stdev(watts[on]):.2f})" for on in (False, True))
    print(f"idle, {state}: {without} without the sampler, {beside} with it")


class TimedClock(HostClock):
    """Notes when the sampler's thread is awake."""

    def __init__(self) -> None:
        self.passes_s: list[tuple[float, float]] = []

    def repeat(self, step: Callable[[], float | None]) -> Callable[[], None]:
        def timed() -> float | None:
            start_s, wait_s = time.perf_counter(), step()
            self.passes_s.append((start_s, time.perf_counter()))
            return wait_s

        return super().repeat(timed)


def launch_bound_loop(rig: Rig, seconds: float) -> None:
    """Each pass of the sampler is set against the moments beside it, since the loop's pace wanders by 2%."""
    import torch

    tensor, clock, stamps_s = torch.zeros(8, device="cuda"), TimedClock(), [time.perf_counter()]
    with Sampler(rig.sensor, clock, [].extend):
        while stamps_s[-1] - stamps_s[0] < seconds + 2:
            for _ in range(20):
                tensor.add_(1)
            stamps_s.append(time.perf_counter())
    passes_s = np.array([each for each in clock.passes_s if stamps_s[0] + 1.5 < each[0] < stamps_s[-1] - 0.5])
    start_s, end_s = passes_s[:, 0] - 0.002, passes_s[:, 1] + 0.002
    length_s = end_s - start_s
    edges_s = [start_s - length_s, start_s, end_s, end_s + length_s]
    before, during, after = np.diff(np.interp(edges_s, stamps_s, np.arange(len(stamps_s))), axis=0)
    lost_s = length_s * (1 - 2 * during / (before + after))
    slowdown, error = lost_s.sum() / seconds, 1.96 * lost_s.std() * len(lost_s) ** 0.5 / seconds
    rate = 20 * len(stamps_s) / (seconds + 2)
    print(f"a loop of {rate:,.0f} launches a second slows by {slowdown:.3%} ± {error:.3%}")


def lone_windows(count: int = 24) -> None:
    """A window that stands alone polls the counter rapidly. Each is set against the moments just before it."""
    import torch

    tensor = torch.zeros(8, device="cuda")

    def launches(seconds: float) -> int:
        done, end_s = 0, time.perf_counter() + seconds
        while time.perf_counter() < end_s:
            tensor.add_(1)
            done += 1
        return done

    slowdowns, opening_us = [], []
    for _ in range(count + 1):
        launches(0.28)
        before, start_s = launches(0.05), time.perf_counter()
        with powerbench.measure(sync=False):
            opening_us.append(1e6 * (time.perf_counter() - start_s))
            slowdowns.append(1 - launches(0.05) / before)
    slowdown, error = fmean(slowdowns[1:]), 1.96 * stdev(slowdowns[1:]) / count**0.5
    print(f"a lone window opens in {median(opening_us):,.0f} µs, and slows that loop by {slowdown:.1%} ± {error:.1%}")


def markers() -> None:
    from zeus.monitor import ZeusMonitor

    def ours() -> None:
        with powerbench.measure(sync=False):
            pass

    monitor = ZeusMonitor(gpu_indices=[0], cpu_indices=[], approx_instant_energy=True)

    def zeus() -> None:
        monitor.begin_window("marker", sync_execution=False)
        monitor.end_window("marker", sync_execution=False)

    for name, window, count in (("powerbench", ours, 100_000), ("Zeus", zeus, 100)):
        window()
        costs_us = []
        for _ in range(count):
            start_s = time.perf_counter()
            window()
            costs_us.append((time.perf_counter() - start_s) * 1e6 / 2)
        print(f"a marker, {name}: mean {fmean(costs_us):,.1f} µs, median {median(costs_us):,.1f} µs")


def sampler_cpu() -> None:
    with powerbench.measure(sync=False):
        time.sleep(0.5)
        start_s = time.process_time()
        time.sleep(12)
        print(f"the sampler takes {(time.process_time() - start_s) / 12:.2%} of one core")


def held_gil(rig: Rig, load: Load) -> None:
    inside = []

    def hog() -> None:
        for _ in range(10):
            with powerbench.measure(sync=False) as window:
                end_s = time.perf_counter() + 0.5
                while time.perf_counter() < end_s:
                    pass
            inside.append(window)

    with CounterLog(str(rig.device.uuid)) as counter, powerbench.measure(sync=False) as total:
        start_s, wait = time.perf_counter(), load.queue(3.0)
        time.sleep(0.5)
        usual_s = sys.getswitchinterval()
        sys.setswitchinterval(60)
        thread = threading.Thread(target=hog)
        thread.start()
        thread.join()
        sys.setswitchinterval(usual_s)
        wait()
        end_s = time.perf_counter()
    true_j = counter.isolated(start_s, end_s)[0]
    print(f"GIL held for 5 s: {total}, off the counter's {true_j:.1f} J by {total.energy_j / true_j - 1:+.2%}")
    for flag in (powerbench.Flag.SAMPLER_STALLED, powerbench.Flag.SENSOR_GAP):
        print(f"  {sum(flag in window.flags for window in inside)} of the 10 windows inside are flagged {flag}")


def main() -> None:
    rig = choose_rig("0", "cuda")
    print(f"{rig.device.name}, driver {rig.device.sensor.driver}")
    time.sleep(3)
    idle_power(rig, "no context")
    load = Load("pi", rig.open_backend())
    time.sleep(2)
    idle_power(rig, "context held")
    launch_bound_loop(rig, 20)
    lone_windows()
    sampler_cpu()
    markers()
    held_gil(rig, load)


if __name__ == "__main__":
    main()
