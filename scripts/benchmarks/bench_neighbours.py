"""Shows whether a short trial's energy depends on the trial before it.

Usage: python scripts/benchmarks/bench_neighbours.py RUN [--device sim]

Short and long trials of four inputs are shuffled in one run. It measures only if RUN is not there yet.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import powerbench

PATTERNS = {"random": "random", "half zeros": "sparsity=0.5", "sorted": "sort-rows=1", "zeros": "sparsity=1"}
KINDS = ("long", "hungry", "thrifty")
COPIES, LONG_OPS = 6, 15_000
HEAD = """\
| inputs | after a hungry one | after a thrifty one | hungry, at equal temperature | thrifty, at equal temperature |
|---|---|---|---|---|"""


def measure(out: Path, device: str) -> None:
    tables = [
        {"experiment": f"{name} {copy}", "pattern": steps, "sms": "quarter"}
        | ({} if copy else {"iterations": LONG_OPS})
        for name, steps in PATTERNS.items()
        for copy in range(COPIES + 1)
    ]
    powerbench.run({"short_trials": True, "rounds": 4, "reference_every": 0, "gemm": tables}, device=device, out=out)


def changes(trials: pd.DataFrame, *conditions: pd.Series) -> list[list[str]]:
    """Each pattern's short trials against its long ones, in percent, with the conditions fitted beside them."""
    members = [(trials.pattern == name) & (trials.kind == kind) for name in PATTERNS for kind in KINDS]
    terms = np.column_stack([*members, *conditions]).astype(float)
    fit, (squares,), *_ = np.linalg.lstsq(terms, 100 * np.log(trials.energy_per_op_j))
    covariance = squares / (len(terms) - len(fit)) * np.linalg.inv(terms.T @ terms)

    def change(long: int, short: int) -> str:
        doubt = 1.98 * np.sqrt(covariance[long, long] + covariance[short, short] - 2 * covariance[long, short])
        return f"{fit[short] - fit[long]:+z.1f} ± {doubt:.1f}%"

    return [[change(at, at + 1), change(at, at + 2)] for at in range(0, len(members), len(KINDS))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--device", default="0")
    given = parser.parse_args()
    if not given.run.exists():
        measure(given.run, given.device)
    run = powerbench.load(given.run)
    trials = run.trials.sort_values("start_s")
    trials["pattern"] = trials.experiment.str.rsplit(n=1).str[0]
    trials["kind"] = np.where(trials.power_w.shift() > trials.power_w.mean(), "hungry", "thrifty")
    trials.loc[trials.experiment.str.endswith(" 0"), "kind"] = "long"
    trials = trials.iloc[1:][lambda each: each.pattern.isin(PATTERNS)]

    when = (trials.start_s + trials.duration_s / 2) / trials.start_s.max()
    warming, heat = (when, when**2, when**3), (trials.temp_c - trials.temp_c.mean()) / trials.power_w
    print("SIMULATED\n" * run.device["simulated"] + HEAD)
    for name, raw, level in zip(PATTERNS, changes(trials, *warming), changes(trials, *warming, heat), strict=True):
        print(f"| {' | '.join([name, *raw, *level])} |")


if __name__ == "__main__":
    main()
