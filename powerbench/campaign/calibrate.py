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
_BATCH_S = 0.004
_TICK_S = 0.0057
_PACE_S = {
    Source.BUFFER: 80 * _TICK_S,
    Source.COUNTER: 4 * _TICK_S,
    Source.AVERAGE: _TICK_S,
    Source.INSTANT: _TICK_S,
    Source.STATUS: 40 * _TICK_S,
    Source.PROCESSES: 160 * _TICK_S,
}


def calibrate(rig: Rig, work: Work[Job]) -> SensorModel:
    """Measures how the sensor responds, with `work` as the load. It must draw a level power."""
    if rig.sensor is None:
        raise SensorError(f"{rig.device.name} has no power sensor to calibrate. Run `powerbench doctor`.")
    if rig.sensor.model is not None:
        raise SensorError(f"only NVML's sensors can be calibrated, and {rig.device.name} has {rig.sensor.info.name}")
    readings: list[Reading] = []
    pace_s = {source: period_s for source, period_s in _PACE_S.items() if source in rig.sensor.info.sources}
    with closing(rig.open_backend()) as backend, closing(backend.load(work)) as job:
        ops, seconds = size_batch(job, _BATCH_S)
        rig.clock.sleep(1.5)
        began_ns = rig.clock.now_ns()
        with Sampler(rig.sensor, rig.clock, readings.extend, pace_s) as sampler:
            bursts = _drive(job, ops, seconds, rig.clock)
        work.check(work.reader(job)())
    if sampler.failure is not None:
        raise SensorError(f"the sampler died: {sampler.failure}. Run `powerbench doctor`.")
    trace = Trace.from_readings(reading for reading in readings if reading[0] >= began_ns)
    if most_processes(trace, began_ns, rig.clock.now_ns()) > 1:
        raise SensorError(f"another process is using {rig.device.name}. Calibrate when it is free.")
    return SensorModel(fit_responses(trace, bursts), datetime.now(UTC).isoformat(timespec="seconds"))


def _drive(job: Job, ops: int, batch_s: float, clock: Clock) -> list[Span]:
    """Two long steps, which show long averages, then bursts of 20 to 400 ms at random phases."""
    chance = random.Random(1)
    end_ns = clock.now_ns() + round(_LOAD_S * NS)
    bursts: list[Span] = []
    clock.sleep(0.5)
    while clock.now_ns() < end_ns:
        step = len(bursts) < 2
        length_s = 1.1 + 0.3 * len(bursts) if step else 0.02 * 20 ** chance.random()
        waits = [job.submit(ops) for _ in range(max(round(length_s / batch_s), 1))]
        spans = [wait() for wait in waits]
        bursts.append(Span(spans[0].start_ns, spans[-1].end_ns))
        clock.sleep(1.3 if step else chance.uniform(0.22, 0.34))
    clock.sleep(1.0)
    return bursts
