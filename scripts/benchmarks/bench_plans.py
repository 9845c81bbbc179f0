"""Shows how fast and how repeatable the built-in plans are, and how much of the host they take.

Usage: python scripts/benchmarks/bench_plans.py DIRECTORY PLAN... [--device sim]

Each run is stored in DIRECTORY.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import powerbench

METERED = "--metered"


def metered_command() -> None:
    """The command line, which also prints the CPU time that the runner took."""
    from powerbench.campaign import prepare
    from powerbench.cli.main import main
    from powerbench.workloads.gemm.work import Gemm

    making_s, make, run = [], Gemm.of, prepare.run_plan

    def timed_make(*arguments: object) -> Gemm:
        start_s = time.thread_time()
        made = make(*arguments)
        making_s.append(time.thread_time() - start_s)
        return made

    def timed_run(*arguments: object) -> None:
        start_s, cpu_s = time.perf_counter(), time.process_time()
        run(*arguments)
        wall_s, inputs_s = time.perf_counter() - start_s, sum(making_s)
        cores = (time.process_time() - cpu_s - inputs_s) / wall_s
        print(f"trials: {wall_s:.1f} s, on {cores:.2f} cores and {inputs_s / wall_s:.2f} for inputs", file=sys.stderr)

    Gemm.of, prepare.run_plan = timed_make, timed_run
    sys.argv.remove(METERED)
    main()


def built_in(name: str, out: Path, device: str) -> None:
    start_s = time.perf_counter()
    subprocess.run([sys.executable, __file__, METERED, "run", name, "--device", device, "--out", out], check=True)
    print(f"\n`powerbench run {name}` took {time.perf_counter() - start_s:.1f} s")
    run = powerbench.load(out)
    loads = run.cells.dropna(subset="energy_per_op_j")
    halves = [(high - low) / (high + low) for low, high in loads.energy_per_op_ci_j]
    print(f"intervals of energy: median ±{np.median(halves):.2%}, widest ±{max(halves):.2%}")
    if len(reference := run.trials.query("experiment == 'reference'").energy_per_op_j):
        print(f"the reference's energy scatters by {reference.std() / reference.mean():.2%} in {len(reference)} trials")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("plans", nargs="+")
    parser.add_argument("--device", default="0")
    given = parser.parse_args()
    for plan in given.plans:
        built_in(plan, given.directory / plan, given.device)


if __name__ == "__main__":
    metered_command() if METERED in sys.argv else main()
