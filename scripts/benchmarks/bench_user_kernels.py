"""Shows how small a difference `bench` detects, how soon, and how often it finds one that is not there.

Usage: python scripts/benchmarks/bench_user_kernels.py [--device sim] [--repeats 4] [--tries 60] [--keep DIR]

A launches one kernel 100 times, and B launches it 101 times on the same arrays, so B truly costs 1% more. Below the cap
the kernel is an fp32 sum, and at the cap an fp16 product. zeus.profile and Kernel Tuner's observer get the same pair
and the same seconds, and watch the same launches. They give no interval, so each tool is also judged by its error.
On `sim` there are no peers, and the figures say nothing about hardware.
"""

import argparse
import math
import os
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from statistics import fmean, median, stdev
from typing import NamedTuple

import powerbench

Op = Callable[[], object]
BELOW, AT_CAP = "below the cap", "at the cap"
LAUNCHES, TRUE_EFFECT = 100, 0.01
BUDGETS = ((BELOW, 5.0, None), (BELOW, 10.0, 0.0015), (AT_CAP, 15.0, 0.003))
"""The load, its seconds, and the interval that is aimed for. The peers run where there is one."""
OUT_OF_REACH = 1e-5
"""A precision that has `bench` use all of its time."""


class Answer(NamedTuple):
    """One comparison of B with A."""

    effect: float
    seconds: float
    interval: tuple[float, float] = (-math.inf, math.inf)
    flags: frozenset[str] = frozenset()

    def covers(self, effect: float) -> bool:
        return self.interval[0] <= effect <= self.interval[1]


def sim_op(load: str, launches: int, _zeros: float) -> Op:
    def op() -> None:
        pass

    op.sim_cost = launches * 1e-4, 300.0 if load == BELOW else 800.0
    return op


class GpuOps:
    """Ops with the same inputs share their arrays, since where an array lies changes its cost."""

    def __init__(self) -> None:
        self._arrays: dict[tuple[str, float], list] = {}

    def __call__(self, load: str, launches: int, zeros: float) -> Op:
        import torch

        kernel, dtype = (torch.add, "fp32") if load == BELOW else (torch.mm, "fp16")
        if (load, zeros) not in self._arrays:
            made = (powerbench.pattern(f"sigma=1, sparsity={zeros}", (4096, 4096), dtype, operand=x) for x in "abb")
            self._arrays[load, zeros] = [torch.from_numpy(each).cuda() for each in made]
        a, b, out = self._arrays[load, zeros]

        def op() -> object:
            for _ in range(launches):
                kernel(a, b, out=out)
            return out

        return op


class Bench:
    """Stores each comparison in a folder of its own."""

    def __init__(self, device: str | None, folder: Path) -> None:
        self._device, self._folder, self._numbers = device, folder, count()

    def __call__(self, ops: dict[str, Op], seconds: float, **options: float) -> Answer:
        number = next(self._numbers)
        if self._device == "sim":
            os.environ["POWERBENCH_SIM"] = f'{{"seed": {number}}}'
        run = powerbench.bench(ops, device=self._device, out=self._folder / f"{number:03}", max_s=seconds, **options)
        if run.failures:
            raise SystemExit(f"An op failed: {run.failures}")
        flags = frozenset(flag for each in run.cells["flags"] for flag in each) - {"precision-not-reached"}
        return Answer(run.cells.effect[1], run.trials.end_s.max(), run.cells.effect_ci[1], flags)


class Peers:
    """zeus.profile runs each op in turn, while Kernel Tuner's observer reads the power."""

    def __init__(self, cooling: float) -> None:
        import torch
        from peers import KernelTuner
        from zeus.monitor import ZeusMonitor

        self._cooling = cooling
        self._monitor = ZeusMonitor(gpu_indices=[0], cpu_indices=[])
        self._tuner = KernelTuner(f"GPU-{torch.cuda.get_device_properties(0).uuid}")

    def __call__(self, a: Op, b: Op, seconds: float) -> dict[str, Answer]:
        began_s = time.monotonic()
        first, second = self._joules(a, seconds / 2), self._joules(b, seconds / 2)
        return {tool: Answer(second[tool] / first[tool] - 1, time.monotonic() - began_s) for tool in first}

    def _joules(self, op: Op, seconds: float) -> dict[str, float]:
        from zeus.profile import measure

        time.sleep(seconds * self._cooling)
        # As Kernel Tuner tunes: the mean of seven timed calls, times the median power while the op repeats.
        op_s = fmean(self._timed_s(op) for _ in range(7))
        self._tuner.begin()
        # Its default of 100 calls to calibrate is meant for ops of one launch.
        zeus = measure(op, self._monitor, seconds * (1 - self._cooling), 0.0, num_calibration_iterations=10)
        return {"Kernel Tuner": self._tuner.end(op_s), "zeus.profile": zeus.energy_per_iter}

    @staticmethod
    def _timed_s(op: Op) -> float:
        import torch

        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        op()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000


def row(name: str, answers: list[Answer], truth: float | None, more: str = "") -> None:
    effects = [each.effect for each in answers]
    scatter = f"{stdev(effects):.3%}" if len(effects) > 1 else "-"
    error = "-" if truth is None else f"{math.sqrt(fmean((each - truth) ** 2 for each in effects)):.3%}"
    seconds, flags = max(each.seconds for each in answers), sorted({flag for each in answers for flag in each.flags})
    said = f"  {name:13} {fmean(effects):+.3%}, SD {scatter}, RMS error {error}, in {seconds:.1f} s"
    print("; ".join(filter(None, (said, more, ", ".join(flags)))), flush=True)


def differences(bench: Bench, peers: Peers | None, make: Callable[..., Op], repeats: int, zeros: float) -> None:
    truth = None if zeros else TRUE_EFFECT
    for load, seconds, aim in BUDGETS:
        a, b = make(load, LAUNCHES, 0.0), make(load, LAUNCHES + (0 if zeros else 1), zeros)
        print(f"\nB against A, {load}, given {seconds:g} s" + (f", aiming for ± {aim:.2%}" if aim else ""))
        ours, theirs = [], []
        for _ in range(repeats):
            ours.append(bench({"a": a, "b": b}, seconds, precision=OUT_OF_REACH))
            if peers and aim:
                theirs.append(peers(a, b, seconds))
        halves = [(each.interval[1] - each.interval[0]) / 2 for each in ours]
        more = f"± {median(halves):.3%} (widest {max(halves):.3%}); told in {sum(not x.covers(0) for x in ours)}"
        more += "" if truth is None else f" and covered in {sum(x.covers(truth) for x in ours)}"
        row("powerbench", ours, truth, f"{more} of {repeats}")
        for tool in theirs[0] if theirs else ():
            row(tool, [each[tool] for each in theirs], truth)


def against_itself(bench: Bench, op: Op, tries: int) -> None:
    print(f"\nA against itself, {BELOW}, given 5 s and the default precision", flush=True)
    found: dict[str, list[Answer]] = {"ab": [], "ba": []}
    for order in (["ab", "ba"] * tries)[:tries]:
        found[order].append(bench(dict.fromkeys(order, op), 5.0))
    for name, answers in (("in order", found["ab"]), ("reversed", found["ba"]), ("all", found["ab"] + found["ba"])):
        if answers:
            row(name, answers, 0.0, f"different in {sum(not each.covers(0) for each in answers)} of {len(answers)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["sim"], help="in place of the first GPU")
    parser.add_argument("--repeats", type=int, default=4, help="of each comparison of A and B: about a minute each")
    parser.add_argument("--tries", type=int, default=60, help="of A against itself, half reversed: about 4.5 s each")
    parser.add_argument("--zeros", type=float, default=0.0, help="B has this share of zeros, and no launch more")
    parser.add_argument("--cooling", type=float, default=0.0, help="the share of the peers' time that the GPU rests")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    options = parser.parse_args()
    if options.device and options.zeros:
        parser.error("--zeros needs a GPU")
    make, began_s = sim_op if options.device else GpuOps(), time.monotonic()
    if options.device:
        print("SIMULATED: these figures come from a model.")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.device, options.keep or Path(scratch))
        if options.repeats:
            peers = None if options.device or options.no_peers else Peers(options.cooling)
            differences(bench, peers, make, options.repeats, options.zeros)
        if options.tries:
            against_itself(bench, make(BELOW, LAUNCHES, 0.0), options.tries)
    print(f"\nThis took {time.monotonic() - began_s:.0f} s.")


if __name__ == "__main__":
    main()
