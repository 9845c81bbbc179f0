"""Writes devices and calibrations for the terminal."""

from collections.abc import Sequence

from powerbench.core.device import POWER_SOURCES, Device, Source
from powerbench.core.formats import printable, quantity
from powerbench.core.response import SensorModel
from powerbench.report import text


def render_devices(devices: Sequence[Device]) -> str:
    """Write the table that `powerbench devices` prints, with each device's backends and sensor."""
    rows = [
        (
            str(index),
            device.name + (" (MIG slice)" if device.mig_uuid else ""),
            device.kind,
            ", ".join(device.backends) or "none",
            device.sensor.name if device.sensor else "none",
            device.pci or "",
            device.uuid or "",
        )
        for index, device in enumerate(devices)
    ]
    return text.blocks(
        text.table(("#", "device", "kind", "backends", "sensor", "PCI", "UUID"), rows, left=range(1, 7)),
        ["`--device sim` is a simulated GPU. `powerbench doctor` says how to get what is missing."],
    )


def render_calibration(device: Device, model: SensorModel) -> str:
    """Write what `powerbench calibrate` prints: how fast each of a sensor's sources follows a change in power."""
    rows = [
        (
            source.value,
            quantity(response.period_s, "s"),
            f"{quantity(response.smoothing_s, 's')} exponential"
            if source is Source.BUFFER
            else quantity(response.window_s, "s"),
            quantity(response.lag_s, "s"),
            quantity(response.edge_error_s, "s"),
            quantity(response.shortest_s, "s"),
        )
        for source, response in model.responses.items()
    ]
    sources = device.sensor.sources if device.sensor else ()
    unresponsive = [source for source in POWER_SOURCES if source in sources and source not in model.responses]
    shortest_s = min(response.shortest_s for response in model.responses.values())
    notes = [f"The shortest window that this sensor resolves is {quantity(shortest_s, 's')}."]
    if unresponsive:
        notes.append(f"These did not follow the load, and keep their defaults: {', '.join(unresponsive)}.")
    return text.blocks(
        [
            printable(f"{device.name}, driver {device.sensor and device.sensor.driver}"),
            *text.simulated_notice([device]),
        ],
        text.table(("source", "updates every", "averages over", "lag", "edge error", "shortest window"), rows),
        notes,
    )
