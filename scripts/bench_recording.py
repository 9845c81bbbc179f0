"""What recording 10 ms steps costs the loop of examples/train.py, and their total beside the energy counter.

Usage: python scripts/bench_recording.py [PAIRS] [KEEP]

It needs PyTorch and GPU 0 to itself, and takes 20 s, and 1.6 s for each of PAIRS. KEEP is a folder for the runs.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from counter_log import CounterLog

import powerbench
from powerbench.meter.targets import find_targets
from powerbench.sensors import sampler
from powerbench.stats.intervals import t95

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))
from train import WHERE, Model, train_step

STEP_S, BLOCK = 0.01, 20
Step = Callable[[], object]


def trainer(layers: int, batch: int) -> Callable[[], torch.Tensor]:
    model = Model(layers).to(WHERE)
    return partial(train_step, model, torch.optim.AdamW(model.parameters(), lr=5e-4, fused=True), batch)


def seconds_each(step: Step, steps: int = BLOCK) -> float:
    torch.cuda.synchronize()
    start_s = time.perf_counter()
    for _ in range(steps):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start_s) / steps


def sized(make: Callable[[int], Callable[[], torch.Tensor]], size: int) -> Callable[[], torch.Tensor]:
    """The trainer whose step takes 10 ms."""
    for _ in range(3):
        seconds_each(step := make(size), 3)
        size = max(round(size * STEP_S / seconds_each(step, 10)), 1)
    return step


def marked(step: Step, sync: bool) -> powerbench.Measurement:
    with powerbench.measure("step", device=0, sync=sync) as window:
        step()
        window.count(steps=1)
    return window


@contextmanager
def samplers_paused() -> Iterator[None]:
    """A pass that falls due meanwhile is made afterwards, so the recorded blocks get more than their share."""
    sampler._pause_all()
    try:
        yield
    finally:
        sampler._resume_all()


def print_slowdown(name: str, step: Step, sync: bool, pairs: int, folder: Path) -> None:
    """Blocks of recorded steps alternate with blocks that have no marker and no sampler."""
    recorded, blocks_s = partial(marked, step, sync), []
    with powerbench.recording(folder, device=0):
        seconds_each(recorded, 2 * BLOCK)
        for _ in range(pairs):
            with samplers_paused():
                plain_s = seconds_each(step)
            blocks_s.append((plain_s, seconds_each(recorded)))
    plain_s, recorded_s = np.array(blocks_s).T
    slower = (recorded_s - plain_s) / plain_s.mean()
    half = t95(pairs - 1) * slower.std(ddof=1) / pairs**0.5
    print(f"{name}, sync={sync}: steps of {1e3 * plain_s.mean():.2f} ms are {slower.mean():.2%} ± {half:.2%} slower")
    np.savetxt(folder.with_suffix(".csv"), blocks_s, delimiter=",", header="plain_s,recorded_s", comments="")


def print_totals(loops: list[tuple[str, Step, bool]], folder: Path, steps: int = 300) -> None:
    """Each loop runs between idle stretches, where another process's readings of the counter give its energy."""
    done = []
    with CounterLog(str(find_targets(["0"])[0].device.uuid)) as counter:
        for at, (_, step, sync) in enumerate(loops):
            with powerbench.recording(folder / f"total-{at}", device=0):
                with powerbench.measure("loop", device=0):
                    start_s, windows = time.perf_counter(), [marked(step, sync) for _ in range(steps)]
                done.append((start_s, time.perf_counter(), windows))
                time.sleep(0.6)
    for at, ((name, _, sync), (start_s, end_s, windows)) in enumerate(zip(loops, done, strict=True)):
        true_j, totals = counter.isolated(start_s, end_s)[0], powerbench.load(folder / f"total-{at}").window_totals
        loop, stored = (totals.set_index("name").loc[each] for each in ("loop", "step"))
        live_j = sum(each.energy_j for each in windows)
        print(
            f"{name}, sync={sync}: the counter rose {true_j:.1f} J. The loop's window is off by",
            f"{loop.energy_j / true_j - 1:+.2%}, the stored steps by {stored.energy_j / true_j - 1:+.2%} and the live",
            f"ones by {live_j / true_j - 1:+.2%}. {1 - stored.duration_s / loop.duration_s:.2%} of the time lies",
            f"outside the steps. Flags: {stored['flags'] or 'none'}",
        )


def main(pairs: int, folder: Path) -> None:
    device = find_targets(["0"])[0].device
    print(f"{device.name}, driver {device.sensor.driver}, PyTorch {torch.__version__}")
    large, small = sized(partial(trainer, 4), 128), sized(partial(trainer, batch=1), 8)
    loops: list[tuple[str, Step, bool]] = [
        ("bound by the GPU, reading each loss", lambda: large().item(), True),
        ("bound by the GPU, never waiting", large, False),
        ("bound by the host", small, True),
        ("bound by the GPU, never waiting", large, True),
    ]
    print_totals(loops[:3], folder)
    for at, loop in enumerate(loops):
        print_slowdown(*loop, pairs, folder / f"slowdown-{at}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 40, Path(sys.argv[2] if sys.argv[2:] else scratch))
