"""Shows how often `compare` finds a change between repeated runs of one plan.

Usage: python scripts/benchmarks/bench_compare.py [RUN ...]

With runs, every pair of them is compared. With none, pairs are made on a simulated GPU whose inlet temperature moves.
"""

import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import combinations
from pathlib import Path

from powerbench.campaign.plan_check import plan_from
from powerbench.campaign.prepare import prepare_on
from powerbench.campaign.rig import sim_rig
from powerbench.report.comparison import FIGURES, compare
from powerbench.results.derive import derive
from powerbench.results.records import RunResult
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import SimGpu
from powerbench.sim.spec import SimSpec
from powerbench.store.reader import open_run
from powerbench.workloads.gemm.entry import GemmEntry


def simulated_run(seed: int, **faults: float) -> RunResult:
    """Each has its own inputs and its own inlet. Seeds below 1,000 are the tests'."""
    entry = GemmEntry(["baseline", "5-bits-least", "11-sparsity"], points=5, size=128, sms=64)
    file = plan_from({"seed": seed, "rounds": 3, "short_trials": True, "idle": ["context"]}).with_entries(
        "gemm", [entry]
    )
    spec = SimSpec(seed=seed, **{"inlet_c": random.Random(seed).uniform(27, 33), **faults})
    with tempfile.TemporaryDirectory() as folder:
        prepared = prepare_on(sim_rig(SimGpu(spec, SimClock())), "gemm", file, Path(folder))
        prepared.carry_out(prepared.directory())
        return derive(open_run(Path(folder)))


def verdicts(a: RunResult, b: RunResult) -> Counter:
    changes = (getattr(cell, name) for cell in compare(a, b, 0.05).cells for name in FIGURES)
    return Counter(change.verdict for change in changes if change)


def simulated_pair(seed: int) -> Counter:
    return verdicts(simulated_run(seed), simulated_run(seed + 1))


def main() -> None:
    if paths := sys.argv[1:]:
        found = [verdicts(a, b) for a, b in combinations([derive(open_run(Path(path))) for path in paths], 2)]
    else:
        print("SIMULATED")
        with ProcessPoolExecutor() as processes:
            found = list(processes.map(simulated_pair, range(1000, 1400, 2)))
    false = sum(bool(each["higher"] or each["lower"]) for each in found)
    print(f"{false} of {len(found)} pairs have a false finding. All verdicts: {dict(sum(found, Counter()))}")


if __name__ == "__main__":
    main()
