"""Shows what recording 10 ms steps costs the loop of examples/train.py, and their total beside the energy counter.

Usage: python scripts/benchmarks/bench_recording.py [SECONDS] [KEEP]

It needs PyTorch and GPU 0 to itself, and takes 40 s and five times SECONDS. KEEP is a folder for the runs.
"""

import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from counter_log import CounterLog

import powerbench
from powerbench.meter.shared_sampler import POOL
from powerbench.meter.targets import find_targets
from powerbench.sensors import sampler
from powerbench.stats.intervals import t95

sys.path.append(str(Path(__file__).resolve().parents[2] / "examples"))
from train import WHERE, Model, train_step

STEP_S = 0.01
Step = Callable[[], object]
Loop = tuple[str, Step, bool, int]
"""Its name, its step, whether its windows synchronize, and the fewest steps that show how it runs."""


def trainer(layers: int, batch: int) -> Callable[[], torch.Tensor]:
    model = Model(layers).to(WHERE)
    return partial(train_step, model, torch.optim.AdamW(model.parameters(), lr=5e-4, fused=True), batch)


def seconds_each(step: Step, steps: int) -> float:
    torch.cuda.synchronize()
    start_s = time.perf_counter()
    for _ in range(steps):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start_s) / steps


def sized(make: Callable[[int], Callable[[], torch.Tensor]], size: int) -> Callable[[], torch.Tensor]:
    """Of a few trainers, the one whose step is nearest to 10 ms."""
    tried = {}
    while size not in tried and len(tried) < 5:
        seconds_each(step := make(size), 3)
        tried[size] = (step_s := seconds_each(step, 10)), step
        size = max(round(size * STEP_S / step_s), 1)
    return min(tried.values(), key=lambda each: abs(each[0] - STEP_S))[1]


def logging(step: Callable[[], torch.Tensor], every: int) -> Step:
    """Reading a loss waits for the GPU."""
    numbers = itertools.count(1)
    return lambda: step() if next(numbers) % every else step().item()


def marked(step: Step, sync: bool) -> powerbench.Measurement:
    with powerbench.measure("step", device=0, sync=sync) as window:
        step()
        window.count(steps=1)
    return window


@contextmanager
def samplers_paused() -> Iterator[None]:
    """A pass that falls due meanwhile is made afterwards."""
    sampler._pause_all()
    try:
        yield
    finally:
        sampler._resume_all()


def print_slowdown(name: str, step: Step, sync: bool, block: int, seconds: float, folder: Path) -> None:
    """Blocks of recorded steps alternate with blocks that have no marker and no sampler.

    A block must be well under 0.3 s, or the window after it stands alone, and is polled as a burst.
    """
    recorded, blocks_s, pairs = partial(marked, step, sync), [], round(seconds / (2 * block * STEP_S))
    with powerbench.recording(folder, device=0):
        running = POOL.samplers(("0",))[0].sampler
        seconds_each(recorded, 40)
        # All of its passes fall in half of the time, so at half the pace a recorded step meets as many as usual.
        with patch.object(running, "_tick_s", 2 * running._tick_s):
            for _ in range(pairs):
                with samplers_paused():
                    plain_s = seconds_each(step, block)
                blocks_s.append((plain_s, seconds_each(recorded, block)))
    plain_s, recorded_s = np.array(blocks_s).T
    slower = (recorded_s - plain_s) / plain_s.mean()
    half = t95(pairs - 1) * slower.std(ddof=1) / pairs**0.5
    print(f"{name}, sync={sync}: steps of {1e3 * plain_s.mean():.2f} ms are {slower.mean():.2%} ± {half:.2%} slower")
    np.savetxt(folder.with_suffix(".csv"), blocks_s, delimiter=",", header="plain_s,recorded_s", comments="")


def print_totals(loops: list[Loop], folder: Path, steps: int = 300) -> None:
    """Each loop runs between idle stretches, where another process's readings of the counter give its energy."""
    done = []
    with CounterLog(str(find_targets(["0"])[0].device.uuid)) as counter:
        for at, (_, step, sync, _) in enumerate(loops):
            with powerbench.recording(folder / f"total-{at}", device=0):
                with powerbench.measure("loop", device=0):
                    start_s, windows = time.perf_counter(), [marked(step, sync) for _ in range(steps)]
                done.append((start_s, time.perf_counter(), windows))
                time.sleep(0.6)
    for at, ((name, _, sync, _), (start_s, end_s, windows)) in enumerate(zip(loops, done, strict=True)):
        true_j, totals = counter.isolated(start_s, end_s)[0], powerbench.load(folder / f"total-{at}").window_totals
        loop, stored = (totals.set_index("name").loc[each] for each in ("loop", "step"))
        live_j = sum(each.energy_j for each in windows)
        print(
            f"{name}, sync={sync}: the counter rose {true_j:.1f} J. The loop's window is off by",
            f"{loop.energy_j / true_j - 1:+.2%}, the stored steps by {stored.energy_j / true_j - 1:+.2%} and the live",
            f"ones by {live_j / true_j - 1:+.2%}. {1 - stored.duration_s / loop.duration_s:.2%} of the time lies",
            f"outside the steps. Flags: {stored['flags'] or 'none'}",
        )


def main(seconds: float, folder: Path) -> None:
    device = find_targets(["0"])[0].device
    print(f"{device.name}, driver {device.sensor.driver}, PyTorch {torch.__version__}")
    # A slow host takes 10 ms to launch four layers, so only one layer leaves the GPU to set the pace.
    large, small = sized(partial(trainer, 1), 256), sized(partial(trainer, batch=1), 3)
    loops: list[Loop] = [
        ("bound by the GPU, reading every 100th loss", logging(large, 100), False, 10),
        ("bound by the GPU, reading each loss", logging(large, 1), False, 1),
        ("bound by the GPU, reading each loss", logging(large, 1), True, 1),
        ("bound by the host", small, True, 1),
        ("bound by the GPU, reading every 100th loss", logging(large, 100), True, 10),
    ]
    print_totals(loops, folder)
    for at, loop in enumerate(loops):
        print_slowdown(*loop, seconds, folder / f"slowdown-{at}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(float(sys.argv[1]) if sys.argv[1:] else 20, Path(sys.argv[2] if sys.argv[2:] else scratch))
