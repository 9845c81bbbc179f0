"""Shows each meter's error against the energy counter, in the bursts that bench_accuracy.py recorded.

Usage: python scripts/benchmarks/judge_accuracy.py FILE

FILE is what `bench_accuracy.py --save` wrote. Every window is estimated again, with no GPU.
docs/accuracy.md explains the reference.
"""

import argparse
import pickle
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import numpy as np
from counter_log import CounterLog, SmiLog

from powerbench.core.clock import NS
from powerbench.core.device import Device
from powerbench.core.energy import Energy
from powerbench.core.response import SensorModel
from powerbench.core.trace import Trace
from powerbench.energy.estimator import Estimator

OURS, REPEATED = "powerbench", "Kernel Tuner, repeating for 1 s"
LONGEST_POOLED_S = 0.2
"""A longer burst is judged on the counter's own reading of it, since such bursts differ by more than its noise."""


@dataclass
class Shot:
    """One stretch of work, as each meter saw it."""

    group: str
    """Its column in the table."""
    work: str
    """Shots of one group with the same work are repeats."""
    start_s: float = 0.0
    end_s: float = 0.0
    ours: Energy | None = None
    peers: dict[str, tuple[float, float, float]] = field(default_factory=dict)
    """Joules, and the start and end of that meter's own window."""


@dataclass
class Recording:
    """All that the benchmark saw. Times are `time.perf_counter()` seconds."""

    title: str
    device: Device
    model: SensorModel
    trace: Trace
    counter: CounterLog
    smi: SmiLog
    bursts: list[Shot]
    trains: list[tuple[list[Shot], list[tuple[float, float]]]]
    """Windows of alternating loads, and steady stretches of the two."""
    repeated_w: dict[str, float]
    """Kernel Tuner's power for each group, when it repeats the burst."""


@dataclass(frozen=True)
class Reference:
    """A shot's true joules, their standard error, and the idle watts before and after it."""

    shot: Shot
    energy_j: float
    sigma_j: float | None = None
    idle_w: tuple[float, float] = (0.0, 0.0)


def burst_references(bursts: list[Shot], counter: CounterLog) -> Iterator[Reference]:
    """A short burst's joules above idle are the mean of its other repeats', so its own counter noise plays no part."""
    repeats = defaultdict(list)
    for shot in bursts:
        repeats[shot.group, shot.work].append(shot)
    for shots in repeats.values():
        counted_j, before_w, after_w = np.array([counter.isolated(shot.start_s, shot.end_s) for shot in shots]).T
        seconds, others = np.array([shot.end_s - shot.start_s for shot in shots]), len(shots) - 1
        above_j = counted_j - before_w * seconds
        sigma_j = above_j.std(ddof=1)
        if seconds.mean() < LONGEST_POOLED_S:
            counted_j, sigma_j = before_w * seconds + (above_j.sum() - above_j) / others, sigma_j / others**0.5
        for shot, joules, *idle_w in zip(shots, counted_j, before_w, after_w, strict=True):
            yield Reference(shot, joules, sigma_j, tuple(idle_w))


def train_references(shots: list[Shot], stretches: list[tuple[float, float]], counter: CounterLog) -> list[Reference]:
    """The counter gives the train's mean power, and the steady stretches the difference between its two loads."""
    steady_w = [counter.power_w(*stretch) for stretch in stretches]
    step_w = fmean(steady_w[1::2]) - fmean(steady_w[0::2])
    updates_s = counter.t_s[(counter.t_s > shots[0].start_s) & (counter.t_s < shots[-1].end_s)]
    first_s, last_s = updates_s[0], updates_s[(len(updates_s) - 1) // 2 * 2]
    highs = [shot for shot in shots if shot.work == "high"]
    high_s = sum(max(min(shot.end_s, last_s) - max(shot.start_s, first_s), 0) for shot in highs)
    low_w = counter.power_w(first_s - 0.01, last_s + 0.01) - step_w * high_s / (last_s - first_s)
    watts = {"low": low_w, "high": low_w + step_w}
    return [Reference(shot, watts[shot.work] * (shot.end_s - shot.start_s)) for shot in shots]


def errors(reference: Reference, recording: Recording) -> dict[str, float]:
    """Each meter's error on one shot, as a share of the true joules in that meter's own window."""
    shot, true_j, (before_w, after_w), smi = reference.shot, reference.energy_j, reference.idle_w, recording.smi
    found = {OURS: shot.ours.energy_j / true_j - 1}
    for name, (joules, start_s, end_s) in shot.peers.items():
        found[name] = joules / (true_j + before_w * (shot.start_s - start_s) + after_w * (end_s - shot.end_s)) - 1
    for name, power_w in (("nvidia-smi, power.draw", smi.average_w), ("nvidia-smi, instant", smi.instant_w)):
        found[name] = smi.integral_j(power_w, shot.start_s, shot.end_s) / true_j - 1
    return found


def is_covered(reference: Reference) -> bool:
    low_j, high_j = reference.shot.ours.energy_ci_j
    return bool(low_j <= reference.energy_j <= high_j)


def column(references: list[Reference], recording: Recording) -> dict[str, str]:
    """One group's entries in the table."""
    by_meter = defaultdict(list)
    for reference in references:
        for meter, error in errors(reference, recording).items():
            by_meter[meter].append(error)
    cells = {meter: f"{np.abs(found).mean():.2%}" for meter, found in sorted(by_meter.items())}
    if repeated_w := recording.repeated_w.get(references[0].shot.group):
        true_w = fmean(each.energy_j / (each.shot.end_s - each.shot.start_s) for each in references)
        cells[REPEATED] = f"{abs(repeated_w / true_w - 1):.2%}"
    if references[0].sigma_j is not None:
        cells["the reference's standard error"] = f"{fmean(each.sigma_j / each.energy_j for each in references):.2%}"
    half_widths = [np.ptp(each.shot.ours.energy_ci_j) / 2 / each.energy_j for each in references]
    return cells | {
        "our bias": f"{fmean(by_meter[OURS]):+.2%}",
        "our intervals: half-width": f"{fmean(half_widths):.1%}",
        "our intervals: cover": f"{fmean(map(is_covered, references)):.1%}",
        "windows": str(len(references)),
        "kinds of work": str(len({each.shot.work for each in references})),
    }


def report(recording: Recording) -> str:
    references = list(burst_references(recording.bursts, recording.counter))
    for train in recording.trains:
        references += train_references(*train, recording.counter)
    loads = defaultdict(lambda: defaultdict(list))
    for reference in references:
        loads[reference.shot.group.split()[0]][reference.shot.group].append(reference)
    lines = [recording.title]
    for groups in loads.values():
        columns = [column(each, recording) for each in groups.values()]
        rows = ([name, *(each[name] for each in columns)] for name in columns[0])
        table = [["mean error", *groups], ["---"] * (len(groups) + 1), *rows]
        lines += ["", *("| " + " | ".join(row) + " |" for row in table)]
    covered = fmean(map(is_covered, references))
    return "\n".join([*lines, "", f"The intervals cover the reference in {covered:.1%} of {len(references)} windows."])


def estimate_again(recording: Recording) -> None:
    """Replaces powerbench's figures with those of the present estimator."""
    estimator = Estimator(recording.trace, recording.model, recording.device)
    for shot in (*recording.bursts, *(shot for shots, _ in recording.trains for shot in shots)):
        shot.ours = estimator.energy(round(shot.start_s * NS), round(shot.end_s * NS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a pickle, so open only your own")
    saved = pickle.loads(parser.parse_args().file.read_bytes())
    estimate_again(saved)
    print(report(saved))
