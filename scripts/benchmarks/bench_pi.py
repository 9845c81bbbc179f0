"""Shows the default Pi kernel's speed and energy on GPU 0 through each backend, beside a plain loop.

Usage: python scripts/benchmarks/bench_pi.py

The plain loop has Bench4GPU's generator, and runs through CuPy on the same grid and points. Rounds take the kernels in
turn. If Nsight Compute is installed, it then counts the default kernel's instructions, and leaves the clocks alone.
A loop of known instructions tells how many issue slots a wide multiplication takes, which sets the kernel's bound.
"""

import csv
import math
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from statistics import fmean, stdev

import powerbench
from powerbench.backends.discovery import all_devices
from powerbench.campaign.drive import BATCH_S, Feed, size_batch
from powerbench.campaign.rig import choose_rig
from powerbench.workloads.pi.cell import PiCell
from powerbench.workloads.pi.planning import default_pi
from powerbench.workloads.pi.work import Pi

ROUNDS, SETTLE_S, COUNT_S = 3, 0.6, 1.0
PLAIN = """
extern "C" __global__ void plain(unsigned *inside, unsigned points) {
    unsigned item = blockIdx.x * blockDim.x + threadIdx.x, count = 0;
    unsigned z = 12345 + item * 4099, w = 65435 + item * 2039;
    auto uniform = [&] {
        z = 36969 * (z & 65535) + (z >> 16);
        w = 18000 * (w & 65535) + (w >> 16);
        return ((z << 16) + w) * 2.328306435e-10f;
    };
    for (unsigned i = 0; i < points; i++) {
        float x = uniform(), y = uniform();
        count += x * x + y * y < 1.0f;
    }
    inside[item] = count;
}
"""
WIDE_AND_FLOATS = """
extern "C" __global__ __launch_bounds__(1024) void mixed(unsigned *out, unsigned turns) {
    unsigned long long wide[4], addend = out[threadIdx.x + 1];
    addend |= addend << 40;
    float floats[4];
    for (int i = 0; i < 4; i++) floats[i] = wide[i] = out[threadIdx.x + 2 + i];
    __syncthreads();
    unsigned began = clock();
    _Pragma("unroll 1") for (; turns; turns--) {
        _Pragma("unroll") for (int i = 0; i < 128; i++) {
            wide[i % 4] = (unsigned long long)(unsigned)wide[i % 4] * (unsigned)(wide[i % 4] >> 32) + addend;
            for (int j = 0; j < FLOATS; j++) floats[i % 4] = fmaf(floats[i % 4], floats[i % 4], 0.5f);
        }
    }
    __syncthreads();
    out[0] = clock() - began;
    for (int i = 0; i < 4; i++) out[2048 + threadIdx.x] += wide[i] + (wide[i] >> 32) + __float_as_uint(floats[i]);
}
"""
"""Each step compiles to a wide multiplication with an addend, one move, and FLOATS multiply-adds."""
TURNS, STEPS_A_TURN, WARPS_A_SCHEDULER = 200, 128, 8
WIDE_A_POINT = 1.5
"""The default generator takes three steps for the four words of two points."""
METRICS = {
    "smsp__inst_executed.sum": "instructions",
    "smsp__issue_active.avg.pct_of_peak_sustained_active": "issue slots",
    "sm__pipe_alu_cycles_active.avg.pct_of_peak_sustained_active": "integer pipe",
    "sm__pipe_fmaheavy_cycles_active.avg.pct_of_peak_sustained_active": "multiplying pipe",
}
Figures = tuple[float, float, float]
"""Points a second, watts and MHz."""


def under_load(run_for: Callable[[float], float]) -> Figures:
    """`run_for` keeps the GPU busy for about so long, and returns its points a second."""
    with powerbench.measure(device=0):
        run_for(SETTLE_S)
        with powerbench.measure(device=0) as window:
            rate = run_for(COUNT_S)
        run_for(0.1)
    (energy,) = window.devices.values()
    return rate, energy.power_w, energy.sm_mhz


def ours(cell: PiCell, name: str) -> Figures:
    pi = Pi(cell, 1)
    with closing(choose_rig("0", name).open_backend()) as backend, closing(backend.load(pi)) as job:
        ops, batch_s = size_batch(job, BATCH_S)

        def run_for(seconds: float) -> float:
            feed = Feed(job, ops, batch_s)
            feed.queue_seconds(seconds)
            feed.drain()
            return cell.samples * ops * len(feed.spans) / sum(span.seconds for span in feed.spans)

        figures = under_load(run_for)
        pi.check(job.output())
    return figures


def plain(cell: PiCell) -> Figures:
    import cupy

    kernel, inside, each = cupy.RawKernel(PLAIN, "plain"), cupy.empty(cell.jobs, "uint32"), cell.samples // cell.jobs

    def seconds_of(ops: int) -> float:
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        for _ in range(ops):
            kernel((cell.groups,), (cell.group_size,), (inside, cupy.uint32(each)))
        end.record()
        end.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, end)) / 1e3

    op_s = min(seconds_of(5), seconds_of(5)) / 5
    figures = under_load(lambda s: (ops := math.ceil(s / op_s)) * each * cell.jobs / seconds_of(ops))
    assert abs(4 * int(inside.get().sum()) / each / cell.jobs - math.pi) < 1e-3
    return figures


def wide_multiplication_slots() -> float:
    """Return the cycles that a wide multiplication adds to the other instructions of a loop, which take one each."""
    import cupy

    slots = []
    for floats in (0, 1, 2):
        out = cupy.ones(4096, "uint32")
        kernel = cupy.RawKernel(WIDE_AND_FLOATS, "mixed", options=(f"-DFLOATS={floats}",))
        kernel((1,), (1024,), (out, cupy.uint32(TURNS)))
        cycles = int(out.get()[0]) / (TURNS * STEPS_A_TURN * WARPS_A_SCHEDULER)
        print(f"A wide multiplication and {1 + floats} other instructions take {cycles:.2f} cycles.")
        slots.append(cycles - 1 - floats)
    return min(slots)


def profile() -> dict[str, float]:
    command = ["ncu", "--clock-control", "none", "--csv", "-k", "pi", "-s", "1", "-c", "1", "--metrics"]
    done = subprocess.run(
        [*command, ",".join(METRICS), sys.executable, __file__, "once"], capture_output=True, text=True
    )
    rows = csv.DictReader(line for line in done.stdout.splitlines() if line.startswith('"'))
    found = {METRICS[row["Metric Name"]]: float(row["Metric Value"].replace(",", "")) for row in rows}
    return found or sys.exit(f"ncu failed: {done.stdout[-500:]}{done.stderr[-500:]}")


def main() -> None:
    rig = choose_rig("0", "cuda")
    cell = default_pi(rig)
    if sys.argv[1:] == ["once"]:
        with closing(rig.open_backend()) as backend, closing(backend.load(Pi(cell, 1))) as job:
            job.submit(1)()
        return
    backends = all_devices()[0].backends
    contenders = {"plain kernel": partial(plain, cell)} | {name: partial(ours, cell, name) for name in backends}
    rounds = [{name: measure() for name, measure in contenders.items()} for _ in range(ROUNDS)]
    print(f"{rig.device.name}, driver {rig.device.sensor.driver}; {cell.groups} groups of {cell.group_size}\n")
    print("| kernel | 10¹² points a second | against the plain kernel | W | pJ a point | MHz |\n" + "|---" * 6 + "|")
    for name in contenders:
        rates, watts, mhz = zip(*(each[name] for each in rounds), strict=True)
        rate, ratio = fmean(rates), fmean(rates) / fmean(each["plain kernel"][0] for each in rounds)
        print(
            f"| {name} | {rate / 1e12:.3f} ± {stdev(rates) / 1e12:.3f} | {ratio:.2f}× | {fmean(watts):.0f} "
            f"| {1e12 * fmean(watts) / rate:.0f} | {fmean(mhz):.0f} |"
        )
    if shutil.which("ncu"):
        found, (rate, _, mhz) = profile(), rounds[-1]["cuda"]
        a_point = 32 * found.pop("instructions") / cell.samples
        limit = rig.device.lanes * mhz * 1e6 / a_point
        print(f"\n{a_point:.2f} instructions a point, so the issue limit is {limit:.3g} points a second.")
        busy = ", ".join(f"{name} {share:.0f}%" for name, share in found.items())
        print(f"The kernel reaches {rate / limit:.0%} of that. Busy: {busy}.")
        slots_a_point = a_point + WIDE_A_POINT * (wide_multiplication_slots() - 1)
        bound = limit * a_point / slots_a_point
        print(
            f"A point takes {slots_a_point:.2f} issue slots, and the kernel reaches {rate / bound:.0%} of that bound."
        )


if __name__ == "__main__":
    main()
