"""Shows the default Pi kernel's speed and energy on GPU 0 through each backend, beside a plain loop.

Usage: python scripts/benchmarks/bench_pi.py

The plain loop has Bench4GPU's generator, and runs through CuPy on the same grid and points. Rounds take the kernels in
turn. If Nsight Compute is installed, it then counts the default kernel's instructions, and leaves the clocks alone.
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


if __name__ == "__main__":
    main()
