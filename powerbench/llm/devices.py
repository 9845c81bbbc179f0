"""Chooses the devices whose energy is a server's, and opens their sensors."""

from collections.abc import Sequence
from dataclasses import replace

from powerbench.backends.discovery import cpu_device, find_device, nvidia_devices, other_gpus
from powerbench.campaign.rig import SIM, SensedDevice, sim_rig
from powerbench.core.clock import HostClock
from powerbench.core.device import Device
from powerbench.core.errors import DeviceError
from powerbench.sensors.registry import open_sensors
from powerbench.sim.gpu import SimGpu
from powerbench.sim.spec import spec_from_environment

BACKEND = "HTTP"
_ELSEWHERE = Device("A server on another machine", "accelerator")


def open_devices(wanted: Sequence[str], is_local: bool) -> list[SensedDevice]:
    """Return the devices that were named. By default they are all visible GPUs, or the CPU if there is none.

    A server on another machine by default gets a device with no sensor. The simulated GPU runs on the host's clock,
    since the server does, and draws its idle power whatever the load.
    """
    names = [name.strip() for entry in wanted for name in entry.split(",")]
    clock = HostClock()
    if not names and not is_local:
        return [SensedDevice(_ELSEWHERE, BACKEND, clock, None)]
    if names == [SIM]:
        gpu = SimGpu(spec_from_environment(), clock)
        gpu.hold_contexts(1)
        rig = sim_rig(gpu)
        return [SensedDevice(rig.device, BACKEND, clock, rig.sensor)]
    if names == ["cpu"]:
        devices = [cpu_device()]
    elif SIM in names or "cpu" in names:
        raise DeviceError("--device takes GPUs, or else cpu or sim alone")
    else:
        cards, others = nvidia_devices(), other_gpus()
        devices = [find_device(name, cards + others, "visible GPU") for name in names] or cards or others
    # The slices or dies of one card share its sensor, which must not be counted twice.
    devices = list({device.card: device for device in devices}.values()) or [cpu_device()]
    return [
        SensedDevice(replace(device, sensor=sensor.info) if sensor else device, BACKEND, clock, sensor)
        for device, sensor in zip(devices, open_sensors(devices, clock, None), strict=True)
    ]
