"""The user's ops as jobs, and the device whose sensor reads them. Their own libraries run them, and no backend."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from powerbench.benchmarking.variants import Variants
from powerbench.campaign.rig import SIM, SensedDevice, sim_rig
from powerbench.core.bits import Bits
from powerbench.core.clock import Span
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

    def submit(self, ops: int) -> Callable[[], Span]:
        """Queue so many calls of the op. Raise OpRaisedError if one raises."""
        try:
            return self._job.submit(ops)
        except DeviceError:
            raise
        except (Exception, SystemExit) as error:
            raise OpRaisedError(error) from error


@dataclass(frozen=True)
class BenchRig(SensedDevice):
    """A device, with the ops that are ready to be measured on it."""

    ops: Mapping[str, ReadyOp]
    """The ops, by their cells' labels."""
    close: Callable[[], None]


def rig_of(variants: Variants, named: Device | None) -> BenchRig:
    """Return the ready ops together with the device that they use, and open its sensor.

    `named` is the device that the user asked for, if any.
    """
    if named is not None and named.simulated:
        return _simulated_rig(variants)
    sites = [variant.job.site for variant in variants.ready]
    device = device_of(sites, named)
    clock = sites[0].clock
    (sensor,) = open_sensors([device], clock, None)
    ops = {variant.cell.label(): ReadyOp(variant.job, variant.bits) for variant in variants.ready}
    backend = " and ".join(sorted({site.backend for site in sites}))
    return BenchRig(device, backend, clock, sensor, ops, variants.close)


def _simulated_rig(variants: Variants) -> BenchRig:
    """Return the ready ops as jobs on the simulated GPU, each at its `sim_cost` if it states one."""
    gpu = sim_in_use()
    rig = sim_rig(gpu)
    ops = {}
    for variant in variants.ready:
        cost = getattr(variant.op, "sim_cost", None)
        variant.cell = replace(variant.cell, paced_by_host=cost is None)
        job = SimOpJob(gpu, variant.job, toggles(variant.input_arrays), cost)
        ops[variant.cell.label()] = ReadyOp(job, variant.bits)
    return BenchRig(rig.device, SIM, rig.clock, rig.sensor, ops, variants.close)
