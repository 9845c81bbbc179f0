"""The process that touches a GPU, so that a GPU that hangs cannot hang the check.

Its first line of input is a request, and its output the answer. It ends as soon as its input closes.
"""

import os
import sys
import threading
from pathlib import Path

import msgspec

from powerbench.core.device import Device
from powerbench.core.errors import DeviceError, PowerbenchError
from powerbench.health.nights import Night


class ListedGpu(msgspec.Struct):
    """A GPU to check, with the name that its history has."""

    gpu: str
    device: Device
    choice: str
    """Its index among the devices, or among the simulated ones."""


class Inventory(msgspec.Struct):
    gpus: list[ListedGpu]
    present: list[str] | None
    """Every GPU of the node. None if those that were not asked for may be out of this process's sight."""
    refusal: str | None = None
    lost: list[int] = []
    """NVML's indices of the cards that it counts and cannot reach."""


class ListRequest(msgspec.Struct, tag=True):
    wanted: list[str]
    host: str


class MeasureRequest(msgspec.Struct, tag=True):
    listed: ListedGpu
    night: Night
    """What is known before it is measured."""
    backend: str | None
    run: bytes
    """A path, which need not be UTF-8."""


def inventory(request: ListRequest) -> Inventory:
    from powerbench.backends.discovery import all_devices, find_device, nvidia_devices, other_gpus
    from powerbench.sensors.cards import lost_cards, nvml_cards
    from powerbench.sim.sensor import sim_device
    from powerbench.sim.spec import specs_from_environment

    def listed(device: Device, choice: str) -> ListedGpu:
        return ListedGpu(device.uuid or f"{request.host}-{device.pci or device.kind}", device, choice)

    names = [name.strip() for entry in request.wanted for name in entry.split(",")]
    if [name.lower() for name in names] == ["sim"]:
        sims = [listed(sim_device(spec), str(at)) for at, spec in enumerate(specs_from_environment())]
        return Inventory(sims, [each.gpu for each in sims])
    devices = (not names and nvidia_devices()) or all_devices()
    try:
        chosen = [find_device(name, devices) for name in names] or [each for each in devices if each.kind == "gpu"]
        refusal = None
    except DeviceError as error:
        chosen, refusal = [], str(error)
    gpus = list({(each := listed(device, str(devices.index(device)))).gpu: each for device in chosen}.values())
    # When a card goes, its index passes to the next device.
    may_be_gone = refusal or any(name.isdecimal() for name in names)
    if names and ("SLURM_JOB_ID" in os.environ or not may_be_gone):
        return Inventory(gpus, None, refusal)
    # A card that is only hidden by a variable is not missing.
    present = [listed(each, "").gpu for each in (*devices, *nvml_cards()[0], *other_gpus({}))]
    return Inventory(gpus, present, refusal, lost_cards())


def _end_with_parent() -> None:
    while os.read(0, 4096):
        pass
    os._exit(1)


def main() -> None:
    request = msgspec.json.decode(sys.stdin.buffer.readline(), type=ListRequest | MeasureRequest)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    answer: object
    if isinstance(request, MeasureRequest):
        from powerbench.health.check.measure import measure

        answer = measure(request.listed, request.night, request.backend, Path(os.fsdecode(request.run)))
    else:
        try:
            answer = inventory(request)
        except PowerbenchError as error:
            answer = Inventory([], None, refusal=str(error))
    sys.stdout.buffer.write(b"\n" + msgspec.json.encode(answer))
    sys.stdout.flush()
    # A driver that has failed may never finish unloading.
    os._exit(0)


if __name__ == "__main__":
    main()
