"""powerbench against Zeus, CodeCarbon, Kernel Tuner and nvidia-smi, all measuring the same bursts on GPU 0.

Needs an H100 that nobody else is using, and: pip install zeus codecarbon kernel_tuner
Run `powerbench calibrate` first. It takes about five minutes. docs/method.md explains the reference.
"""

import argparse
import json
import random
import time
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
from counter_log import CounterLog, SmiLog
from loads import Load
from peers import CodeCarbon, KernelTuner, Zeus

import powerbench
from powerbench.campaign.rig import choose_rig
from powerbench.store.calibrations import model_for

BURSTS = {0.02: 80, 0.05: 40, 0.13: 30, 0.33: 20, 1.0: 12}
"""Seconds, and how many. The reference is a mean over them, and short ones need many."""
ALTERNATIONS = 60
OURS, REPEATED = "powerbench", "Kernel Tuner, repeating for 1 s"
Peer = Zeus | CodeCarbon | KernelTuner


@dataclass
class Shot:
    """One stretch of work, as each meter saw it."""

    group: str
    ours: powerbench.Measurement
    start_s: float
    end_s: float = 0.0
    peers: dict[str, tuple[float, float, float]] = field(default_factory=dict)
    """Joules, and the start and end of that meter's own window."""


def isolated_burst(group: str, load: Load, seconds: float, peers: list[Peer]) -> Shot:
    """The meters' windows nest, in an order that changes. Each is judged on its own window."""
    time.sleep(random.uniform(0.4, 0.5))
    order, began_s = random.sample(peers, len(peers)), {}
    for peer in order:
        peer.begin()
        began_s[peer.name] = time.perf_counter()
    with powerbench.measure(sync=False) as ours:
        shot = Shot(group, ours, time.perf_counter())
        load.queue(seconds)()
        shot.end_s = time.perf_counter()
    for peer in reversed(order):
        if isinstance(peer, KernelTuner):
            # It is told the kernel's time, and has no window of its own.
            shot.peers[peer.name] = peer.end(shot.end_s - shot.start_s), shot.start_s, shot.end_s
        else:
            ended_s = time.perf_counter()
            shot.peers[peer.name] = peer.end(), began_s[peer.name], ended_s
    return shot


def alternate(low: Load, high: Load, peer: Peer, count: int) -> list[Shot]:
    """Back to back: work is always queued. One peer at a time, in a thread, since their markers are slow."""
    batches = [
        (group, load, batch == 0)
        for group, load in [("alternating low", low), ("alternating high", high)] * count + [("after", low)]
        for batch in range(round(0.1 / load.batch_s))
    ]
    shots: list[Shot] = []

    def mark_for_peer(ended: Shot | None, last: bool) -> None:
        if ended is not None:
            ended.peers[peer.name] = peer.end(), ended.start_s, ended.end_s
        if not last:
            peer.begin()

    queued = deque(load.queue(0) for _, load, _ in batches[:2])
    with ThreadPoolExecutor(1) as thread:
        marks = []
        for at, (group, _, first) in enumerate(batches):
            if first:
                ended = shots[-1] if shots else None
                if ended is not None:
                    ended.ours.stop()
                    ended.end_s = time.perf_counter()
                if group != "after":
                    shots.append(Shot(group, powerbench.measure(sync=False).start(), time.perf_counter()))
                marks.append(thread.submit(mark_for_peer, ended, group == "after"))
            queued.extend(load.queue(0) for _, load, _ in batches[at + 2 : at + 3])
            queued.popleft()()
    for mark in marks:
        mark.result()
    # The first windows see the chip wake up.
    return shots[4:]


def steady_stretches(low: Load, high: Load) -> list[tuple[float, float]]:
    """Low, high, low, high, low: long enough for the counter to read each alone."""
    stretches = []
    for load in (low, high, low, high, low):
        start_s = time.perf_counter()
        load.queue(0.7)()
        stretches.append((start_s + 0.25, time.perf_counter()))
    return stretches


def judge(shot: Shot, reference_w: float, idle_w: tuple[float, float], smi: SmiLog) -> dict[str, object]:
    true_j = reference_w * (shot.end_s - shot.start_s)
    errors = {OURS: shot.ours.energy_j / true_j - 1}
    for name, (joules, start_s, end_s) in shot.peers.items():
        errors[name] = joules / (true_j + idle_w[0] * (shot.start_s - start_s) + idle_w[1] * (end_s - shot.end_s)) - 1
    for name, power_w in (("nvidia-smi, power.draw", smi.average_w), ("nvidia-smi, instant", smi.instant_w)):
        errors[name] = smi.integral_j(power_w, shot.start_s, shot.end_s) / true_j - 1
    low_j, high_j = shot.ours.energy_ci_j
    return {
        "group": shot.group,
        "start_s": shot.start_s,
        "end_s": shot.end_s,
        "reference_j": true_j,
        "covered": bool(low_j <= true_j <= high_j),
        "half_width": (high_j - low_j) / 2 / true_j,
        "flags": shot.ours.flags,
        "errors": errors,
    }


def report(rows: list[dict], repeated: dict[str, float], scatter: dict[str, float]) -> str:
    groups: dict[str, list[dict]] = defaultdict(list)
    for row in rows:
        groups[row["group"]].append(row)
    meters = [OURS, *sorted({name for row in rows for name in row["errors"]} - {OURS})]

    def mean_error(group: str, meter: str) -> float:
        return fmean(abs(row["errors"][meter]) for row in groups[group] if meter in row["errors"])

    lines = {"windows": [str(len(found)) for found in groups.values()]}
    lines |= {meter: [f"{mean_error(group, meter):.2%}" for group in groups] for meter in meters}
    lines[REPEATED] = [f"{abs(repeated[group]):.2%}" if group in repeated else "" for group in groups]
    lines["reference's standard error"] = [f"{scatter[group]:.2%}" if group in scatter else "" for group in groups]
    lines["our intervals: half-width"] = [f"{fmean(row['half_width'] for row in g):.1%}" for g in groups.values()]
    lines["our intervals: cover"] = [f"{fmean(row['covered'] for row in g):.0%}" for g in groups.values()]
    table = [["mean error", *groups], ["---"] * (len(groups) + 1), *([name, *cells] for name, cells in lines.items())]
    coverage = (
        f"The intervals cover the reference in {fmean(row['covered'] for row in rows):.1%} of {len(rows)} windows."
    )
    return "\n".join([*("| " + " | ".join(row) + " |" for row in table), "", coverage])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1.0, help="run only this share of the windows")
    parser.add_argument("--out", type=Path, help="write every window's errors here, as JSON")
    arguments = parser.parse_args()
    rig = choose_rig("0", "cuda")
    backend, uuid = rig.open_backend(), str(rig.device.uuid)
    loads = {name: Load(name, backend) for name in ("pi", "gemm", "zeros")}
    tuner = KernelTuner(uuid)
    peers: list[Peer] = [Zeus(False), Zeus(True), CodeCarbon(), tuner]
    isolated_burst("warm-up", loads["pi"], 0.02, peers)

    bursts: dict[str, list[Shot]] = {}
    repeated_j, trains = {}, []
    with CounterLog(uuid) as counter, SmiLog(uuid) as smi:
        for seconds, count in BURSTS.items():
            for name in ("pi", "gemm"):
                group, load = f"{name} {1000 * seconds:.0f} ms", loads[name]
                count_now = max(round(count * arguments.share), 2)
                bursts[group] = [isolated_burst(group, load, seconds, peers) for _ in range(count_now)]
        time.sleep(0.6)
        for peer in peers:
            count_now = max(round(ALTERNATIONS * arguments.share / len(peers)), 4) + 2
            shots = alternate(loads["zeros"], loads["gemm"], peer, count_now)
            trains.append((shots, steady_stretches(loads["zeros"], loads["gemm"])))
        for group, shots in bursts.items():
            time.sleep(0.5)
            load, kernel_s = loads[group.split()[0]], fmean(shot.end_s - shot.start_s for shot in shots)
            repeated_j[group] = tuner.repeated(lambda seconds, load=load: load.queue(seconds)(), kernel_s) / kernel_s

    rows, scatter, repeated, noise_j = [], {}, {}, {}
    for group, shots in bursts.items():
        counted = np.array([counter.isolated(shot.start_s, shot.end_s) for shot in shots])
        seconds = np.array([shot.end_s - shot.start_s for shot in shots])
        mean_w = counted[:, 0].sum() / seconds.sum()
        apart_j = counted[:, 0] - mean_w * seconds
        # The shortest bursts' scatter is the counter's own. What longer ones have beyond it is real, and is kept.
        noise = noise_j.setdefault(group.split()[0], stdev(apart_j))
        real = max(1 - (noise / max(stdev(apart_j), 1e-9)) ** 2, 0.0)
        scatter[group] = noise * (real + (1 - real) / len(shots)) ** 0.5 / counted[:, 0].mean()
        repeated[group] = repeated_j[group] / mean_w - 1
        references_w = mean_w + real * apart_j / seconds
        rows += [judge(*each, smi) for each in zip(shots, references_w, counted[:, 1:], strict=True)]
    for shots, stretches in trains:
        # The counter gives the train's mean power, and the steady stretches the difference between its two loads.
        steady_w = [counter.power_w(*stretch) for stretch in stretches]
        step_w = fmean(steady_w[1::2]) - fmean(steady_w[0::2])
        updates_s = counter.t_s[(counter.t_s > shots[0].start_s) & (counter.t_s < shots[-1].end_s)]
        first_s, last_s = updates_s[0], updates_s[(len(updates_s) - 1) // 2 * 2]
        highs = [shot for shot in shots if shot.group.endswith("high")]
        high_s = sum(max(min(shot.end_s, last_s) - max(shot.start_s, first_s), 0) for shot in highs)
        low_w = counter.power_w(first_s - 0.01, last_s + 0.01) - step_w * high_s / (last_s - first_s)
        rows += [judge(shot, low_w + step_w * (shot in highs), (0.0, 0.0), smi) for shot in shots]

    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("zeus", "codecarbon", "kernel_tuner"))
    calibrated = "calibrated" if model_for(rig.device).calibrated_at else "not calibrated"
    print(f"{rig.device.name}, driver {rig.device.sensor.driver}, {calibrated}; {versions}\n")
    print(report(rows, repeated, scatter))
    if arguments.out:
        arguments.out.write_text(json.dumps(rows))


if __name__ == "__main__":
    main()
