"""The requests that a check sends to its workers, and their answers."""

import msgspec

from powerbench.core.device import Device
from powerbench.health.nights import Night

LONGEST_DETAIL = 500
"""How many characters of an error's message a night keeps."""


class ListedGpu(msgspec.Struct):
    """A GPU to check, with the name that its history has."""

    gpu: str
    device: Device
    choice: str
    """Its index among the devices, or among the simulated ones."""


class Inventory(msgspec.Struct):
    """The answer to a `ListRequest`: the GPUs to check, and what else is known of the node's GPUs."""

    gpus: list[ListedGpu]
    present: list[str] | None
    """Every GPU of the node. None if those that were not asked for may be out of this process's sight."""
    refusal: str | None = None
    """Why the GPUs that were asked for cannot be checked."""
    lost: list[int] = []
    """NVML's indices of the cards that it counts and cannot reach."""


class ListRequest(msgspec.Struct, tag=True):
    """Asks a worker to list the GPUs that `wanted` names, or all of them if it is empty."""

    wanted: list[str]
    host: str


class MeasureRequest(msgspec.Struct, tag=True):
    """Asks a worker to check one GPU, and to store the run at `run`."""

    listed: ListedGpu
    night: Night
    """What is known before it is measured."""
    backend: str | None
    run: bytes
    """A path, which need not be UTF-8."""


WorkerRequest = ListRequest | MeasureRequest
