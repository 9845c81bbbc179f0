"""Shows the speed of every GEMM engine on GPU 0, at 2048³ on the whole chip, beside cuBLAS's fp32.

Usage: python scripts/benchmarks/bench_gemm.py

Each result is checked. Each engine is timed for about 20 ms, which is over before the power cap acts.
"""

import sys
import time
from contextlib import closing
from dataclasses import asdict

from powerbench.backends.discovery import all_devices
from powerbench.backends.program import Backend
from powerbench.campaign.drive import size_batch
from powerbench.campaign.rig import choose_rig
from powerbench.workloads.gemm.cell import GemmCell
from powerbench.workloads.gemm.engines import Engine, engines
from powerbench.workloads.gemm.work import Gemm

SIZE = 2048


def time_s(backend: Backend, engine: Engine) -> float:
    gemm = Gemm.of(GemmCell(experiment="1-gaussian-stddev", parameter=4, size=SIZE, **asdict(engine)), 1)
    with closing(backend.load(gemm)) as job:
        ops, _ = size_batch(job, 0.02)
        time.sleep(0.1)
        seconds = job.submit(ops)().seconds / ops
        gemm.check(job.output())
        gemm.prove(job)
    return seconds


def main() -> None:
    device, times_s = all_devices()[0], {}
    for name in device.backends:
        rig = choose_rig("0", name)
        with closing(rig.open_backend()) as backend:
            for engine in engines(name, rig.device):
                print(f"{name}: {engine.label}", file=sys.stderr, flush=True)
                times_s[name, engine] = time_s(backend, engine)
    cublas_s = times_s["cuda", Engine("fp32", "simt", "cublas", "fp32")]
    print(f"{device.name}, driver {device.sensor.driver}\n")
    print("| backend | GEMM | µs | 10¹² operations a second | of cuBLAS's fp32 |\n" + "|---" * 5 + "|")
    for (name, engine), seconds in times_s.items():
        rate = 2 * SIZE**3 / seconds / 1e12
        print(f"| {name} | {engine.label} | {1e6 * seconds:.1f} | {rate:.1f} | {cublas_s / seconds:.0%} |")


if __name__ == "__main__":
    main()
