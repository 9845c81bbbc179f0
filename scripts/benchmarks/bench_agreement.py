"""Shows how the default plan on GPU 0 agrees with the energy counter, nvidia-smi and PyTorch's timing.

Usage: python scripts/benchmarks/bench_agreement.py RUN_DIRECTORY

It needs PyTorch.
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

import numpy as np
from counter_log import CounterLog, SmiLog

from powerbench.campaign.rig import choose_rig
from powerbench.core.plan import Plan
from powerbench.results.derive import derive
from powerbench.store.reader import open_run
from powerbench.workloads.gemm.cell import GemmCell
from powerbench.workloads.gemm.work import Gemm
from powerbench.workloads.idle.cell import IdleCell

WITH_LONG_TRIALS = """
import sys, powerbench
from powerbench.campaign.built_in import BUILT_IN
powerbench.run(BUILT_IN["quick"] | {"short_trials": False}, out=sys.argv[1], device=sys.argv[2])
"""
"""nvidia-smi averages over a second, so it cannot judge a shorter trial."""


def torch_time_s(cell: GemmCell, plan: Plan) -> float:
    """The same product in a CUDA graph, with the same pauses, settling and counting."""
    import torch

    times_s = []
    for seed in range(plan.rounds):
        work = Gemm.of(cell, seed)
        a, b = torch.from_numpy(work.a).cuda(), torch.from_numpy(work.b).cuda()
        torch.mm(a, b.T, out_dtype=torch.float32)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(500):
                torch.mm(a, b.T, out_dtype=torch.float32)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        time.sleep(0.1)
        for seconds in (0.05, plan.settle_s, plan.count_s):
            replays = round(seconds / times_s[-1] / 500) if seconds > 0.05 else 3
            start.record()
            for _ in range(replays):
                graph.replay()
            end.record()
            end.synchronize()
            times_s.append(start.elapsed_time(end) / 1000 / replays / 500)
    return fmean(times_s[2::3])


def kernel_share(cell: GemmCell) -> float:
    """The share of the time in which one of our GEMM kernels runs, as CUPTI sees it."""
    from torch.profiler import ProfilerActivity, profile

    job = choose_rig("0", "cuda").open_backend().load(Gemm.of(cell, 0))
    job.submit(700)()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for wait in [job.submit(700) for _ in range(6)]:
            wait()
    kernels = sorted((e.time_range.start, e.time_range.end) for e in profiler.events() if e.device_type.name == "CUDA")
    starts, ends = np.array(kernels[700:]).T
    return float(1 - np.maximum(starts[1:] - np.maximum.accumulate(ends)[:-1], 0).sum() / (ends[-1] - starts[0]))


def main() -> None:
    path, uuid = Path(sys.argv[1]), str(choose_rig("0", "cuda").device.uuid)
    with CounterLog(uuid) as counter, SmiLog(uuid) as smi:
        subprocess.run([sys.executable, "-c", WITH_LONG_TRIALS, path, "0"], check=True)

    result = derive(open_run(path))
    plan, rows = result.manifest.plan, []
    print("| cell | powerbench | counter | nvidia-smi | µs a GEMM | PyTorch | kernels run |\n" + "|---" * 7 + "|")
    for index, summary in result.cells.items():
        if isinstance(cell := plan.cells[index], IdleCell):
            continue
        windows_s = [(t.trial.start_ns / 1e9, t.trial.end_ns / 1e9) for t in result.trials if t.trial.cell == index]
        counter_w = fmean(
            np.diff(np.interp(each, counter.t_s, counter.energy_j))[0] / np.ptp(each) for each in windows_s
        )
        # Its value covers the second before its last update, which is 50 ms old on average.
        smi_w = fmean(np.interp(end_s + 0.05, smi.t_s, smi.average_w) for _, end_s in windows_s)
        row = [cell.label() + (" (capped)" if "power-capped" in summary.flags else ""), f"{summary.power_w:.1f} W"]
        row += [f"{watts:.1f} ({summary.power_w / watts - 1:+.2%})" for watts in (counter_w, smi_w)]
        if isinstance(cell, GemmCell):
            ours_s, theirs_s = summary.time_per_op_s, torch_time_s(cell, plan)
            row += [f"{1e6 * ours_s:.2f}", f"{1e6 * theirs_s:.2f} ({ours_s / theirs_s - 1:+.1%})", cell]
        rows.append(row)
    # The profiler stays attached once it has run, so it comes after all timing.
    for row in rows:
        cells = [f"{kernel_share(each):.1%}" if isinstance(each, GemmCell) else each for each in row]
        print("| " + " | ".join(cells + [""] * (7 - len(cells))) + " |")


if __name__ == "__main__":
    main()
