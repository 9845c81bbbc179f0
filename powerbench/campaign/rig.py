"""A chosen device, with its clock, its sensor and the way to open its backend."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from powerbench.backends.discovery import all_devices, find_device, nvidia_devices
from powerbench.backends.program import Backend
from powerbench.backends.registry import BACKENDS, CUDA_BACKENDS, install_command, is_installed, open_backend
from powerbench.backends.sim import SimBackend
from powerbench.core.clock import Clock, HostClock
from powerbench.core.device import Device
from powerbench.core.errors import DeviceError
from powerbench.sensors.base import Sensor
from powerbench.sensors.registry import open_sensors
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import SimGpu
from powerbench.sim.sensor import SimSensor, sim_device
from powerbench.sim.spec import spec_from_environment

SIM = "sim"


@dataclass(frozen=True)
class SensedDevice:
    """A device with its clock and its open sensor. `backend` names what runs the work on it."""

    device: Device
    backend: str
    clock: Clock
    sensor: Sensor | None

    @property
    def is_small(self) -> bool:
        """Whether the host's cores do the arithmetic."""
        return self.device.kind == "cpu" or self.device.simulated


@dataclass(frozen=True)
class Rig(SensedDevice):
    """A device that powerbench's own kernels can run on. It has no context until `open_backend` is called."""

    open_backend: Callable[[], Backend]


def choose_rig(device: str | None, backend: str | None, sensor: str | None = None) -> Rig:
    """The device and backend that were asked for. The default is the first visible GPU; with none, the CPU."""
    if backend is not None and backend not in (*BACKENDS, SIM):
        raise DeviceError(f"{backend!r} is not a backend. Choose from {', '.join(BACKENDS)} and {SIM}.")
    if (device or backend or "").strip().lower() == SIM:
        if backend not in (None, SIM):
            raise DeviceError(f"the simulated GPU has no {backend} backend. Leave out --backend.")
        spec = spec_from_environment()
        open_sensors([sim_device(spec)], HostClock(), sensor)
        return sim_rig(SimGpu(spec, SimClock(spec.speed)))

    chosen = _by_cuda_alone(device) if backend in (None, *CUDA_BACKENDS) else None
    if chosen is None:
        devices = all_devices()
        chosen = _default(devices, backend) if device is None else find_device(device, devices)
    name = backend or next(iter(chosen.backends), "cuda")
    if name not in chosen.backends:
        raise DeviceError(_why_not(chosen, name))
    clock = HostClock()
    (opened,) = open_sensors([chosen], clock, sensor)
    if opened is not None:
        chosen = replace(chosen, sensor=opened.info)
    return Rig(chosen, name, clock, opened, partial(open_backend, name, chosen, clock))


def choice_of(device: Device) -> str | None:
    """What to give as `--device` to get this one again."""
    return SIM if device.simulated else "cpu" if device.kind == "cpu" else device.uuid or device.pci


def multicore_backend(device: str | None) -> str | None:
    """OpenCL for a CPU that has it, since NumPy computes on one core. None leaves the device's first."""
    chosen = choose_rig(device, None).device
    return "opencl" if chosen.kind == "cpu" and "opencl" in chosen.backends else None


def sim_rig(gpu: SimGpu) -> Rig:
    device = sim_device(gpu.spec)
    sensor = SimSensor(gpu) if device.sensor else None
    return Rig(device, SIM, gpu.clock, sensor, partial(SimBackend, gpu))


def _by_cuda_alone(wanted: str | None) -> Device | None:
    """The wanted device if CUDA has it, which spares starting every OpenCL driver on the machine."""
    try:
        card = find_device("0" if wanted is None else wanted, nvidia_devices())
    except DeviceError:
        return None
    return card if card.backends else None


def _default(devices: list[Device], backend: str | None) -> Device:
    if backend == "cpu":
        return devices[-1]
    return next(
        (device for device in devices if device.kind == "gpu" and (device.backends or device.is_nvidia)), devices[-1]
    )


def _why_not(device: Device, backend: str) -> str:
    cure = "Run `powerbench doctor` for the cause."
    if backend in BACKENDS and not is_installed(backend) and (backend not in CUDA_BACKENDS or device.is_nvidia):
        cure = f"Install its extra: {install_command(backend)}"
    offered = f" It has: {', '.join(device.backends)}." if device.backends else ""
    return f"{device.name} has no {backend} backend.{offered} {cure}"
