"""Shows how often the 95% intervals hold the true energy, on simulated sensors drawn at random.

Usage: python scripts/benchmarks/bench_sim_coverage.py [--sensors 200] [--first-seed N]

Each sensor gets its own periods, smoothing, delays and noise, and one of four sets of sources. It is calibrated
as a user would, and then measures bursts, the same with loose marks, back-to-back loads, and windows that
ignore the load's edges. The figures are simulated, and say nothing about hardware.
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from powerbench.campaign.calibrate import calibrate
from powerbench.campaign.rig import sim_rig
from powerbench.core.device import Source
from powerbench.core.flags import Flag
from powerbench.core.response import Response
from powerbench.core.trace import Reading, Trace
from powerbench.energy.estimator import Estimator
from powerbench.sensors.sampler import Sampler
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import SimGpu
from powerbench.sim.sensor import SimSensor
from powerbench.sim.spec import SimSpec
from powerbench.workloads.pi.planning import default_pi
from powerbench.workloads.pi.work import Pi

SOURCE_SETS = (
    (Source.BUFFER, Source.COUNTER, Source.AVERAGE),
    (Source.COUNTER, Source.AVERAGE),
    (Source.AVERAGE,),
    (Source.INSTANT,),
)


def random_spec(seed: int) -> SimSpec:
    draw = random.Random(seed)
    smoothing_s = draw.uniform(0.008, 0.02)
    counter_s, polled_s = draw.choice((0.1, 0.1, 0.125)), draw.choice((0.05, 0.1, 0.1))
    responses = {
        Source.BUFFER: Response(draw.choice((0.01, 0.02, 0.02, 0.025)), 0, smoothing_s, draw.uniform(0, 0.008), 0),
        Source.COUNTER: Response(counter_s, counter_s, smoothing_s, draw.uniform(0, 0.01), 0),
        Source.AVERAGE: Response(polled_s, draw.choice((0.5, 1.0)), smoothing_s, draw.uniform(0, 0.02), 0),
        Source.INSTANT: Response(polled_s, draw.choice((0, 0.025, 0.05)), smoothing_s, draw.uniform(0, 0.02), 0),
    }
    sources = SOURCE_SETS[seed % len(SOURCE_SETS)]
    return SimSpec(sources=sources, responses=responses, noise=draw.uniform(0.002, 0.01), seed=seed)


def drive(gpu: SimGpu, draw: random.Random) -> Iterator[tuple[str, float, float]]:
    """Runs the loads, and yields each window's kind, start and end."""

    def length_s() -> float:
        return 0.02 * 150 ** draw.random()

    gpu.hold_contexts(1)
    gpu.clock.sleep(2.0)
    began_s = gpu.now_s()
    for _ in range(15):
        start_s, end_s = gpu.work(length_s(), draw.uniform(100, 500))
        gpu.clock.sleep(end_s - start_s + draw.uniform(0.3, 1.5))
        yield "burst", start_s, end_s
        yield "loose burst", start_s - 0.01 * draw.random() ** 2, end_s + 0.01 * draw.random() ** 2
    for _ in range(15):
        start_s, end_s = gpu.work(length_s(), draw.uniform(50, 500))
        gpu.clock.sleep(end_s - start_s)
        yield "back to back", start_s, end_s
    ended_s = gpu.now_s()
    gpu.clock.sleep(3.0)
    for _ in range(15):
        start_s = draw.uniform(began_s, ended_s - 1)
        yield "anywhere", start_s, start_s + length_s()


def trials(seed: int) -> Iterator[tuple[str, str, bool, float]]:
    """For each window: the method, its kind, whether it is covered, and its error."""
    spec = random_spec(seed)
    rig = sim_rig(SimGpu(spec, SimClock()))
    model = calibrate(rig, Pi(default_pi(rig), seed=1))
    gpu = SimGpu(spec, SimClock(), memory_s=1000)
    readings: list[Reading] = []
    with Sampler(SimSensor(gpu), gpu.clock, readings.extend):
        windows = list(drive(gpu, random.Random(-seed)))
    estimator = Estimator(Trace.from_readings(readings), model)
    for kind, start_s, end_s in windows:
        found = estimator.energy(gpu.to_ns(start_s), gpu.to_ns(end_s))
        true_j = gpu.energy_j(end_s) - gpu.energy_j(start_s)
        if found.energy_j is None or found.energy_ci_j is None:
            yield "no figure", kind, False, 1.0
        else:
            method = "flagged too short" if Flag.WINDOW_TOO_SHORT in found.flags else found.method
            yield method, kind, found.energy_ci_j[0] <= true_j <= found.energy_ci_j[1], found.energy_j / true_j - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=10_000, help="the estimator was tuned on seeds below this")
    arguments = parser.parse_args()
    groups: dict[tuple[str, str], list[tuple[bool, float]]] = defaultdict(list)
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.sensors):
        for method, kind, covered, error in trials(seed):
            for key in ((method, kind), (method, "all"), ("all", "all")):
                groups[key].append((covered, abs(error)))
    print(f"SIMULATED: {arguments.sensors} sensors\n{'method':<18} {'windows':<13} {'count':>6} covered  mean error")
    for (method, kind), found in sorted(groups.items()):
        covered, errors = zip(*found, strict=True)
        print(f"{method:<18} {kind:<13} {len(found):>6} {fmean(covered):>7.1%} {fmean(errors):>11.2%}")


if __name__ == "__main__":
    main()
