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
from powerbench.sensors.cards import with_multiprocessors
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
        """Whether the device is the CPU or the simulated GPU, so that the host's own cores do its arithmetic."""
        return self.device.kind == "cpu" or self.device.simulated


@dataclass(frozen=True)
class Rig(SensedDevice):
    """A device that powerbench's own kernels can run on. It has no context until `open_backend` is called."""

    open_backend: Callable[[], Backend]


def choose_rig(device: str | None, backend: str | None, sensor: str | None = None) -> Rig:
    """Find the device and backend that were asked for, open the device's sensor, and return them as a rig.

    The default is the first visible GPU, or the CPU if there is none.
    """
    if backend is not None and backend not in (*BACKENDS, SIM):
        raise DeviceError(f"{backend!r} is not a backend. Choose from {', '.join(BACKENDS)} and {SIM}.")
    if (device or backend or "").strip().lower() == SIM:
        if backend not in (None, SIM):
            raise DeviceError(f"the simulated GPU has no {backend} backend. Leave out --backend.")
        spec = spec_from_environment()
        # This only refuses a `sensor` that the simulated GPU cannot have.
        open_sensors([sim_device(spec)], HostClock(), sensor)
        return sim_rig(SimGpu(spec, SimClock(spec.speed)))

    chosen = _find_cuda_device(device) if backend in (None, *CUDA_BACKENDS) else None
    if chosen is None:
        devices = all_devices()
        chosen = _default_device(devices, backend) if device is None else find_device(device, devices)
    backend = backend or next(iter(chosen.backends), "cuda")
    if backend not in chosen.backends:
        raise DeviceError(_missing_backend_message(chosen, backend))
    chosen = with_multiprocessors(chosen)
    clock = HostClock()
    (opened_sensor,) = open_sensors([chosen], clock, sensor)
    if opened_sensor is not None:
        chosen = replace(chosen, sensor=opened_sensor.info)
    return Rig(chosen, backend, clock, opened_sensor, partial(open_backend, backend, chosen, clock))


def choice_of(device: Device) -> str | None:
    """Return the value of `--device` that selects this device again, or None if nothing identifies it."""
    if device.simulated:
        return SIM
    if device.kind == "cpu":
        return "cpu"
    return device.uuid or device.pci


def multicore_backend(device: str | None) -> str | None:
    """Return `opencl` if the device is a CPU that has it, since NumPy uses one core. Else None leaves the default."""
    chosen = choose_rig(device, backend=None).device
    return "opencl" if chosen.kind == "cpu" and "opencl" in chosen.backends else None


def sim_rig(gpu: SimGpu) -> Rig:
    """Return a rig that runs work on a simulated GPU, with that GPU's own clock and sensor."""
    device = sim_device(gpu.spec)
    sensor = SimSensor(gpu) if device.sensor else None
    return Rig(device, SIM, gpu.clock, sensor, partial(SimBackend, gpu))


def _find_cuda_device(wanted: str | None) -> Device | None:
    """Return the wanted NVIDIA card, by default the first, or None unless CUDA can run on it.

    Looking here first spares starting every OpenCL driver on the machine.
    """
    try:
        card = find_device("0" if wanted is None else wanted, nvidia_devices())
    except DeviceError:
        return None
    return card if card.backends else None


def _default_device(devices: list[Device], backend: str | None) -> Device:
    """Return the first GPU that has a backend or is NVIDIA's. With none, or for the backend `cpu`, return the CPU."""
    cpu = devices[-1]
    if backend == "cpu":
        return cpu
    gpus = (device for device in devices if device.kind == "gpu" and (device.backends or device.is_nvidia))
    return next(gpus, cpu)


def _missing_backend_message(device: Device, backend: str) -> str:
    """Return the message that a device lacks a backend, with the backends that it has, and the cure."""
    cure = "Run `powerbench doctor` for the cause."
    could_run = backend not in CUDA_BACKENDS or device.is_nvidia
    if backend in BACKENDS and not is_installed(backend) and could_run:
        cure = f"Install its extra: {install_command(backend)}"
    offered = f" It has: {', '.join(device.backends)}." if device.backends else ""
    return f"{device.name} has no {backend} backend.{offered} {cure}"
