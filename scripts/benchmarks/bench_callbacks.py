"""Shows how much each trainer's EnergyCallback slows training, and its total beside the energy counter.

Usage: python scripts/benchmarks/bench_callbacks.py [--seconds 13] [--pairs 8] [--interval-s 5] [--only TRAINER]
        [--batch 512] [--workers 2] [--sim]

It needs PyTorch, transformers, accelerate, Lightning and one visible GPU to itself. Each trainer takes about
2 × PAIRS × (SECONDS + 1) + 15 s. The models are those of the examples, in batches large enough for the GPU to set the
pace. With --batch 128 --workers 0 the host sets it, and pairs of trainings then scatter by 1 to 3%.
--sim tries the script without a GPU, and leaves out the counter.
"""

import argparse
import contextlib
import io
import math
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import lightning
import numpy as np
import torch
import transformers
from counter_log import CounterLog
from torch.utils.data import DataLoader

import powerbench.huggingface
import powerbench.lightning
from powerbench.meter.meter import METER
from powerbench.meter.targets import find_targets
from powerbench.stats.intervals import t95
from powerbench.trainers.options import INTERVAL_S

sys.path.append(str(Path(__file__).resolve().parents[2] / "examples"))
import train_huggingface
import train_lightning

WARM_UP_STEPS = 5
LOGGING_STEPS = 10
"""Logs come five times as often as by default, so that a short training has some."""
IDLE_S = 1.0
"""The counter's rise is known only between idle stretches."""
TOTAL_S = 8.0
"""The length of the training whose total is compared with the counter."""


class Stopwatch:
    """Notes when training begins, when it has warmed up, and when the GPU has done its last step."""

    def __init__(self, steps: int, idle_s: float = 0.0) -> None:
        self.steps = steps
        self.idle_s = idle_s
        self.times_s: dict[int, float] = {}

    def reach(self, step: int) -> None:
        if step in (0, WARM_UP_STEPS, self.steps) and step not in self.times_s:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            if step == 0:
                time.sleep(self.idle_s)
            self.times_s[step] = time.perf_counter()

    @property
    def step_s(self) -> float:
        return (self.times_s[self.steps] - self.times_s[WARM_UP_STEPS]) / (self.steps - WARM_UP_STEPS)


Training = Callable[[Stopwatch, bool, argparse.Namespace], dict[str, float]]
"""Trains for the stopwatch's steps, with the callback or without, and returns the callback's last numbers."""


def with_huggingface(watch: Stopwatch, is_metered: bool, args: argparse.Namespace) -> dict[str, float]:
    class Timing(transformers.TrainerCallback):
        def on_epoch_begin(self, arguments, state, control, **_):
            watch.reach(state.global_step)

        on_step_end = on_epoch_begin

    energy = powerbench.huggingface.EnergyCallback(device=args.device, interval_s=args.interval_s)
    callbacks = [Timing(), energy] if is_metered else [Timing()]
    trainer = train_huggingface.new_trainer(callbacks, args.layers, args.batch, watch.steps)
    trainer.args.logging_steps = LOGGING_STEPS
    trainer.args.dataloader_num_workers = args.workers
    trainer.train()
    return energy.metrics


def with_lightning(watch: Stopwatch, is_metered: bool, args: argparse.Namespace) -> dict[str, float]:
    class Timing(lightning.Callback):
        def on_train_epoch_start(self, trainer, *_):
            watch.reach(trainer.global_step)

        on_train_batch_end = on_train_epoch_start

    energy = powerbench.lightning.EnergyCallback(
        device=args.device, count=train_lightning.count_tokens, interval_s=args.interval_s
    )
    callbacks = [Timing(), energy] if is_metered else [Timing()]
    trainer = train_lightning.new_trainer(callbacks, watch.steps)
    trainer.log_every_n_steps = LOGGING_STEPS
    loader = DataLoader(train_lightning.TEXT, args.batch, shuffle=True, num_workers=args.workers, pin_memory=True)
    trainer.fit(train_lightning.LanguageModel(args.layers, args.batch), loader)
    return energy.metrics


def end_samplers() -> None:
    """End the samplers that linger after a metered training, so that a plain one does not pay for them."""
    for device_sampler in METER._samplers.values():
        if device_sampler._sampler is not None:
            device_sampler._sampler.end()
            device_sampler._sampler = None


def train(training: Training, watch: Stopwatch, is_metered: bool, args: argparse.Namespace) -> dict[str, float]:
    """Run one training, without its output."""
    end_samplers()
    with contextlib.redirect_stdout(io.StringIO()):
        return training(watch, is_metered, args)


def timed_step_s(training: Training, steps: int, is_metered: bool, args: argparse.Namespace) -> float:
    """Train for so many steps after the warm-up, and return the time of one."""
    train(training, watch := Stopwatch(WARM_UP_STEPS + steps), is_metered, args)
    return watch.step_s


def print_slowdown(name: str, training: Training, steps: int, args: argparse.Namespace) -> None:
    """Time pairs of trainings with and without the callback. Their order alternates, which cancels a steady drift."""
    pairs = []
    for pair in range(args.pairs):
        order = (False, True) if pair % 2 else (True, False)
        step_s = {is_metered: timed_step_s(training, steps, is_metered, args) for is_metered in order}
        pairs.append((step_s[False], step_s[True]))
        print(f"{name}: {1000 * step_s[False]:.3f} ms without, and {1000 * step_s[True]:.3f} ms with", flush=True)
    plain_s, metered_s = np.array(pairs).T
    slower = metered_s / plain_s - 1
    half = t95(args.pairs - 1) * slower.std(ddof=1) / args.pairs**0.5
    print(f"{name}: {1000 * plain_s.mean():.2f} ms steps are {slower.mean():.2%} ± {half:.2%} slower", flush=True)


def print_total(name: str, training: Training, steps: int, args: argparse.Namespace) -> None:
    """Compare the callback's total with the counter's rise, which another process reads."""
    with CounterLog(str(find_targets(["0"])[0].device.uuid)) as counter:
        metrics = train(training, watch := Stopwatch(steps, IDLE_S), True, args)
    true_j = counter.isolated(watch.times_s[0], watch.times_s[steps])[0]
    error = metrics["energy/total_j"] / true_j - 1
    print(f"{name}: the counter rose {true_j:.1f} J, and the callback's total is off by {error:+.2%}. {metrics}")


def main() -> None:
    trainings = {"huggingface": with_huggingface, "lightning": with_lightning}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=13, help="the length of one training, of a few intervals")
    parser.add_argument("--interval-s", type=float, default=INTERVAL_S, help="the callback's")
    parser.add_argument("--only", choices=trainings)
    parser.add_argument("--sim", action="store_true")
    for name, default in {"pairs": 8, "layers": 4, "batch": 512, "workers": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    args.device = "sim" if args.sim else None

    versions = ", ".join(f"{module.__name__} {module.__version__}" for module in (torch, transformers, lightning))
    print(f"{find_targets(['sim' if args.sim else '0'])[0].device.name}, {versions}")
    for name in [args.only] if args.only else trainings:
        training = trainings[name]
        step_s = timed_step_s(training, 3 * WARM_UP_STEPS, False, args)
        if not args.sim:
            print_total(name, training, WARM_UP_STEPS + math.ceil(TOTAL_S / step_s), args)
        print_slowdown(name, training, math.ceil(args.seconds / step_s), args)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main()
