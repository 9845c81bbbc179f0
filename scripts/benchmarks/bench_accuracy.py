"""Shows how well powerbench, Zeus, CodeCarbon, Kernel Tuner and nvidia-smi measure the same bursts on GPU 0.

Usage: python scripts/benchmarks/bench_accuracy.py [--seed N] [--save FILE]

Needs an H100 that nobody else is using, PyTorch, and: pip install zeus codecarbon kernel_tuner
Run `powerbench calibrate` first. It takes about five minutes. docs/accuracy.md explains the reference.
"""

import argparse
import pickle
import random
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import metadata
from pathlib import Path
from statistics import fmean

from counter_log import CounterLog, SmiLog
from judge_accuracy import Recording, Shot, report
from loads import Load
from peers import CodeCarbon, KernelTuner, Zeus
from torch_loads import IDLE, Graph, operations, random_mix, run_mix

import powerbench
from powerbench.campaign.rig import choose_rig
from powerbench.core.trace import Trace

EVEN = {0.02: 30, 0.05: 20, 0.13: 12, 0.33: 8, 1.0: 4}
"""Seconds, and how many bursts of each even load. The reference is a mean over them, and short ones need many."""
UNEVEN = {0.02: (14, 10), 0.05: (12, 8), 0.13: (8, 6), 0.33: (6, 5), 1.0: (6, 2)}
"""Seconds, how many mixes, and how many bursts of each."""
FIRST_MIX = (("layers", 1 / 3), ("tiny", 1 / 3), ("copies", 1 / 3))
ALTERNATIONS = 17
Peer = Zeus | CodeCarbon | KernelTuner
Windows = list[tuple[Shot, powerbench.Measurement]]
"""powerbench's windows, whose figures are read at the end."""
Burst = tuple[Shot, Callable[[], None]]


def run_for(load: Load, seconds: float) -> None:
    load.queue(seconds)()


def even_bursts(loads: dict[str, Load]) -> Iterator[Burst]:
    for seconds, count in EVEN.items():
        for name in ("pi", "gemm"):
            for _ in range(count):
                yield Shot(f"{name} {1000 * seconds:.0f} ms", name), partial(run_for, loads[name], seconds)


def uneven_bursts(graphs: dict[str, Graph], draw: random.Random) -> Iterator[Burst]:
    """Mixes drawn afresh for each length, in shuffled rounds."""
    for seconds, (count, rounds) in UNEVEN.items():
        mixes = [FIRST_MIX, *(random_mix(draw, [*graphs, IDLE]) for _ in range(count - 1))]
        for _ in range(rounds):
            for mix in draw.sample(mixes, count):
                work = ", ".join(f"{name} {share:.0%}" for name, share in mix)
                yield Shot(f"uneven {1000 * seconds:.0f} ms", work), partial(run_mix, graphs, mix, seconds)


def measure_alone(shot: Shot, run: Callable[[], None], peers: list[Peer]) -> powerbench.Measurement:
    """The meters' windows nest, in an order that changes. Each is judged on its own window."""
    time.sleep(random.uniform(0.32, 0.42))
    order, began_s = random.sample(peers, len(peers)), {}
    for peer in order:
        peer.begin()
        began_s[peer.name] = time.perf_counter()
    with powerbench.measure(device=0, sync=False) as ours:
        shot.start_s = time.perf_counter()
        run()
        shot.end_s = time.perf_counter()
    for peer in reversed(order):
        if isinstance(peer, KernelTuner):
            # It is told the kernel's time, and has no window of its own.
            shot.peers[peer.name] = peer.end(shot.end_s - shot.start_s), shot.start_s, shot.end_s
        else:
            ended_s = time.perf_counter()
            shot.peers[peer.name] = peer.end(), began_s[peer.name], ended_s
    return ours


def alternate(low: Load, high: Load, peer: Peer, count: int, windows: Windows) -> list[Shot]:
    """Back to back: work is always queued. One peer at a time, in a thread, since their markers are slow."""
    batches = [
        (work, load, batch == 0)
        for work, load in [("low", low), ("high", high)] * count + [("after", low)]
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
        for at, (work, _, first) in enumerate(batches):
            if first:
                ended = shots[-1] if shots else None
                if ended is not None:
                    windows[-1][1].stop()
                    ended.end_s = time.perf_counter()
                if work != "after":
                    ours = powerbench.measure(device=0, sync=False).start()
                    shots.append(Shot(f"alternating {work}", work, time.perf_counter()))
                    windows.append((shots[-1], ours))
                marks.append(thread.submit(mark_for_peer, ended, work == "after"))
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


def record(seed: int) -> Recording:
    rig = choose_rig("0", "cuda")
    graphs = {name: Graph(operation) for name, operation in operations("cuda").items()}
    backend, uuid = rig.open_backend(), str(rig.device.uuid)
    loads = {name: Load(name, backend) for name in ("pi", "gemm", "zeros")}
    tuner = KernelTuner(uuid)
    peers: list[Peer] = [Zeus(False), Zeus(True), CodeCarbon(), tuner]
    warm_up = measure_alone(Shot("warm-up", "pi"), partial(run_for, loads["pi"], 0.02), peers)
    # An unread window holds on to all readings from its start, and nothing public hands them out.
    (sampler,), first_page = warm_up._row.samplers, warm_up._page

    planned = [*uneven_bursts(graphs, random.Random(seed)), *even_bursts(loads)]
    bursts, trains, repeated_w = [shot for shot, _ in planned], [], {}
    with CounterLog(uuid) as counter, SmiLog(uuid) as smi:
        windows = [(shot, measure_alone(shot, run, peers)) for shot, run in planned]
        time.sleep(0.6)
        for peer in peers:
            shots = alternate(loads["zeros"], loads["gemm"], peer, ALTERNATIONS, windows)
            trains.append((shots, steady_stretches(loads["zeros"], loads["gemm"])))
        for group, work in {shot.group: shot.work for shot in bursts if shot.work in loads}.items():
            time.sleep(0.5)
            kernel_s = fmean(shot.end_s - shot.start_s for shot in bursts if shot.group == group)
            repeated_w[group] = tuner.repeated(partial(run_for, loads[work]), kernel_s) / kernel_s
    for shot, ours in windows:
        (shot.ours,) = ours.devices.values()

    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("zeus", "codecarbon", "kernel_tuner"))
    model = sampler.target.model
    trace = Trace.join([page.trace(sampler.card) for page in first_page.onward()])
    calibrated = "calibrated" if model.calibrated_at else "not calibrated"
    title = f"{rig.device.name}, driver {rig.device.sensor.driver}, {calibrated}; {versions}"
    return Recording(title, rig.device, model, trace, counter, smi, bursts, trains, repeated_w)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seed", type=int, default=100, help="draws the mixes; the estimator was tuned on none of them"
    )
    parser.add_argument("--save", type=Path, help="keep the raw readings here, for judge_accuracy.py")
    arguments = parser.parse_args()
    recording = record(arguments.seed)
    if arguments.save:
        arguments.save.write_bytes(pickle.dumps(recording))
    print(report(recording))


if __name__ == "__main__":
    main()
