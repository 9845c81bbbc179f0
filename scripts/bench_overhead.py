"""What measuring costs the measured program, on GPU 0. Needs PyTorch and Zeus, and takes about two minutes."""

import sys
import threading
import time
from statistics import fmean, median, stdev

import pynvml
from counter_log import CounterLog
from loads import Load

import powerbench
from powerbench.campaign.rig import Rig, choose_rig
from powerbench.sensors.sampler import Sampler

_CYCLE_S = 0.4618
"""The sampler's longest common period but for the process list, so that every stretch holds the same work."""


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


def launch_bound_loop(rig: Rig, pairs: int) -> None:
    import torch

    tensor = torch.zeros(8, device="cuda")

    def launches_per_s() -> float:
        count, start_s = 0, time.perf_counter()
        while time.perf_counter() - start_s < _CYCLE_S:
            for _ in range(100):
                tensor.add_(1)
            count += 100
        return count / (time.perf_counter() - start_s)

    slowdowns = []
    with Sampler(rig.sensor, rig.clock, [].extend) as sampler:
        launches_per_s()
        for _ in range(pairs):
            sampler.pause()
            alone = launches_per_s()
            sampler.resume()
            slowdowns.append(1 - launches_per_s() / alone)
    error = 1.96 * stdev(slowdowns) / len(slowdowns) ** 0.5
    print(f"a loop of {alone:,.0f} launches a second slows by {fmean(slowdowns):.2%} ± {error:.2%} ({pairs} pairs)")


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
    launch_bound_loop(rig, int(sys.argv[1]) if len(sys.argv) > 1 else 60)
    sampler_cpu()
    markers()
    held_gil(rig, load)


if __name__ == "__main__":
    main()
