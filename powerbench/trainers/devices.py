"""Finds the devices that a model is trained on, and names them so that ranks can tell which ones they share."""

import os
import platform
from collections.abc import Collection
from typing import Any

from powerbench.core.errors import SensorError
from powerbench.meter.meter import METER
from powerbench.meter.targets import ALL, CURRENT, Devices, Target, device_names
from powerbench.sensors.cards import cuda_indices

_GPU_TYPES = ("cuda", "xpu")
"""PyTorch's types of device that may have a sensor. It calls AMD's GPUs `cuda` too."""


def training_targets(device: Devices, torch_devices: Collection[Any]) -> list[Target]:
    """Return the devices that the user named, or else those that stand for some of PyTorch's.

    Raises:
        SensorError: If no device was named, and the model is on one that powerbench cannot read.
    """
    if device is not None:
        return _targets(device_names(device))
    accelerators = {used for used in torch_devices if used.type not in ("cpu", "meta")}
    if not accelerators:
        return _targets(("cpu",))
    if all(used.type in _GPU_TYPES for used in accelerators):
        # A device with no index is the current one.
        ordinals = sorted({used.index for used in accelerators} - {None})
        current = _targets((CURRENT,))
        if current[0].device.kind != "cpu":
            return _targets(_indices_of(ordinals)) if len(ordinals) > 1 else current
    raise SensorError(f"there is no sensor for {', '.join(sorted(map(str, accelerators)))}")


def name_in_job(target: Target) -> str:
    """Return a name that a device has on every rank that sees it, and that no other device of the job has."""
    card = target.device.card
    return card if card == target.device.uuid else f"{platform.node()}/{card}"


def _indices_of(ordinals: list[int]) -> tuple[str, ...]:
    """Return the indices in `powerbench devices` of the GPUs that PyTorch knows by these numbers."""
    cards = [target.device for target in _targets((ALL,))]
    if all(card.is_nvidia for card in cards):
        indices = cuda_indices(cards, os.environ)
        return tuple(str(indices[ordinal % len(indices)]) for ordinal in ordinals)
    return tuple(map(str, ordinals))


def _targets(names: tuple[str, ...]) -> list[Target]:
    """Return the devices that a window with these names would measure."""
    return [sampler.target for sampler in METER.samplers(names)]
