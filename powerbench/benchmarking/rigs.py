"""The user's ops as jobs, and the device whose sensor reads them. Their own libraries run them, and no backend."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from powerbench.benchmarking.variant import Variant
from powerbench.benchmarking.variants import Variants
from powerbench.campaign.lengths import Lengths
from powerbench.campaign.rig import SIM, SensedDevice, sim_rig
from powerbench.campaign.turns import Turn, Turns
from powerbench.core.bits import Bits
from powerbench.core.clock import NS, Clock, Span
from powerbench.core.device import Device
from powerbench.core.errors import DeviceError
from powerbench.sensors.registry import open_sensors
from powerbench.usercode.devices import device_of, sim_in_use
from powerbench.usercode.inputs import toggles
from powerbench.usercode.jobs import OpJob, SimOpJob


class OpRaisedError(Exception):
    """Carries what a user's op raised, so that it is not confused with an error in storing the run."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class ReadyOp:
    """A warm op that can take turns. `bits` are the bit metrics of its inputs, if it has a pattern."""

    def __init__(self, job: OpJob | SimOpJob, bits: Bits | None) -> None:
        self._job = job
        self.bits = bits
        self.batch = job.batch
        self.wait = job.wait

    def take_turn(self, turns: Turns, lengths: Lengths) -> Turn:
        """Run the op for one turn. Raise OpRaisedError if it raises."""
        return turns.take(self, lengths)

    def turn_s(self, turns: Turns, lengths: Lengths) -> float:
        """Return about how long a turn takes."""
        return sum(turns.batches(self, lengths)) * self.batch[1]

    def submit(self, ops: int) -> Callable[[], Span]:
        """Queue so many calls of the op. Raise OpRaisedError if one raises."""
        with _marking_errors():
            return self._job.submit(ops)


class IsolatedOp:
    """An op that is set up for each of its turns, and let go after it."""

    def __init__(self, set_up: Callable[[], ReadyOp], wait: Callable[[], None], clock: Clock) -> None:
        self._set_up = set_up
        self.wait = wait
        self._clock = clock
        self.bits: Bits | None = None
        self._last_turn_s: float | None = None

    def take_turn(self, turns: Turns, lengths: Lengths) -> Turn:
        """Set the op up, and run it for one turn, to its end. Raise OpRaisedError if it or its set-up raises."""
        began_ns = self._clock.now_ns()
        with _marking_errors():
            op = self._set_up()
        self.bits = op.bits
        turn = op.take_turn(turns, lengths)
        turns.finish()
        self._last_turn_s = (self._clock.now_ns() - began_ns) / NS
        return turn

    def turn_s(self, _turns: Turns, lengths: Lengths) -> float:
        """Return about how long a turn takes, with its set-up once that has been timed."""
        return self._last_turn_s or sum(lengths)


@contextmanager
def _marking_errors() -> Iterator[None]:
    """Raise OpRaisedError for what the user's code raises in the block."""
    try:
        yield
    except DeviceError:
        raise
    except (Exception, SystemExit) as error:
        raise OpRaisedError(error) from error


@dataclass(frozen=True)
class BenchRig(SensedDevice):
    """A device, with the ops that are ready to be measured on it."""

    ops: Mapping[str, ReadyOp | IsolatedOp]
    """The ops, by their cells' labels."""
    close: Callable[[], None]


def rig_of(variants: Variants, named: Device | None) -> BenchRig:
    """Return the ready ops together with the device that they use, and open its sensor.

    `named` is the device that the user asked for, if any.
    """
    if named is not None and named.simulated:
        return _simulated_rig(variants)
    sites = [variant.site for variant in variants.ready]
    device = device_of(sites, named)
    clock = sites[0].clock
    (sensor,) = open_sensors([device], clock, None)
    ops = _ops_of(variants, lambda variant: variant.job, clock)
    backend = " and ".join(sorted({site.backend for site in sites}))
    return BenchRig(device, backend, clock, sensor, ops, variants.close)


def _simulated_rig(variants: Variants) -> BenchRig:
    """Return the ready ops as jobs on the simulated GPU, each at its `sim_cost` if it states one."""
    gpu = sim_in_use()
    rig = sim_rig(gpu)
    for variant in variants.ready:
        variant.cell = replace(variant.cell, paced_by_host=variant.sim_cost is None)

    def job_of(variant: Variant) -> SimOpJob:
        return SimOpJob(gpu, variant.job, toggles(variant.input_arrays), variant.sim_cost)

    return BenchRig(rig.device, SIM, rig.clock, rig.sensor, _ops_of(variants, job_of, rig.clock), variants.close)


def _ops_of(
    variants: Variants, job_of: Callable[[Variant], OpJob | SimOpJob], clock: Clock
) -> Mapping[str, ReadyOp | IsolatedOp]:
    """Return the ops that take turns, by their cells' labels. `job_of` gives the job that runs a warm variant."""
    if variants.isolation is None:
        return {variant.cell.label(): ReadyOp(job_of(variant), variant.bits) for variant in variants.ready}

    def set_up(released: Variant) -> ReadyOp:
        variant = variants.set_up_alone(released)
        return ReadyOp(job_of(variant), variant.bits)

    return {
        variant.cell.label(): IsolatedOp(partial(set_up, variant), variants.wait, clock) for variant in variants.ready
    }
