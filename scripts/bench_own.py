"""How small a difference `bench` tells, how soon, and how often it finds one that is not there.

    python scripts/bench_own.py [--device sim] [--tries 60] [--repeats 5] [--peers]

On a GPU the pair is an fp16 product on random inputs, and the same with a few zeros: thin, so that it stays below the
cap, and square at the cap. With --peers, zeus.profile and Kernel Tuner's observer get the same pair and the same
seconds. They give no interval, so every tool is also judged by the scatter of its answers over the repeats.
On `sim` the true difference is 1%, and the figures say nothing about hardware.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import powerbench

Op = Callable[[], object]
BELOW, AT_CAP = "below the cap", "at the cap"
BUDGETS = ((BELOW, 5.0), (BELOW, 10.0), (AT_CAP, 15.0))
OUT_OF_REACH = 1e-5
"""A precision that has `bench` use all of its time."""
SIM_OP_S = 1e-3


def sim_pair(load: str) -> tuple[Op, Op]:
    """B takes 1% longer at the same power, which is 1% more energy at any temperature."""

    def op(seconds: float) -> Op:
        def call() -> None:
            pass

        call.sim_cost = seconds, 300.0 if load == BELOW else 800.0
        return call

    return op(SIM_OP_S), op(1.01 * SIM_OP_S)


def gpu_pair(load: str) -> tuple[Op, Op]:
    import torch

    # Few tiles keep most multiprocessors idle, and a long sum keeps the kernel longer than its launch.
    rows, k, zeros = (512, 32768, 0.01) if load == BELOW else (4096, 4096, 0.02)

    def op(steps: str) -> Op:
        a, b = (torch.from_numpy(powerbench.pattern(steps, (rows, k), "fp16", operand=x)).cuda() for x in "ab")
        if load == AT_CAP:
            return lambda: a @ b.T
        # A batch of one takes a kernel that does not split the sum over the chip.
        return lambda: torch.bmm(a[None], b.T[None])

    return op("sigma=1"), op(f"sigma=1, sparsity={zeros}")


def by_bench(a: Op, b: Op, seconds: float, device: str | None, precision: float = OUT_OF_REACH) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        run = powerbench.bench(
            {"a": a, "b": b}, device=device, out=Path(folder, "run"), precision=precision, max_s=seconds
        )
        cell = run.cells.iloc[1]
        return {
            "effect": cell.effect,
            "low": cell.effect_ci[0],
            "high": cell.effect_ci[1],
            "seconds": run.trials.end_s.max(),
            "capped": "power-capped" in cell["flags"],
        }


def peers() -> Iterator[tuple[str, Callable[[Op, float], float]]]:
    """Each gives one op's joules from so many seconds."""
    import torch
    from peers import KernelTuner
    from zeus.monitor import ZeusMonitor
    from zeus.profile import measure

    monitor = ZeusMonitor(gpu_indices=[0], cpu_indices=[])
    yield "zeus.profile, no cooling", lambda op, seconds: measure(op, monitor, seconds, 0.0).energy_per_iter
    yield (
        "zeus.profile, half cooling",
        lambda op, seconds: measure(op, monitor, seconds / 2, seconds / 2).energy_per_iter,
    )
    tuner = KernelTuner(f"GPU-{torch.cuda.get_device_properties(0).uuid}")

    def timed(op: Op, calls: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(calls):
            op()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000 / calls

    def by_tuner(op: Op, seconds: float) -> float:
        """As it tunes: the mean of seven timed launches, times the median power while the kernel repeats."""
        kernel_s = statistics.fmean(timed(op, 1) for _ in range(7))
        tuner.begin()
        timed(op, round(seconds / kernel_s))
        return tuner.end(kernel_s)

    yield "Kernel Tuner", by_tuner


def row(tool: str, effects: list[float], seconds: float, more: str = "") -> None:
    scatter = f"{statistics.stdev(effects):.3%}" if len(effects) > 1 else "-"
    print(f"  {tool:28} {statistics.fmean(effects):+8.3%}  SD {scatter:7} in {seconds:4.1f} s  {more}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device")
    parser.add_argument("--repeats", type=int, default=5, help="of each comparison of A and B")
    parser.add_argument("--tries", type=int, default=60, help="of a callable against itself, in each order")
    parser.add_argument("--peers", action="store_true")
    options = parser.parse_args()
    simulated = options.device == "sim"
    if simulated and options.peers:
        parser.error("the peers read a real GPU")
    pairs = {load: (sim_pair if simulated else gpu_pair)(load) for load in (BELOW, AT_CAP)}
    others, seeds = list(peers()) if options.peers else [], iter(range(10**9))
    print("SIMULATED: the true difference is +1%." if simulated else "B has zeros, and so costs a little less than A.")

    def bench(a: Op, b: Op, seconds: float, precision: float = OUT_OF_REACH) -> dict[str, float]:
        if simulated:
            os.environ["POWERBENCH_SIM"] = f'{{"seed": {next(seeds)}}}'
        return by_bench(a, b, seconds, options.device, precision)

    for load, seconds in BUDGETS:
        a, b = pairs[load]
        print(f"\nB against A, {load}, given {seconds:g} s")
        found = [bench(a, b, seconds) for _ in range(options.repeats)]
        half = statistics.median((each["high"] - each["low"]) / 2 for each in found)
        told, capped = sum(not x["low"] <= 0 <= x["high"] for x in found), sum(x["capped"] for x in found)
        more = f"± {half:.3%}; told in {told} of {len(found)}, capped in {capped}"
        row("powerbench", [x["effect"] for x in found], max(x["seconds"] for x in found), more)
        for name, joules in others:
            began_s, effects = time.monotonic(), []
            for _ in range(options.repeats):
                first_j = joules(a, seconds / 2)
                effects.append(joules(b, seconds / 2) / first_j - 1)
            row(name, effects, (time.monotonic() - began_s) / options.repeats)

    a = pairs[BELOW][0]
    twin = sim_pair(BELOW)[0] if simulated else lambda: a()
    print(f"\nA against itself, {BELOW}, given 5 s and the default precision")
    for order, pair in (("in order", (a, twin)), ("reversed", (twin, a))) if options.tries else ():
        found = [bench(*pair, 5.0, 0.005) for _ in range(options.tries)]
        wrong = sum(not each["low"] <= 0 <= each["high"] for each in found)
        row(
            order,
            [x["effect"] for x in found],
            max(x["seconds"] for x in found),
            f"different in {wrong} of {len(found)}",
        )


if __name__ == "__main__":
    main()
