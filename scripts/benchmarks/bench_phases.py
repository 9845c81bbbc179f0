"""Shows how well powerbench and Zeus measure phases of 1 to 20 ms that repeat, on GPU 0.

Usage: python scripts/benchmarks/bench_phases.py [--loops NAME ...] [--seconds S] [--recordings N]
       [--zeus-seconds S] [--rounds N] [--keep FOLDER]

It needs PyTorch, Zeus, and an H100 or H200 that nobody else is using. It takes about six minutes.
A phase's reference is the energy of a step in which it runs twice, less that of the plain step. The reference comes
from the energy counter, which another process reads, and uses none of powerbench.
"""

import argparse
import itertools
import random
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import phase_loops
import torch
from counter_log import CounterLog
from peers import Zeus
from phase_loops import Phases

import powerbench
from powerbench.meter.targets import find_targets

CAPPED = "at_the_cap"
LOOPS = ("mixed", "training", "serving", "simulation", CAPPED)
PLAIN = ""
"""Stands for the step in which no phase runs twice."""
BLOCK_S = 1.1
SETTLING_S = 0.08
"""The counter is not used for this long after a block of other steps."""
SPIN_CYCLES = tuple(200_000 * share for share in (3, 0, 6, 1, 7, 4, 2, 5))
"""The reference's steps take turns to end in a spin of up to 0.7 ms, so that none keeps time with the sensor.

Every kind of step has the same spins, so their energy drops out of the differences.
"""


def run_steps(step: Callable[[], object], seconds: float, multiple: int = 1) -> list[torch.cuda.Event]:
    """Run a multiple of so many steps for some seconds, with the host two steps ahead. Return an event after each."""
    end_s = time.perf_counter() + seconds
    events: list[torch.cuda.Event] = []
    ahead: deque[torch.cuda.Event] = deque()
    while time.perf_counter() < end_s or len(events) % multiple:
        step()
        events.append(torch.cuda.Event(enable_timing=True))
        events[-1].record()
        ahead.append(events[-1])
        if len(ahead) > 2:
            ahead.popleft().synchronize()
    torch.cuda.synchronize()
    return events


def plain_step(phases: Phases, twice: str = PLAIN) -> None:
    """Run a step without windows."""
    for name, phase in phases.items():
        for _ in range(2 if name == twice else 1):
            phase()


def references(phases: Phases, rounds: int, uuid: str) -> pd.DataFrame:
    """Return, for each phase and round, the joules and seconds that running it twice adds to a step."""
    spins = itertools.cycle(SPIN_CYCLES)

    def step(twice: str) -> None:
        plain_step(phases, twice)
        torch.cuda._sleep(next(spins))

    blocks = []
    with CounterLog(uuid) as counter:
        run_steps(partial(plain_step, phases), 0.7)
        for number in range(rounds):
            # Every difference has the plain step's noise in it, so that step gets two blocks.
            kinds = [PLAIN, PLAIN, *phases]
            for twice in random.sample(kinds, len(kinds)):
                start_s = time.perf_counter()
                events = run_steps(partial(step, twice), BLOCK_S, len(SPIN_CYCLES))
                timed = events[len(SPIN_CYCLES) - 1 :]
                step_s = timed[0].elapsed_time(timed[-1]) / 1000 / (len(timed) - 1)
                blocks.append((twice, number, step_s, start_s + SETTLING_S, time.perf_counter()))
    steps = pd.DataFrame(blocks, columns=["twice", "round", "seconds", "start_s", "end_s"])
    steps["joules"] = steps.seconds * list(map(counter.power_w, steps.start_s, steps.end_s))
    means = steps.groupby(["twice", "round"])[["joules", "seconds"]].mean()
    return means.drop(PLAIN).sub(means.loc[PLAIN], level="round")


def by_powerbench(phases: Phases, seconds: float, folder: Path) -> pd.DataFrame:
    """Record a loop with a window around each phase, and return the totals by name."""

    def step() -> None:
        for name, phase in phases.items():
            with powerbench.measure(name):
                phase()

    with powerbench.recording(folder, device=0):
        run_steps(partial(plain_step, phases), 0.5)
        run_steps(step, seconds)
    return powerbench.load(folder).window_totals.set_index("name").loc[list(phases)]


def by_zeus(phases: Phases, seconds: float, zeus: Zeus) -> pd.Series:
    """Return the mean joules of Zeus's windows around each phase."""
    joules = defaultdict(list)

    def step() -> None:
        for name, phase in phases.items():
            zeus.begin()
            phase()
            joules[name].append(zeus.end())

    run_steps(step, seconds)
    return pd.DataFrame(joules).mean()


def print_loop(
    name: str, added: pd.DataFrame, recordings: list[pd.DataFrame], peers: dict[str, pd.Series]
) -> list[bool]:
    """Print a loop's table, and return for each of powerbench's intervals whether it covers the reference."""
    by_phase = added.groupby("twice")
    reference = by_phase.mean().loc[recordings[0].index]
    table = pd.DataFrame({"ms": 1000 * recordings[0].mean_s, "added ms": 1000 * reference.seconds})
    table["reference J"] = reference.joules
    table["its standard error"] = by_phase.joules.sem()
    covered = []
    for number, totals in enumerate(recordings, start=1):
        low_j, high_j = np.array(list(totals.mean_ci_j)).T
        table[f"powerbench {number}"] = totals.mean_j
        table[f"± {number}"] = (high_j - low_j) / 2
        covered += list(reference.joules.between(low_j, high_j))
    step_j = np.mean([totals.mean_j.sum() for totals in recordings])
    means_j = {f"powerbench {number}": totals.mean_j for number, totals in enumerate(recordings, start=1)} | peers
    errors = (f"{meter} {(found - reference.joules).abs().sum() / step_j:.1%}" for meter, found in means_j.items())
    flags = {flag for totals in recordings for phase_flags in totals["flags"] for flag in phase_flags}
    step_ms = table.ms.sum()
    print(f"\n{name}: a step of {step_ms:.1f} ms and {step_j:.2f} J, which is {1000 * step_j / step_ms:.0f} W.")
    print(f"Flags: {', '.join(sorted(flags)) or 'none'}")
    print(table.assign(**peers).round(3).to_string())
    print(f"The references add up to {reference.joules.sum() / step_j:.1%} of the step.")
    print(f"Absolute errors over the step: {'; '.join(errors)}. {sum(covered)} of {len(covered)} intervals cover.")
    return covered


def main(arguments: argparse.Namespace, folder: Path) -> None:
    device = find_targets(["0"])[0].device
    print(f"{device.name}, driver {device.sensor.driver}, PyTorch {torch.__version__}")
    meters = [Zeus(approximate, waits=True) for approximate in (False, True)]
    covered = []
    for name in arguments.loops:
        phases = getattr(phase_loops, name)("cuda")
        run_steps(partial(plain_step, phases), 1.5)
        # One recording comes before the reference and the others after it, since the chip warms up meanwhile.
        recordings = [by_powerbench(phases, arguments.seconds, folder / f"{name}-1")]
        added = references(phases, arguments.rounds, str(device.uuid))
        added.to_csv(folder / f"{name}-references.csv")
        for number in range(2, arguments.recordings + 1):
            recordings.append(by_powerbench(phases, arguments.seconds, folder / f"{name}-{number}"))
        # Zeus's waits take a loop off the cap.
        peers = {zeus.name: by_zeus(phases, arguments.zeus_seconds, zeus) for zeus in meters if name != CAPPED}
        covered_here = print_loop(name, added, recordings, peers)
        covered += covered_here if name != CAPPED else []
    print(f"\nBelow the cap, {sum(covered)} of {len(covered)} intervals cover the reference.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--loops", nargs="+", choices=LOOPS, default=LOOPS)
    parser.add_argument("--seconds", type=float, default=10, help="how long each recording lasts")
    parser.add_argument("--recordings", type=int, default=2, help="how many recordings each loop gets")
    parser.add_argument("--zeus-seconds", type=float, default=10, help="how long each of Zeus's two modes gets")
    parser.add_argument("--rounds", type=int, default=5, help="how many blocks of each kind of step make the reference")
    parser.add_argument("--keep", type=Path, help="a folder for the runs and the references")
    parsed = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(parsed, parsed.keep or Path(scratch))
