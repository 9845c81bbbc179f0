"""Shows how accurately many windows of one name are summed, and what recording them costs the program.

Usage: python scripts/benchmarks/bench_window_totals.py [SEED] [DEVICE]

The sums are simulated, and say nothing about hardware. The costs are measured, on DEVICE or else on `sim`.
"""

import random
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
import psutil
from bench_import import cost

import powerbench
from powerbench.core.device import POWER_SOURCES, Source
from powerbench.core.energy import Z95, Energy
from powerbench.core.flags import Flag
from powerbench.core.response import DEFAULT_MODEL
from powerbench.core.trace import Reading, Trace
from powerbench.core.window_table import RowKind, nested
from powerbench.energy.estimator import Estimator
from powerbench.energy.windows import DeviceWindows, ManyWindows, empty_curve
from powerbench.sensors.sampler import Sampler
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import SimGpu
from powerbench.sim.sensor import SimSensor
from powerbench.sim.spec import SimSpec

SHAPES = {
    "1 to 15 ms, with 0.1 to 1% between them": lambda draw: (
        s := draw.uniform(0.001, 0.015),
        s * draw.uniform(0.001, 0.01),
    ),
    "40 to 300 ms, as far apart": lambda draw: (draw.uniform(0.04, 0.3), draw.uniform(0.04, 0.3)),
    "2 to 20 ms, with other work between": lambda draw: (draw.uniform(0.002, 0.02), draw.uniform(0.002, 0.1)),
}
"""Each gives a window's seconds, and those until the next."""
MILLION = 1_000_000


def total(estimator: Estimator, marks_ns: Sequence[Sequence[int]], sources: tuple[Source, ...], most: int) -> Energy:
    """Return the summed energy of some windows of one name, as a stored run's is worked out."""
    start_ns, end_ns = np.array(marks_ns).T
    windows = nested([RowKind("step", (0,))], 0 * start_ns, 0 * start_ns - 1, start_ns, end_ns)
    curve = empty_curve(windows)
    curve.extend(estimator, int(end_ns.max()))
    on_device = DeviceWindows(windows, curve, 700.0)
    many = ManyWindows(start_ns, end_ns, DEFAULT_MODEL.best(sources), most)
    clusters = [estimator.energy(*cluster) for cluster in many.clusters]
    return on_device.summed(many.energy(curve, clusters, 700.0), *many.spans_ns, clusters)


def simulated(seed: int, shape: str, sources: tuple[Source, ...], seconds: float = 10.0) -> tuple[Energy, float]:
    """A sum and its true joules. The windows draw one power, and the time between them another."""
    draw, readings, marks_s = random.Random(seed), list[Reading](), []
    gpu = SimGpu(SimSpec(sources=sources, seed=seed), SimClock(), memory_s=1e6)
    gpu.hold_contexts(1)
    (window_s, gap_s), inside_w, between_w = SHAPES[shape](draw), draw.uniform(0, 500), draw.uniform(0, 500)

    def work(seconds: float, watts: float) -> tuple[float, float]:
        start_s, end_s = gpu.work(seconds * draw.uniform(0.9, 1.1), watts)
        gpu.clock.sleep(end_s - start_s)
        return start_s, end_s

    with Sampler(SimSensor(gpu), gpu.clock, readings.extend):
        gpu.clock.sleep(1)
        for _ in range(round(seconds / (window_s + gap_s))):
            marks_s.append(work(window_s, inside_w))
            work(gap_s, between_w)
        gpu.clock.sleep(2.5)
    marks_ns = [[gpu.origin_ns + round(t_s * 1e9) for t_s in each] for each in marks_s]
    true_j = sum(gpu.energy_j(end_s) - gpu.energy_j(start_s) for start_s, end_s in marks_s)
    return total(Estimator(Trace.from_readings(readings)), marks_ns, sources, draw.choice((4, 200))), true_j


def print_sums(seed: int) -> None:
    for name, sources in (("every source", POWER_SOURCES), ("no sample buffer", POWER_SOURCES[1:])):
        for shape in SHAPES:
            found = [simulated(seed + at, shape, sources) for at in range(100)]
            error = fmean(abs((each.energy_j or 0) / true_j - 1) for each, true_j in found)
            covered = fmean(abs((x.energy_j or 0) - true_j) <= Z95 * (x.sigma_j or 0) for x, true_j in found)
            flagged = fmean(Flag.WINDOW_TOO_SHORT in each.flags for each, _ in found)
            print(f"SIMULATED, {name}, {shape}: error {error:.2%}, covered {covered:.0%}, flagged {flagged:.0%}")


def print_cost(name: str, call: Callable[[], object]) -> None:
    call()
    before, tenths_s = psutil.Process().memory_info().rss, []
    for _ in range(10):
        start_s = time.perf_counter()
        for _ in range(MILLION // 10):
            call()
        tenths_s.append(time.perf_counter() - start_s)
    grown_mb = (psutil.Process().memory_info().rss - before) / 1e6
    print(f"{name}: {10 * tenths_s[0]:.1f} µs at first, {10 * tenths_s[-1]:.1f} µs at last, {grown_mb:.0f} MB more")


def print_cold_cost(device: str) -> None:
    """A step of real work leaves nothing of the marker in the CPU's caches."""
    heap, costs_ns = np.ones(1 << 24), []
    for _ in range(500):
        start_ns = time.perf_counter_ns()
        with powerbench.measure("step", device=device, sync=False) as window:
            began_ns = time.perf_counter_ns()
            heap += 1
            work_ns = time.perf_counter_ns() - began_ns
            window.count(steps=1)
        cost_ns = time.perf_counter_ns() - start_ns
        costs_ns.append((cost_ns - work_ns, cost_ns - window.duration_s * 1e9))
    whole_us, outside_us = np.median(costs_ns, axis=0) / 1000
    print(f"a recorded block that counts, after a pass over 128 MB: {whole_us:.0f} µs, {outside_us:.0f} outside it")


def print_costs(device: str) -> None:
    def block() -> None:
        with powerbench.measure("step", device=device, sync=False):
            pass

    print_cost("a million blocks", block)
    with tempfile.TemporaryDirectory() as folder:
        with powerbench.recording(Path(folder, "run"), device=device):
            print_cost("a million blocks, recorded", block)
        print(f"`show` of that run: {cost('-m', 'powerbench', 'show', Path(folder, 'run'))}")
        with powerbench.recording(Path(folder, "cold"), device=device):
            print_cold_cost(device)
    print_cost("a million decorated calls", powerbench.measure(device=device, sync=False)(lambda: None))


if __name__ == "__main__":
    print_costs(sys.argv[2] if sys.argv[2:] else "sim")
    print_sums(int(sys.argv[1]) if sys.argv[1:] else 1000)
