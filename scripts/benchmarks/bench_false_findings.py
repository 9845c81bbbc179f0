"""Shows how often a sweep with no true effect is said to have one, on a simulated GPU that heats and drifts.

Usage: python scripts/benchmarks/bench_false_findings.py [RUNS]
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean

from powerbench.campaign.plan_check import plan_from
from powerbench.campaign.prepare import prepare_on
from powerbench.campaign.rig import sim_rig
from powerbench.results.derive import derive
from powerbench.results.records import RunResult
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import SimGpu
from powerbench.sim.spec import SimSpec
from powerbench.store.reader import open_run
from powerbench.workloads.gemm.entry import GemmEntry


def null_run(seed: int, **keys: float) -> RunResult:
    """Power climbs by about a fifth while it runs. Seeds below 1,000 are the tests'."""
    entry = GemmEntry(["baseline", "8-sort-rows", "11-sparsity", "14-bits-least-zeros"], points=6, size=16, sms=132)
    file = plan_from({"seed": seed, "rounds": 3, "short_trials": True, "reference_every": 5} | keys).with_entries(
        "gemm", [entry]
    )
    spec = SimSpec(seed=seed, toggle_w=0, heating_w_per_c=8, drift_w_per_s=0.3 * (seed % 3 - 1))
    with tempfile.TemporaryDirectory() as folder:
        prepared = prepare_on(sim_rig(SimGpu(spec, SimClock())), "gemm", file, Path(folder))
        prepared.carry_out(prepared.directory())
        return derive(open_run(Path(folder)))


def findings(seed: int) -> dict[str, list[bool]]:
    result = null_run(seed)
    cells = [cell for cell in result.cells.values() if cell.effect_ci]
    return {
        "cells with an effect": [not cell.effect_ci[0] <= 0 <= cell.effect_ci[1] for cell in cells],
        "sweeps with an effect": [not each.effect_ci[0] <= 0 <= each.effect_ci[1] for each in result.experiments],
        "sweeps with a trend": [each.trend != "none found" for each in result.experiments],
    }


def main() -> None:
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    with ProcessPoolExecutor() as processes:
        found = list(processes.map(findings, range(1000, 1000 + runs)))
    print(f"SIMULATED: {runs} runs")
    for kind in found[0]:
        verdicts = [verdict for run in found for verdict in run[kind]]
        print(f"{kind}: {fmean(verdicts):.1%} of {len(verdicts)}")


if __name__ == "__main__":
    main()
