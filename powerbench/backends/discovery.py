"""Lists each device once, with its backends and its sensor. Nothing here opens a context."""

import os
import platform
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from powerbench.backends.registry import CUDA_BACKENDS, is_installed
from powerbench.core.clock import HostClock
from powerbench.core.cuda_driver import cuda_driver_version
from powerbench.core.device import Device, pci_address
from powerbench.core.errors import DeviceError, SensorError
from powerbench.sensors.cards import nvml_cards, visible_cards
from powerbench.sensors.registry import SENSORS, open_sensor


def nvidia_devices(environment: Mapping[str, str] = os.environ) -> list[Device]:
    """Return the visible NVIDIA cards, with their sensors and CUDA backends. This starts neither CUDA nor OpenCL."""
    cards = visible_cards(environment)
    backends = tuple(filter(is_installed, CUDA_BACKENDS)) if cards and cuda_driver_version() else ()
    return [_with_sensor(replace(card, backends=backends)) for card in cards]


def other_gpus(environment: Mapping[str, str] = os.environ) -> list[Device]:
    """Return the visible devices that sensors other than NVML find, such as AMD's and Intel's GPUs."""
    groups = filter(None, (sensor.devices(environment) for sensor in SENSORS if not sensor.on_request))
    gpus = [gpu for group in sorted(groups, key=lambda group: group[0].pci or "") for gpu in group]
    return [gpu for gpu in map(_with_sensor, gpus) if gpu.sensor]


def all_devices() -> list[Device]:
    """Return every visible device once: NVIDIA cards, then other GPUs and accelerators, and last the CPU."""
    devices = nvidia_devices() + other_gpus()
    cpu = cpu_device()
    hidden = [card for card in nvml_cards()[0] + other_gpus({}) if not any(card.is_same(device) for device in devices)]
    for opencl in _opencl_devices():
        known = next((index for index, device in enumerate(devices) if device.is_same(opencl)), None)
        if opencl.kind == "cpu":
            cpu = replace(cpu, backends=("cpu", "opencl"), lanes=opencl.lanes, group_limit=opencl.group_limit)
        elif known is not None and not devices[known].is_nvidia:
            devices[known] = replace(opencl, sensor=devices[known].sensor)
        elif known is not None:
            backends = tuple(dict.fromkeys((*devices[known].backends, "opencl")))
            devices[known] = replace(devices[known], backends=backends)
        elif not any(card.is_same(opencl) for card in hidden):
            devices.append(opencl)
    return [*devices, cpu]


def find_device(wanted: str, devices: list[Device], what: str = "visible device") -> Device:
    """Return the one device that an index, a UUID or its start, a PCI address or `cpu` names.

    Raises DeviceError if none or several match. `what` says in that message what the devices are.
    """
    text = wanted.strip().lower()
    address = pci_address(text)
    if text.isdecimal() and len(text) < 8:
        matches = devices[int(text) : int(text) + 1]
    elif text == "cpu":
        matches = [device for device in devices if device.kind == "cpu"]
    elif address is not None:
        matches = [device for device in devices if device.pci == address]
    else:
        start = text.removeprefix("gpu-").removeprefix("mig-")
        matches = [
            device
            for device in devices
            if start
            and any(uuid and uuid.removeprefix("GPU-").startswith(start) for uuid in (device.uuid, device.mig_uuid))
        ]
    if len(matches) == 1:
        return matches[0]
    problem = "matches several devices" if matches else f"is not a {what}"
    raise DeviceError(
        f"{wanted!r} {problem}. Give an index, UUID or PCI address from `powerbench devices`, or `cpu` or `sim`."
    )


def _with_sensor(device: Device) -> Device:
    """Return a device with the description of its own sensor, or as it is if no sensor can be opened."""
    try:
        return replace(device, sensor=open_sensor(device, HostClock()).info)
    except SensorError:
        # `doctor` asks again, and reports why.
        return device


def _opencl_devices() -> list[Device]:
    """Return OpenCL's devices, or none if PyOpenCL is not installed."""
    try:
        from powerbench.backends.opencl_devices import opencl_devices
    except ImportError:
        return []
    return list(opencl_devices())


def cpu_device() -> Device:
    """Return the host's CPUs as one device, with their sensor if they have one."""
    try:
        lines = Path("/proc/cpuinfo").read_text(encoding="utf-8", errors="replace").splitlines()
    except OSError:
        lines = []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    name = next(names, "") or platform.processor() or platform.machine() or "CPU"
    return _with_sensor(Device(name, "cpu", backends=("cpu",)))
