"""The most power and energy that a device can draw."""

import numpy as np

from powerbench.core.device import Device
from powerbench.core.trace import Channel, Floats, Trace

BRIEF_OVERSHOOT = 2.0
"""A card can draw this many times its limit for a moment."""
LASTING_OVERSHOOT = 1.3
"""A card can draw this many times its limit for `LASTING_S`. An H100 at its limit oscillates by 15%."""
LASTING_S = 1.0
ANY_DEVICE_LIMIT_W = 10_000.0
"""This stands for the limit where neither the device nor its sensor states one."""
_WALL_LIMIT_W = 1e8
"""A meter at the wall may see any number of devices, so it has no real bound."""
LARGEST_STEP_W = 1000.0
"""A step in one card's power is taken to be no larger than this, however high the stand-in for its limit is."""


def most_energy_j(limit_w: float, duration_s: Floats | float) -> Floats:
    """Return the most energy that a card with this power limit can draw in each duration."""
    return limit_w * np.minimum(BRIEF_OVERSHOOT * duration_s, LASTING_OVERSHOOT * np.maximum(duration_s, LASTING_S))


def reported_limit_w(trace: Trace, device: Device | None) -> float | None:
    """Return the highest power limit that a device reported, or None if none bounds all that its sensor covers."""
    if device is None or device.sensor is None or device.sensor.scope in ("module", "wall"):
        return None
    return float(trace[Channel.POWER_LIMIT_W].values.max(initial=device.sensor.power_limit_w or 0.0)) or None


def screening_limit_w(trace: Trace, device: Device | None) -> float:
    """Return the power limit to screen readings against: the highest that the device told, or else a stand-in."""
    if device is None or device.sensor is None:
        return ANY_DEVICE_LIMIT_W
    sensor = device.sensor
    if sensor.scope == "wall":
        return _WALL_LIMIT_W
    told_w = max(reported_limit_w(trace, device) or 0.0, sensor.peak_limit_w or 0.0)
    # NVML's default is that of one card, and a module can hold two and a CPU.
    default_w = None if sensor.scope == "module" and sensor.facts.reads_nvml else sensor.facts.default_limit_w
    return told_w or default_w or ANY_DEVICE_LIMIT_W
