"""Finds the device whose sensor reads a user's code."""

import secrets
from collections.abc import Sequence

from powerbench.backends.discovery import all_devices, cpu_device, find_device, nvidia_devices
from powerbench.core.device import Device
from powerbench.core.errors import DeviceError
from powerbench.core.formats import listing
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import SimGpu
from powerbench.sim.sensor import sim_device
from powerbench.sim.spec import spec_from_environment
from powerbench.usercode.sites import Site


def named_device(name: str) -> Device:
    match name.strip().lower():
        case "sim":
            return sim_device(spec_from_environment())
        case "cpu":
            return cpu_device()
    try:
        return find_device(name, nvidia_devices())
    except DeviceError:
        return find_device(name, all_devices())


def sim_in_use() -> SimGpu:
    """The simulated GPU, with the context that the user's library would hold."""
    spec = spec_from_environment()
    gpu = SimGpu(spec, SimClock(spec.speed))
    gpu.hold_contexts(1)
    return gpu


def order_seed(device: Device) -> int:
    """With one order for all runs, a warming card would favour the same op in each."""
    return spec_from_environment().seed if device.simulated else secrets.randbits(32)


def device_of(sites: Sequence[Site], named: Device | None) -> Device:
    """A named CPU reads the host's side of any op. A named GPU stands for those whose GPU was not found."""
    if named is not None and named.kind == "cpu":
        return named
    places = {(site.device, site.is_on_gpu) for site in sites}
    used = [_listed(device, named) if on_gpu else named or cpu_device() for device, on_gpu in places]
    if not all(each.is_same(used[0]) for each in used):
        raise DeviceError(
            f"the ops run on {listing(sorted(set(map(_described, used))))}, and a run reads one device. "
            "Measure each device's ops in a run of their own."
        )
    if named is not None and not named.is_same(used[0]):
        raise DeviceError(f"the ops run on {_described(used[0])}, and not on {_described(named)}. Name no device.")
    return used[0]


def _listed(gpu: Device | None, named: Device | None) -> Device:
    """An op's GPU as `devices` lists it, with its sensor."""
    if gpu is not None:
        return next(filter(gpu.is_same, nvidia_devices()), None) or next(filter(gpu.is_same, all_devices()), gpu)
    gpus = [named] if named else [each for each in all_devices() if each.kind != "cpu"]
    if len(gpus) != 1:
        raise DeviceError("the ops' library does not tell which GPU it uses. Name one of `powerbench devices`, or cpu.")
    return gpus[0]


def _described(device: Device) -> str:
    return f"{device.name} ({identity})" if (identity := device.uuid or device.pci) else device.name
