"""Drives steps and bursts of a known load, to measure the sensor itself."""

import random
from contextlib import closing
from datetime import UTC, datetime

from powerbench.backends.protocol import Job
from powerbench.campaign.drive import size_batch
from powerbench.campaign.rig import Rig
from powerbench.campaign.work import Work
from powerbench.core.clock import NS, Clock, Span
from powerbench.core.device import Source
from powerbench.core.errors import SensorError
from powerbench.core.response import SensorModel
from powerbench.core.trace import Reading, Trace
from powerbench.energy.calibration import fit_responses
from powerbench.energy.windows import most_processes
from powerbench.sensors.sampler import Sampler

_LOAD_S = 19.5
"""Steps and bursts go on for this long, which keeps a whole calibration under 30 s."""
_BATCH_S = 0.004
"""A burst is a whole number of batches, so they are several times shorter than the shortest burst."""
_LONG_STEPS = 2
"""The load begins with so many steps that outlast NVML's average of one second, as does the rest after each."""
_SHORTEST_BURST_S = 0.02
_BURST_RANGE = 20
"""The longest burst is so many times the shortest."""
_TICK_S = 0.0057
"""Every source is polled at a multiple of this."""
_PACE_S = {
    Source.BUFFER: 80 * _TICK_S,
    Source.COUNTER: 4 * _TICK_S,
    Source.AVERAGE: _TICK_S,
    Source.INSTANT: _TICK_S,
    Source.STATUS: 40 * _TICK_S,
    Source.PROCESSES: 160 * _TICK_S,
}


def calibrate(rig: Rig, work: Work[Job]) -> SensorModel:
    """Measure and return the timings of a rig's sensor, by switching `work` on and off. It must draw a steady power."""
    if rig.sensor is None:
        raise SensorError(f"{rig.device.name} has no power sensor to calibrate. Run `powerbench doctor`.")
    if rig.sensor.model is not None:
        raise SensorError(f"only NVML's sensors can be calibrated, and {rig.device.name} has {rig.sensor.info.name}")
    readings: list[Reading] = []
    pace_s = {source: period_s for source, period_s in _PACE_S.items() if source in rig.sensor.info.sources}
    with closing(rig.open_backend()) as backend, closing(backend.load(work)) as job:
        ops, batch_s = size_batch(job, _BATCH_S)
        rig.clock.sleep(1.5)
        began_ns = rig.clock.now_ns()
        with Sampler(rig.sensor, rig.clock, readings.extend, pace_s) as sampler:
            bursts = _run_bursts(job, ops, batch_s, rig.clock)
        read_output = work.reader(job)
        work.check(read_output())
    if sampler.failure is not None:
        raise SensorError(f"the sampler died: {sampler.failure}. Run `powerbench doctor`.")
    trace = Trace.from_readings(reading for reading in readings if reading[0] >= began_ns)
    if most_processes(trace, began_ns, rig.clock.now_ns()) > 1:
        raise SensorError(f"another process is using {rig.device.name}. Calibrate when it is free.")
    return SensorModel(fit_responses(trace, bursts), calibrated_at=datetime.now(UTC).isoformat(timespec="seconds"))


def _run_bursts(job: Job, ops: int, batch_s: float, clock: Clock) -> list[Span]:
    """Run a job in bursts with rests between them, and return when each burst ran.

    Two long steps show long averages. Bursts of 20 to 400 ms follow, at random phases.
    """
    rng = random.Random(1)
    end_ns = clock.now_ns() + round(_LOAD_S * NS)
    bursts: list[Span] = []
    clock.sleep(0.5)
    while clock.now_ns() < end_ns:
        if len(bursts) < _LONG_STEPS:
            length_s = 1.1 + 0.3 * len(bursts)
            rest_s = 1.3
        else:
            length_s = _SHORTEST_BURST_S * _BURST_RANGE ** rng.random()
            rest_s = rng.uniform(0.22, 0.34)
        batches = max(round(length_s / batch_s), 1)
        waits = [job.submit(ops) for _ in range(batches)]
        spans = [wait() for wait in waits]
        bursts.append(Span(spans[0].start_ns, spans[-1].end_ns))
        clock.sleep(rest_s)
    clock.sleep(1.0)
    return bursts
