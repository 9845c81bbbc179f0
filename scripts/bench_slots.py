"""How fast and how repeatable the built-in plans are, and whether a short trial depends on the one before it.

Usage: python scripts/bench_slots.py DIRECTORY PART... [--device sim]
A part is a plan's name, or `neighbours`. Each is stored in DIRECTORY.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import powerbench

PATTERNS = {"random": "random", "half zeros": "sparsity=0.5", "sorted": "sort-rows=1", "zeros": "sparsity=1"}
COPIES, LONG_OPS = 6, 15_000
METERED = "--metered"


def metered_command() -> None:
    """The command line, which also prints the CPU time that the runner took."""
    from powerbench.campaign.runner import Runner
    from powerbench.cli.main import main
    from powerbench.workloads.gemm.work import Gemm

    making_s, make, run = [], Gemm.of, Runner.run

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

    Gemm.of, Runner.run = timed_make, timed_run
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


def neighbours(out: Path, device: str) -> None:
    """Short and long trials of each pattern, shuffled in one run. The card's warming is fitted as a curve in time."""
    tables = [
        {"experiment": f"{name} {copy}", "pattern": steps, "sms": "quarter"}
        | ({} if copy else {"iterations": LONG_OPS})
        for name, steps in PATTERNS.items()
        for copy in range(COPIES + 1)
    ]
    plan = {"short_trials": True, "rounds": 4, "reference_every": 0, "gemm": tables}
    trials = powerbench.run(plan, device=device, out=out).trials.sort_values("start_s")
    trials["pattern"] = trials.experiment.str.rsplit(n=1).str[0]
    trials["kind"] = np.where(trials.power_w.shift() > trials.power_w.mean(), "hungry", "thrifty")
    trials.loc[trials.experiment.str.endswith(" 0"), "kind"] = "long"
    trials = trials.iloc[1:][lambda each: each.pattern.isin(PATTERNS)]

    groups = [(name, kind) for name in PATTERNS for kind in ("long", "hungry", "thrifty")]
    members = [(trials.pattern == name) & (trials.kind == kind) for name, kind in groups]
    when = (trials.start_s + trials.duration_s / 2) / trials.start_s.max()
    terms = np.column_stack([*members, when, when**2, when**3]).astype(float)
    fit, (squares,), *_ = np.linalg.lstsq(terms, np.log(trials.energy_per_op_j))
    covariance = squares / (len(terms) - len(fit)) * np.linalg.inv(terms.T @ terms)
    print("\n| inputs | a long trial | short, after a hungry one | short, after a thrifty one |\n|---|---|---|---|")
    for name in PATTERNS:
        at, row = groups.index((name, "long")), []
        for short in (at + 1, at + 2):
            doubt = 1.98 * np.sqrt(covariance[at, at] + covariance[short, short] - 2 * covariance[at, short])
            row.append(f"{fit[short] - fit[at]:+.2%} ± {doubt:.2%}")
        print(f"| {name} | {trials.power_w[members[at]].mean():.0f} W | {' | '.join(row)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("parts", nargs="+")
    parser.add_argument("--device", default="0")
    given = parser.parse_args()
    for part in given.parts:
        if part == "neighbours":
            neighbours(given.directory / part, given.device)
        else:
            built_in(part, given.directory / part, given.device)


if __name__ == "__main__":
    metered_command() if METERED in sys.argv else main()
