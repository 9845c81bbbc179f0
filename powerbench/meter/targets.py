"""The devices to watch. Finding them starts neither CUDA nor OpenCL."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from powerbench.backends.discovery import cpu_device, find_device, nvidia_devices
from powerbench.records.clock import Clock, HostClock
from powerbench.records.device import Device, Source
from powerbench.records.response import SensorModel
from powerbench.sensors.nvml import NvmlSensor
from powerbench.sensors.protocol import Sensor
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import SimGpu
from powerbench.sim.sensor import SimSensor, sim_device
from powerbench.sim.spec import spec_from_environment
from powerbench.store.calibrations import model_for


@dataclass(frozen=True)
class Target:
    id: str
    """Its index in `powerbench devices`, or `cpu` or `sim`."""
    device: Device
    model: SensorModel

    def open_sensor(self, clock: Clock) -> Sensor | None:
        if self.device.sensor is None:
            return None
        if self.device.simulated:
            return SimSensor(SimGpu(spec_from_environment(), clock))
        return NvmlSensor(str(self.device.uuid), clock)

    @property
    def sources(self) -> tuple[Source, ...]:
        return self.device.sensor.sources if self.device.sensor else ()

    @property
    def lead_s(self) -> float:
        """How long a new sampler must run before a window opens. Only the buffer reaches into the past."""
        return 0.0 if not self.sources or Source.BUFFER in self.sources else 3 * self.model.best(self.sources).period_s

    @property
    def tail_s(self) -> float:
        return self.model.best(self.sources).tail_s if self.sources else 0.0


def find_targets(wanted: Sequence[str], environment: Mapping[str, str] | None = None) -> list[Target]:
    """Each device once. With none wanted, every visible GPU; with no GPU, the CPU, which gives times alone."""
    names = [name.strip() for entry in wanted for name in entry.split(",")]
    cards = nvidia_devices(environment) if not names or any(name.lower() != "sim" for name in names) else []
    found: dict[Device, str] = {}
    for name in names or [str(index) for index in range(len(cards))] or ["cpu"]:
        if name.lower() == "sim":
            found[sim_device(spec_from_environment())] = "sim"
        elif name.lower() == "cpu":
            found[cpu_device()] = "cpu"
        else:
            card = find_device(name, cards, "visible NVIDIA GPU")
            # Slices of one card share its sensor, which must not be counted twice.
            if all(card.uuid != other.uuid for other in found):
                found[card] = str(cards.index(card))
    return [Target(identity, device, model_for(device)) for device, identity in found.items()]


def clock_for(targets: Sequence[Target]) -> Clock:
    """The host's, unless only a simulation is watched and it is told to run at another speed."""
    speed = spec_from_environment().speed if all(target.device.simulated for target in targets) else None
    return HostClock() if speed is None else SimClock(speed)
