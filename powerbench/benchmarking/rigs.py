"""The device whose sensor reads the user's ops. Their own libraries run them, so it needs no backend."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from powerbench.benchmarking.variants import Variants
from powerbench.campaign.rig import SIM, Rig, no_backend, sim_rig
from powerbench.core.bits import Bits
from powerbench.core.device import Device
from powerbench.sensors.registry import open_sensors
from powerbench.usercode.devices import device_of, sim_in_use
from powerbench.usercode.inputs import toggles
from powerbench.usercode.jobs import OpJob, SimOpJob


class ReadyOp(NamedTuple):
    job: OpJob | SimOpJob
    bits: Bits | None


@dataclass(frozen=True)
class OwnRig(Rig):
    ops: Mapping[str, ReadyOp]
    """By their cells' labels."""
    close: Callable[[], None]


def rig_of(variants: Variants, named: Device | None) -> OwnRig:
    if named is not None and named.simulated:
        rig = sim_rig(gpu := sim_in_use())
        ops = {}
        for each in variants.ready:
            cost = getattr(each.op, "sim_cost", None)
            each.cell = replace(each.cell, paced_by_host=cost is None)
            ops[each.cell.label()] = ReadyOp(SimOpJob(gpu, each.job, toggles(each.read), cost), each.bits)
        return OwnRig(rig.device, SIM, rig.clock, rig.sensor, no_backend, ops, variants.close)
    sites = [each.job.site for each in variants.ready]
    device, clock = device_of(sites, named), sites[0].clock
    (sensor,) = open_sensors([device], clock, None)
    ops = {each.cell.label(): ReadyOp(each.job, each.bits) for each in variants.ready}
    backend = " and ".join(sorted({site.backend for site in sites}))
    return OwnRig(device, backend, clock, sensor, no_backend, ops, variants.close)
