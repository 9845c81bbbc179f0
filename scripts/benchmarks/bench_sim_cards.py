"""Shows how often the 95% intervals hold the true energy on uncalibrated simulated cards that are not H100s.

Usage: python scripts/benchmarks/bench_sim_cards.py [--cards 20] [--first-seed N]

Each card's sensor is drawn around its architecture's published timings. Some cards hide what they are, so that only
their readings tell. The figures are simulated, and say nothing about hardware.
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean, median

from bench_sim_coverage import drive

from powerbench.core.architectures import architecture_model
from powerbench.core.device import Source
from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.response import DEFAULT_MODEL, Response
from powerbench.core.trace import Reading, Trace
from powerbench.energy.estimator import Estimator
from powerbench.sensors.sampler import Sampler
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import SimGpu
from powerbench.sim.sensor import SimSensor, sim_device
from powerbench.sim.spec import SimSpec

B, C, A, P = Source.BUFFER, Source.COUNTER, Source.AVERAGE, Source.INSTANT
CARDS = {
    # The compute capability that it tells, its smoothing, and each source's period and window.
    "Kepler": (35, 0.07, {P: (0.015, 0.0)}),
    "Pascal": (60, 0.002, {P: (0.02, 0.01)}),
    "Volta, with a 20 ms counter": (70, 0.002, {C: (0.02, 0.02), P: (0.02, 0.01)}),
    "Turing": (75, 0.002, {P: (0.1, 0.1)}),
    "A100": (80, 0.002, {P: (0.1, 0.025)}),
    "Ampere, averaged": (86, 0.002, {A: (0.1, 1.0)}),
    "Ampere, with a 1 s buffer and a counter": (86, 0.002, {B: (1.0, 0.0), C: (0.1, 0.1), A: (0.1, 1.0)}),
    "Ada, with only a 1 s buffer": (89, 0.002, {B: (1.0, 0.0)}),
    "unknown, 10 ms power": (None, 0.005, {P: (0.01, 0.005)}),
    "unknown, 250 ms power": (None, 0.005, {P: (0.25, 0.25)}),
    "unknown, an average that is instant": (None, 0.005, {A: (0.1, 0.05)}),
    "unknown, a 0.5 s average": (None, 0.005, {A: (0.05, 0.5)}),
    "unknown, a 50 ms buffer and a counter": (None, 0.02, {B: (0.05, 0.0), C: (0.1, 0.1)}),
    "unknown, a 1 s counter": (None, 0.005, {C: (1.0, 1.0)}),
}


def repeat(gpu: SimGpu, draw: random.Random, period_s: float) -> Iterator[tuple[str, float, float]]:
    """Runs a square wave whose period is near a multiple of the sensor's, and yields each second of it."""
    cycle_s = period_s * draw.choice((0.5, 1, 1, 2)) * (1 + draw.choice((-1, 1)) * draw.uniform(0.01, 0.12))
    duty, watts, start_s = draw.uniform(0.25, 0.75), draw.uniform(100, 400), gpu.now_s()
    while gpu.now_s() < start_s + 8:
        gpu.work(duty * cycle_s, watts)
        gpu.clock.sleep(cycle_s)
    gpu.clock.sleep(5.0)
    yield from (("square wave", start_s + second, start_s + second + 1) for second in range(8))


def trials(name: str, seed: int) -> Iterator[tuple[str, Energy, float]]:
    """For each window: its kind, its figure, and its true joules."""
    capability, smoothing_s, sources = CARDS[name]
    draw = random.Random(f"{name} {seed}")
    smoothing_s *= draw.uniform(0.7, 1.4)
    responses = {source: replace(each, smoothing_s=smoothing_s) for source, each in DEFAULT_MODEL.responses.items()}
    for source, (period_s, window_s) in sources.items():
        responses[source] = Response(period_s, window_s, smoothing_s, draw.uniform(0, 0.01), 0)
    spec = SimSpec(sources=(*sources, Source.STATUS), responses=responses, noise=draw.uniform(0, 0.008), seed=seed)
    gpu = SimGpu(spec, SimClock(), memory_s=1000)
    readings: list[Reading] = []
    with Sampler(SimSensor(gpu), gpu.clock, readings.extend):
        windows = list(drive(gpu, draw))
        gpu.clock.sleep(3.0)
        windows += repeat(gpu, draw, min(period_s for period_s, _ in sources.values()))
    device = replace(sim_device(spec), simulated=False, capability=capability)
    estimator = Estimator(Trace.from_readings(readings), architecture_model(device), device)
    for kind, start_s, end_s in windows:
        yield kind, estimator.energy(gpu.to_ns(start_s), gpu.to_ns(end_s)), gpu.energy_j(end_s) - gpu.energy_j(start_s)


def is_covered(found: Energy, true_j: float) -> bool:
    return found.energy_ci_j is not None and found.energy_ci_j[0] <= true_j <= found.energy_ci_j[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cards", type=int, default=20, help="of each kind")
    parser.add_argument("--first-seed", type=int, default=10_000, help="the estimator was tuned on seeds below this")
    arguments = parser.parse_args()
    print(f"SIMULATED: {arguments.cards} cards of each kind. Errors and half-widths are medians.")
    print(f"{'card':<40} {'windows':<14} count covered  error  width aliasing  missed with no such flag")
    for name in CARDS:
        groups: dict[str, list[tuple[Energy, float]]] = defaultdict(list)
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.cards):
            for kind, found, true_j in trials(name, seed):
                short = "too short" if Flag.WINDOW_TOO_SHORT in found.flags else "steps"
                groups[kind if kind == "square wave" else short].append((found, true_j))
        for kind, group in sorted(groups.items()):
            error = median(abs((found.energy_j or 0.0) / true_j - 1) for found, true_j in group)
            width = median(1.96 * (found.sigma_j or 0.0) / true_j for found, true_j in group)
            aliasing = fmean(Flag.ALIASING in found.flags for found, _ in group)
            warned = {Flag.ALIASING, Flag.WINDOW_TOO_SHORT}
            missed = fmean(not is_covered(*each) and not warned.intersection(each[0].flags) for each in group)
            shares = (fmean(is_covered(*each) for each in group), error, width, aliasing, missed)
            print(f"{name:<40} {kind:<14} {len(group):>5} " + " ".join(f"{share:>7.1%}" for share in shares))


if __name__ == "__main__":
    main()
