"""Finds the devices to measure, and opens their sensors. That starts neither CUDA nor OpenCL."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from powerbench.backends.discovery import cpu_device, find_device, nvidia_devices, other_gpus
from powerbench.core.clock import Clock, HostClock
from powerbench.core.device import Device, Source
from powerbench.core.errors import PowerbenchError, SensorError
from powerbench.core.response import SensorModel
from powerbench.meter import launchers, libraries
from powerbench.sensors import cards as nvidia_cards
from powerbench.sensors.base import Sensor
from powerbench.sensors.registry import open_sensors, requested_devices
from powerbench.sensors.rocm import VARIABLES
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import SimGpu
from powerbench.sim.sensor import SimSensor, sim_device
from powerbench.sim.spec import spec_from_environment
from powerbench.store.calibrations import model_for

Devices = int | str | Sequence[int | str] | None
_SEVERAL = (list, tuple, range)
CURRENT, ALL = "current", "all"
"""These stand for the GPU that this process uses, and for every visible one."""


@dataclass(frozen=True)
class Target:
    """A device to measure, with its sensor and that sensor's timings."""

    id: str
    """Its index in `powerbench devices`, or `cpu` or `sim`."""
    device: Device
    model: SensorModel
    sensor: Sensor | None

    def sensor_on(self, clock: Clock) -> Sensor | None:
        """Its sensor. A simulated one is made here, since it runs on the caller's clock."""
        if self.device.simulated and self.device.sensor:
            return SimSensor(SimGpu(spec_from_environment(), clock))
        return self.sensor

    @property
    def sources(self) -> tuple[Source, ...]:
        return self.device.sensor.sources if self.device.sensor else ()

    @property
    def lead_s(self) -> float:
        """How long a new sampler must run before a window opens. Only the buffer reaches into the past."""
        if not self.sources or (best := self.model.best(self.sources)) is self.model.responses.get(Source.BUFFER):
            return 0.0
        return 3 * best.period_s

    @property
    def tail_s(self) -> float:
        """How long after a window its last readings arrive."""
        return self.model.best(self.sources).tail_s if self.sources else 0.0


def device_names(device: Devices) -> tuple[str, ...]:
    """The `device` argument of the Python API, as `find_targets` takes it."""
    if device is None:
        return ()
    if not isinstance(device, _SEVERAL):
        return (CURRENT if str(device).lower() == CURRENT else str(device),)
    if not device:
        raise PowerbenchError("device is an empty list. Give 'all' to measure every visible GPU.")
    if len(device) > 1 and CURRENT in device:
        raise PowerbenchError(f"{CURRENT!r} can change from one window to the next, so name it alone")
    return tuple(map(str, device))


def find_targets(
    wanted: Sequence[str], environment: Mapping[str, str] = os.environ, sensor: str | None = None
) -> list[Target]:
    """The devices named, each once. By default, every visible NVIDIA GPU; or else the other GPUs; or else the CPU."""
    names = [name.strip() for entry in wanted for name in entry.split(",")]
    real = not names or any(name.lower() != "sim" for name in names)
    cards = nvidia_devices(environment) or requested_devices(sensor, environment) if real else []
    gpus = cards + other_gpus(environment) if real else []
    found: dict[Device, str] = {}
    usual = [str(gpus.index(gpu)) for gpu in cards or _without_apus(gpus)] or ["cpu"]
    for name in _spelled_out(names or [ALL], usual, gpus):
        if name.lower() == "sim":
            found[sim_device(spec_from_environment())] = "sim"
            continue
        device = cpu_device() if name.lower() == "cpu" else find_device(name, gpus, "visible GPU")
        # The slices or dies of one card share its sensor, which must not be counted twice.
        if device.card not in (each.card for each in found):
            found[device] = "cpu" if device.kind == "cpu" else str(gpus.index(device))
    _refuse_counting_twice([device for device in found if device.sensor])
    targets = []
    for (device, identity), opened in zip(found.items(), open_sensors(list(found), HostClock(), sensor), strict=True):
        device = replace(device, sensor=opened.info) if opened else device
        targets.append(Target(identity, device, model_for(device), opened))
    return targets


def visibility() -> tuple[str | None, ...]:
    """Return the values of the variables that decide which GPUs a process sees."""
    return tuple(map(os.environ.get, ("CUDA_VISIBLE_DEVICES", *VARIABLES)))


def own_gpus(cards: Sequence[Device], in_use: Sequence[int], *, only_current: bool) -> list[int] | None:
    """Return the indices of this process's own GPUs among several visible ones, or None if it is to count them all.

    `in_use` are those on which the CUDA driver shows a context, with the current one first.
    """
    is_rank = launchers.ranks_may_share_gpus()
    if not (only_current or is_rank or launchers.is_worker()):
        return None
    own = list(in_use) or [_index_of_ordinal(cards, ordinal) for ordinal in libraries.ordinals_in_use()]
    if not own and (only_current or is_rank):
        own = [_index_of_ordinal(cards, launchers.local_rank() or 0)]
    # A rank often has a stray context on GPU 0. It has several GPUs only where there are enough for that.
    if only_current or (is_rank and len(cards) < 2 * launchers.local_ranks()):
        return own[:1]
    return sorted(set(own)) or None


def may_count_others_gpus(counted: int, visible: int) -> bool:
    """Whether a window that names no device, and counts so many of the visible GPUs, may count another rank's."""
    if launchers.ranks_may_share_gpus():
        return (launchers.local_rank() or 0) >= visible or visible == 1 or launchers.local_rank() is None
    return launchers.is_worker() and counted == visible > 1


def _spelled_out(names: Sequence[str], usual: Sequence[str], gpus: Sequence[Device]) -> list[str]:
    """Return names of devices with indices in place of `all` and `current`. `usual` are those that `all` stands for."""
    spelled_out: list[str] = []
    for name in names:
        if name.lower() == CURRENT and len(usual) > 1:
            (own,) = own_gpus([gpus[int(index)] for index in usual], (), only_current=True) or [0]
            spelled_out.append(usual[own])
        else:
            spelled_out += usual if name.lower() in (ALL, CURRENT) else [name]
    return spelled_out


def _index_of_ordinal(cards: Sequence[Device], ordinal: int) -> int:
    """Return the index among some cards of the one that a library knows by this number."""
    indices = _cuda_indices(tuple(replace(card, sensor=None) for card in cards), visibility())
    return indices[ordinal % len(indices)]


@lru_cache(8)
def _cuda_indices(cards: tuple[Device, ...], _visibility: object) -> list[int]:
    """Return the cards' indices in the order in which libraries count them. Asking CUDA takes a child process."""
    if not all(card.is_nvidia for card in cards):
        return list(range(len(cards)))
    return nvidia_cards.cuda_indices(cards, os.environ)


def with_cpu(targets: list[Target]) -> tuple[list[Target], str | None]:
    """The targets and the CPU; or the targets alone, and why the CPU cannot be added."""
    (cpu,) = find_targets(["cpu"])
    if not cpu.sources:
        return targets, "it has no readable sensor. `powerbench doctor` says what to try."
    if any(each.device.sensor and each.device.sensor.scope == "module" for each in targets):
        return targets, "a module's sensor counts it already."
    return [*(each for each in targets if each.id != cpu.id), cpu], None


def _without_apus(gpus: list[Device]) -> list[Device]:
    """The GPUs whose power leaves out the CPU's, or all of them if there are none."""
    return [gpu for gpu in gpus if gpu.sensor and gpu.sensor.scope != "module"] or gpus


def _refuse_counting_twice(devices: list[Device]) -> None:
    modules = [each for each in devices if each.kind != "cpu" and each.sensor and each.sensor.scope == "module"]
    if modules and any(each.kind == "cpu" for each in devices):
        raise SensorError(f"the sensor of {modules[0].name} counts the CPU too. Leave out `cpu`.")


def clock_for(targets: Sequence[Target]) -> Clock:
    """The clock to record by: the host's, unless only a simulation is measured, at a speed of its own."""
    speed = spec_from_environment().speed if all(target.device.simulated for target in targets) else None
    return HostClock() if speed is None else SimClock(speed)
