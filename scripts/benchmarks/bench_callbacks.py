"""Shows how much each trainer's EnergyCallback slows training, and its total beside the energy counter.

Usage: python scripts/benchmarks/bench_callbacks.py [--pairs 20] [--steps 20] [--interval-s 1] [--only TRAINER]
        [--batch 512] [--workers 2] [--sim]

The callback and its sampler are started and ended in turns within one epoch of one training, since two trainings
differ by 1% for other reasons. A turn is too short for the default interval, so results come five times as often.

It needs PyTorch, transformers, accelerate, Lightning and one visible GPU to itself, and takes about 2.5 minutes a
trainer. The models are those of the examples, in batches large enough for the GPU to set the pace. With --batch 128
--workers 0 the host sets it. --sim tries the script without a GPU, and leaves out the counter.
"""

import argparse
import contextlib
import io
import logging
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import lightning
import numpy as np
import torch
import transformers
from counter_log import CounterLog
from torch.utils.data import DataLoader, RandomSampler

import powerbench.huggingface
import powerbench.lightning
from powerbench.meter.meter import METER
from powerbench.meter.targets import find_targets
from powerbench.stats.intervals import t95

sys.path.append(str(Path(__file__).resolve().parents[2] / "examples"))
import train_huggingface
import train_lightning

WARM_UP_STEPS, SETTLING_STEPS = 10, 3
LOGGING_STEPS = 10
"""Logs come five times as often as by default, so that each turn has some."""
PAUSE_S = 0.6
"""Every turn follows a pause of this length, since ending the callback waits for the sensor."""
IDLE_S = 1.0
"""The counter's rise is known only between idle stretches."""
TOTAL_STEPS = 80
"""The length of the training whose total is compared with the counter."""


class Switch(NamedTuple):
    """Starts and ends a callback, through the hooks that its trainer calls at the two ends of a training."""

    start: Callable[[], None]
    end: Callable[[], None]


OnStep = Callable[[int, Switch], None]
"""Is called before the first step, and after each, with the number of steps that are done."""
Training = Callable[[int, OnStep, argparse.Namespace], dict[str, float]]
"""Trains for so many steps with the callback, and returns the callback's last numbers."""


def with_huggingface(steps: int, on_step: OnStep, args: argparse.Namespace) -> dict[str, float]:
    energy = powerbench.huggingface.EnergyCallback(device=args.device, interval_s=args.interval_s)

    class Timing(transformers.TrainerCallback):
        def on_epoch_begin(self, arguments, state, control, **_):
            hooks = (partial(hook, arguments, state, control) for hook in (energy.on_train_begin, energy.on_train_end))
            on_step(state.global_step, Switch(*hooks))

        on_step_end = on_epoch_begin

    trainer = train_huggingface.new_trainer([Timing(), energy], args.layers, args.batch, steps)
    trainer.train_dataset *= steps * args.batch // len(trainer.train_dataset) + 1
    trainer.args.logging_steps = LOGGING_STEPS
    trainer.args.dataloader_num_workers = args.workers
    trainer.train()
    return energy.metrics


def with_lightning(steps: int, on_step: OnStep, args: argparse.Namespace) -> dict[str, float]:
    energy = powerbench.lightning.EnergyCallback(
        device=args.device, count=train_lightning.count_tokens, interval_s=args.interval_s
    )

    class Timing(lightning.Callback):
        def on_train_epoch_start(self, trainer, model, *_):
            hooks = (partial(hook, trainer, model) for hook in (energy.on_train_start, energy.on_train_end))
            on_step(trainer.global_step, Switch(*hooks))

        on_train_batch_end = on_train_epoch_start

    trainer = train_lightning.new_trainer([Timing(), energy], steps)
    trainer.log_every_n_steps = LOGGING_STEPS
    sampler = RandomSampler(train_lightning.TEXT, num_samples=steps * args.batch)
    loader = DataLoader(train_lightning.TEXT, args.batch, sampler=sampler, num_workers=args.workers, pin_memory=True)
    trainer.fit(train_lightning.LanguageModel(args.layers, args.batch), loader)
    return energy.metrics


def done_s() -> float:
    """Wait until the GPU has done its work, and return the time."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def end_samplers() -> None:
    """End the samplers that linger after the callback, so that a turn without it does not pay for them."""
    for device_sampler in METER._samplers.values():
        if device_sampler._sampler is not None:
            device_sampler._sampler.end()
            device_sampler._sampler = None


class Turns:
    """Times turns with the callback and without it. Their order within a pair alternates, which cancels a drift."""

    def __init__(self, pairs: int, timed_steps: int) -> None:
        self.timed_steps = timed_steps
        self.steps = WARM_UP_STEPS + 2 * pairs * (SETTLING_STEPS + timed_steps)
        self.step_s: dict[bool, list[float]] = {False: [], True: []}
        """The time of a step in each turn, by whether the callback ran."""
        self._is_metered = True
        self._began_s = 0.0

    def on_step(self, step: int, switch: Switch) -> None:
        turn, steps_of_turn = divmod(step - WARM_UP_STEPS, SETTLING_STEPS + self.timed_steps)
        if turn < 0:
            return
        if steps_of_turn == SETTLING_STEPS:
            self._began_s = done_s()
        elif steps_of_turn == 0:
            ended_s = done_s()
            if turn:
                self.step_s[self._is_metered].append((ended_s - self._began_s) / self.timed_steps)
            switch.end()
            end_samplers()
            time.sleep(max(ended_s + PAUSE_S - time.perf_counter(), 0))
            self._is_metered = turn % 4 in (0, 3) and step < self.steps
            if self._is_metered:
                switch.start()


def print_slowdown(name: str, training: Training, args: argparse.Namespace) -> None:
    """Print how much longer a step takes with the callback, from pairs of turns."""
    turns = Turns(args.pairs, args.steps)
    with contextlib.redirect_stdout(io.StringIO()) as logs:
        training(turns.steps, turns.on_step, args)
    plain_s, metered_s = np.array(turns.step_s[False]), np.array(turns.step_s[True])
    slower = metered_s / plain_s - 1
    half = t95(args.pairs - 1) * slower.std(ddof=1) / args.pairs**0.5
    print(f"{name}: the pairs are", *(f"{each:+.2%}" for each in slower))
    if entries := logs.getvalue().count("energy/j_per_steps"):
        print(f"{name}: {entries} of its printed logs held energy")
    print(f"{name}: {1000 * plain_s.mean():.2f} ms steps are {slower.mean():.2%} ± {half:.2%} slower", flush=True)


def print_total(name: str, training: Training, args: argparse.Namespace) -> None:
    """Compare the callback's total with the counter's rise, which another process reads."""
    times_s: dict[int, float] = {}

    def note_ends(step: int, _switch: Switch) -> None:
        if step == 0:
            done_s()
            time.sleep(IDLE_S)
        if step in (0, TOTAL_STEPS):
            times_s[step] = done_s()

    with CounterLog(str(find_targets(["0"])[0].device.uuid)) as counter, contextlib.redirect_stdout(io.StringIO()):
        metrics = training(TOTAL_STEPS, note_ends, args)
    true_j = counter.isolated(times_s[0], times_s[TOTAL_STEPS])[0]
    error = metrics["energy/total_j"] / true_j - 1
    print(f"{name}: the counter rose {true_j:.1f} J, and the callback's total is off by {error:+.2%}. {metrics}")


def main() -> None:
    trainings = {"huggingface": with_huggingface, "lightning": with_lightning}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--interval-s", type=float, default=1.0, help="the callback's")
    parser.add_argument("--only", choices=trainings)
    parser.add_argument("--sim", action="store_true")
    for name, default in {"pairs": 20, "steps": 20, "layers": 4, "batch": 512, "workers": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    args.device = "sim" if args.sim else None
    # A callback that starts after the first step takes that for a resume, and would warn in every turn.
    logging.getLogger("powerbench").addFilter(lambda record: "checkpoint holds no energy" not in record.getMessage())

    versions = ", ".join(f"{module.__name__} {module.__version__}" for module in (torch, transformers, lightning))
    print(f"{find_targets(['sim' if args.sim else '0'])[0].device.name}, {versions}")
    for name in [args.only] if args.only else trainings:
        print_slowdown(name, trainings[name], args)
        if not args.sim:
            print_total(name, trainings[name], args)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main()
