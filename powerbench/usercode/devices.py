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
    """Return the device that a user named: `sim`, `cpu`, or one that `powerbench devices` lists."""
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
    """Return a new simulated GPU on which one context is open, as the user's library would hold one."""
    spec = spec_from_environment()
    gpu = SimGpu(spec, SimClock(spec.speed))
    gpu.hold_contexts(1)
    return gpu


def order_seed(device: Device) -> int:
    """Return the seed that shuffles a run's trials: a random one, or on the simulated GPU its own fixed seed.

    With one order for all runs, a warming card would favour the same op in each.
    """
    return spec_from_environment().seed if device.simulated else secrets.randbits(32)


def device_of(sites: Sequence[Site], named: Device | None) -> Device:
    """Return the one device to measure for ops that run at these sites. Raise DeviceError if there is no such one.

    `named` is the user's choice. A named CPU reads the host's side of any op. A named GPU stands for those whose GPU
    was not found.
    """
    if named is not None and named.kind == "cpu":
        return named
    places = {(site.device, site.is_on_gpu) for site in sites}
    used = [_listed_gpu(device, named) if is_on_gpu else named or cpu_device() for device, is_on_gpu in places]
    if not all(device.is_same(used[0]) for device in used):
        names = sorted(set(map(_describe, used)))
        raise DeviceError(
            f"the ops run on {listing(names)}, and a run reads one device. "
            "Measure each device's ops in a run of their own."
        )
    if named is not None and not named.is_same(used[0]):
        raise DeviceError(f"the ops run on {_describe(used[0])}, and not on {_describe(named)}. Name no device.")
    return used[0]


def _listed_gpu(gpu: Device | None, named: Device | None) -> Device:
    """Return an op's GPU as `powerbench devices` lists it, with its sensor.

    If the op's library does not tell its GPU, return the `named` one, or else the computer's only one.
    """
    if gpu is not None:
        nvidia_card = next(filter(gpu.is_same, nvidia_devices()), None)
        return nvidia_card or next(filter(gpu.is_same, all_devices()), gpu)
    gpus = [named] if named else [device for device in all_devices() if device.kind != "cpu"]
    if len(gpus) != 1:
        raise DeviceError("the ops' library does not tell which GPU it uses. Name one of `powerbench devices`, or cpu.")
    return gpus[0]


def _describe(device: Device) -> str:
    """Return a device's name, with its UUID or PCI address in brackets if it has one."""
    identity = device.uuid or device.pci
    return f"{device.name} ({identity})" if identity else device.name
