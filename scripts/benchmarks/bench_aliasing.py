"""Shows how often the 95% intervals hold the true energy of loads that alias, on a simulated H100.

Usage: python scripts/benchmarks/bench_aliasing.py [--loads 40] [--first-seed N]

The board takes an instant reading every 0.84 ms and smooths those, and both the samples and the counter come from
them. That mechanism is a guess, so the figures say nothing about hardware. Each load switches 500 W on and off.
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import fmean

from powerbench.core.flags import Flag
from powerbench.core.trace import Reading, Trace
from powerbench.energy.estimator import Estimator
from powerbench.sensors.sampler import Sampler
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import AWAKE_W, SimGpu
from powerbench.sim.sensor import SimSensor, sim_device
from powerbench.sim.spec import SimSpec

READING_S, LOAD_S, SWING_W = 0.00084, 6.0, 500.0
WINDOWS_S, WINDOWS_OF_EACH = (0.1, 0.22, 0.5, 2.0), 12
PERIODS_S: dict[str, Callable[[random.Random], float]] = {
    "any from 2 to 20 ms": lambda draw: draw.uniform(0.002, 0.02),
    "1 to 5 Hz off the samples": lambda draw: 1 / (50 * draw.randint(1, 3) + draw.uniform(1, 5)),
    "2 to 5 Hz off the readings": lambda draw: draw.randint(3, 8) / (1 / READING_S - draw.uniform(2, 5)),
    "0.5 to 2 Hz off the readings": lambda draw: draw.randint(3, 8) / (1 / READING_S - draw.uniform(0.5, 2)),
}


def windows(kind: str, seed: int) -> Iterator[tuple[float, bool, bool, float]]:
    """For each window of one load: its length, whether it is covered and flagged, and its interval's half-width."""
    draw = random.Random(seed)
    period_s, duty = PERIODS_S[kind](draw), draw.uniform(0.3, 0.7)
    gpu = SimGpu(SimSpec(heating_w_per_c=0, seed=seed), SimClock())
    gpu.hold_contexts(1)
    readings: list[Reading] = []
    with Sampler(SimSensor(gpu), gpu.clock, readings.extend):
        gpu.clock.sleep(1.0)
        began_s = gpu.now_s()
        for reading in range(round(LOAD_S / READING_S)):
            gpu.work(READING_S, SWING_W * (reading * READING_S / period_s % 1 < duty))
        gpu.clock.sleep(LOAD_S + 1.0)
    estimator = Estimator(Trace.from_readings(readings), device=sim_device(gpu.spec))
    for length_s in WINDOWS_S * WINDOWS_OF_EACH:
        whole_periods_s = round(length_s / period_s) * period_s
        start_s = began_s + draw.uniform(0.1, LOAD_S - 0.1 - whole_periods_s)
        energy = estimator.energy(gpu.to_ns(start_s), gpu.to_ns(start_s + whole_periods_s))
        true_j, (low_j, high_j) = (AWAKE_W + duty * SWING_W) * whole_periods_s, energy.energy_ci_j
        yield length_s, low_j <= true_j <= high_j, Flag.ALIASING in energy.flags, (high_j - low_j) / 2 / true_j


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loads", type=int, default=40, help="of each kind")
    parser.add_argument("--first-seed", type=int, default=10_000, help="the estimator was tuned on seeds below this")
    arguments = parser.parse_args()
    print(f"SIMULATED\n{'the load repeats at':<30} window  covered  flagged  interval")
    for kind in PERIODS_S:
        by_length = defaultdict(list)
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.loads):
            for length_s, *outcome in windows(kind, seed):
                by_length[length_s].append(outcome)
        for length_s, outcomes in by_length.items():
            covered, flagged, half_width = map(fmean, zip(*outcomes, strict=True))
            print(f"{kind:<30} {length_s:>4} s {covered:>8.0%} {flagged:>8.0%} {half_width:>9.1%}")


if __name__ == "__main__":
    main()
