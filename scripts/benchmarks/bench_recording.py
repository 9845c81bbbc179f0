"""Shows what five windows in each 10 ms step cost a training loop, and their total beside the energy counter.

Usage: python scripts/benchmarks/bench_recording.py [SECONDS] [KEEP]

It needs PyTorch, Zeus and GPU 0 to itself, and takes 45 s and three times SECONDS. KEEP is a folder for the runs.
The model is that of examples/train.py.
"""

import itertools
import math
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import phase_loops
import torch
from counter_log import CounterLog
from peers import Zeus
from torch.nn.functional import cross_entropy

import powerbench
from powerbench.meter.meter import METER
from powerbench.meter.targets import find_targets
from powerbench.sensors import sampler
from powerbench.stats.intervals import t95

sys.path.append(str(Path(__file__).resolve().parents[2] / "examples"))
from train import CONTEXT, TEXT, WHERE, Model

STEP_S = 0.01
BLOCK_STEPS = 10
"""A block must last well under 0.3 s, or the window after it stands alone, and is polled as a burst."""
BATCHES = 10
"""Neighbouring blocks share the clock's wander, so the interval comes from the means of this many runs of blocks."""
Marker = Callable[[str], AbstractContextManager[object]]
"""Returns the context that a phase of this name runs in."""
Step = Callable[[Marker], torch.Tensor | None]


class Loop(NamedTuple):
    """A way to run a step, and to mark its phases."""

    name: str
    step: Step
    marker: Marker = powerbench.measure
    effort: float = 1.0
    """The share of SECONDS that it runs for. A large slowdown shows quickly."""


def trainer(layers: int, batch: int) -> Step:
    """Return a training step of five phases, which returns its loss."""
    model = Model(layers).to(WHERE)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-4, fused=True)

    def step(marker: Marker) -> torch.Tensor:
        with marker("batch"):
            text = TEXT.unfold(0, CONTEXT + 1, 1)[torch.randint(len(TEXT) - CONTEXT, (batch,), device=WHERE)]
        with torch.autocast(WHERE, torch.bfloat16):
            with marker("forward"):
                logits = model(text[:, :-1])
            with marker("loss"):
                loss = cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())
        with marker("backward"):
            loss.backward()
        with marker("optimizer"):
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    return step


def seconds_each(step: Step, steps: int) -> float:
    """Return the time of a step without windows."""
    torch.cuda.synchronize()
    start_s = time.perf_counter()
    for _ in range(steps):
        step(nullcontext)
    torch.cuda.synchronize()
    return (time.perf_counter() - start_s) / steps


def sized(make: Callable[[int], Step], size: int) -> Step:
    """Of a few trainers, return the one whose step is nearest to 10 ms."""
    tried = {}
    while size not in tried and len(tried) < 5:
        seconds_each(step := make(size), 3)
        tried[size] = (step_s := seconds_each(step, 10)), step
        size = max(round(size * STEP_S / step_s), 1)
    return min(tried.values(), key=lambda each: abs(each[0] - STEP_S))[1]


def reading_loss(step: Step) -> Step:
    """Return a step that reads its loss, which waits for the GPU."""
    return lambda marker: step(marker).cpu()


def of_phases(phases: phase_loops.Phases) -> Step:
    """Return a step that runs some phases in turn."""

    def step(marker: Marker) -> None:
        for name, phase in phases.items():
            with marker(name):
                phase()

    return step


def steady_phases() -> phase_loops.Phases:
    """Return five phases of 2 ms that stay below the power cap, so that the clock does not wander."""
    zeros = partial(torch.zeros, device=WHERE, dtype=torch.bfloat16)
    matrix, values = zeros(4096, 4096), zeros(2**14, 2**13)
    operations = {
        "products": partial(torch.mm, matrix, matrix),
        "softmax": partial(torch.softmax, values, 1),
        "scale": partial(torch.mul, values, 0.5),
        "sum": values.sum,
        "transpose": values.T.contiguous,
    }
    return {name: phase_loops.lasting(STEP_S / 5.5, operation) for name, operation in operations.items()}


@contextmanager
def zeus_window(zeus: Zeus, _name: str) -> Iterator[None]:
    """Put one of Zeus's windows around a phase."""
    zeus.begin()
    yield
    zeus.end()


@contextmanager
def samplers_paused() -> Iterator[None]:
    """Stop all sampling. A pass that falls due meanwhile is made afterwards."""
    sampler.pause_all()
    try:
        yield
    finally:
        sampler._resume_all()


def run_block(step: Step, marker: Marker) -> torch.cuda.Event:
    """Queue a block of steps, and return an event at its end."""
    for _ in range(BLOCK_STEPS):
        step(marker)
    (end := torch.cuda.Event(enable_timing=True)).record()
    return end


def print_slowdown(loop: Loop, seconds: float, folder: Path) -> None:
    """Alternate blocks of recorded steps with blocks that have no marker and no sampler, and time them on the GPU."""
    pairs = BATCHES * math.ceil(loop.effort * seconds / (2 * BATCHES * BLOCK_STEPS * STEP_S))
    with powerbench.recording(folder, device=0):
        running = METER.samplers(("0",))[0]._sampler
        ends = [run_block(loop.step, loop.marker) for _ in range(4)][-1:]
        # All of its passes fall in half of the time, so at half the pace a recorded step meets as many as usual.
        with patch.object(running, "_tick_s", 2 * running._tick_s):
            for _ in range(pairs):
                with samplers_paused():
                    ends.append(run_block(loop.step, nullcontext))
                ends.append(run_block(loop.step, loop.marker))
    steps_ms = [start.elapsed_time(end) / BLOCK_STEPS for start, end in itertools.pairwise(ends)]
    np.savetxt(f"{folder}-steps-ms.txt", steps_ms)
    plain_ms, recorded_ms = np.reshape(steps_ms, (BATCHES, -1, 2)).mean(axis=1).T
    slower = (recorded_ms - plain_ms) / plain_ms.mean()
    half = t95(BATCHES - 1) * slower.std(ddof=1) / BATCHES**0.5
    print(f"{loop.name}: {plain_ms.mean():.2f} ms steps are {slower.mean():.2%} ± {half:.2%} slower")


def print_totals(loops: list[Loop], folder: Path, steps: int = 200) -> None:
    """Run each loop between idle stretches, where another process's readings of the counter give its energy."""
    spans_s = []
    with CounterLog(str(find_targets(["0"])[0].device.uuid)) as counter:
        for at, loop in enumerate(loops):
            with powerbench.recording(folder / f"total-{at}", device=0):
                with powerbench.measure("loop", device=0, sync=True):
                    start_s = time.perf_counter()
                    for _ in range(steps):
                        loop.step(loop.marker)
                spans_s.append((start_s, time.perf_counter()))
                time.sleep(0.5)
    for at, (loop, span_s) in enumerate(zip(loops, spans_s, strict=True)):
        true_j = counter.isolated(*span_s)[0]
        totals = powerbench.load(folder / f"total-{at}").window_totals.set_index("name")
        whole, phases = totals.loc["loop"], totals.drop("loop")
        print(
            f"{loop.name}: the counter rose {true_j:.1f} J. The loop's window is off by",
            f"{whole.energy_j / true_j - 1:+.2%}, and the phases' sum by {phases.share_j.sum() / true_j - 1:+.2%}.",
            f"{1 - phases.duration_s.sum() / whole.duration_s:.2%} of the time lies outside the phases.",
        )


def make_loops() -> list[Loop]:
    """Return the loops, from one that the GPU paces to one that the host paces."""
    # A slow host takes 10 ms to launch four layers, so only one layer leaves the GPU to set the pace.
    large, small = sized(partial(trainer, 1), 256), sized(partial(trainer, batch=1), 3)
    return [
        Loop("steady, bound by the GPU", of_phases(steady_phases()), effort=0.5),
        Loop("training, bound by the GPU", large),
        Loop("training, reading each loss", reading_loss(large), effort=0.4),
        Loop("training, bound by the host", small, effort=0.4),
        Loop("training, with sync=True", large, partial(powerbench.measure, sync=True), effort=0.1),
        Loop("training, with Zeus", large, partial(zeus_window, Zeus(approximate=False, waits=True)), effort=0.05),
    ]


def main(seconds: float, folder: Path) -> None:
    device = find_targets(["0"])[0].device
    print(f"{device.name}, driver {device.sensor.driver}, PyTorch {torch.__version__}")
    loops = make_loops()
    print_totals(loops[:-1], folder)
    for at, loop in enumerate(loops):
        print_slowdown(loop, seconds, folder / f"slowdown-{at}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(float(sys.argv[1]) if sys.argv[1:] else 30, Path(sys.argv[2] if sys.argv[2:] else scratch))
