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
from powerbench.health.check.messages import Inventory, ListedGpu, ListRequest, MeasureRequest


def inventory(request: ListRequest) -> Inventory:
    """List the GPUs that a request names, and all the node's GPUs where that is needed to notice a missing one."""
    from powerbench.backends.discovery import all_devices, find_device, nvidia_devices, other_gpus
    from powerbench.sensors.cards import lost_cards, nvml_cards
    from powerbench.sim.sensor import sim_device
    from powerbench.sim.spec import specs_from_environment

    def history_name(device: Device) -> str:
        """Return the name that a device has in a history: its UUID, or else its host and its place there."""
        return device.uuid or f"{request.host}-{device.pci or device.kind}"

    names = [name.strip() for entry in request.wanted for name in entry.split(",")]
    if [name.lower() for name in names] == ["sim"]:
        sims = [sim_device(spec) for spec in specs_from_environment()]
        gpus = [ListedGpu(history_name(device), device, choice=str(index)) for index, device in enumerate(sims)]
        return Inventory(gpus=gpus, present=[listed.gpu for listed in gpus])

    devices = all_devices() if names else (nvidia_devices() or all_devices())
    chosen = []
    refusal = None
    if names:
        try:
            chosen = [find_device(name, devices) for name in names]
        except DeviceError as error:
            refusal = str(error)
    else:
        chosen = [device for device in devices if device.kind == "gpu"]
    by_name = {history_name(device): device for device in chosen}
    gpus = [ListedGpu(name, device, choice=str(devices.index(device))) for name, device in by_name.items()]

    # When a card goes, its index passes to the next device.
    may_be_gone = refusal or any(name.isdecimal() for name in names)
    if names and ("SLURM_JOB_ID" in os.environ or not may_be_gone):
        return Inventory(gpus=gpus, present=None, refusal=refusal)
    # A card that is only hidden by a variable is not missing.
    present = [history_name(device) for device in (*devices, *nvml_cards()[0], *other_gpus({}))]
    return Inventory(gpus=gpus, present=present, refusal=refusal, lost=lost_cards())


def _end_with_parent() -> None:
    """Wait until standard input closes, as it does when the parent ends, and then end this process."""
    while os.read(0, 4096):
        pass
    os._exit(1)


def main() -> None:
    """Read one request from standard input, write its answer as the last line of output, and exit."""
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
            answer = Inventory(gpus=[], present=None, refusal=str(error))
    sys.stdout.buffer.write(b"\n" + msgspec.json.encode(answer))
    sys.stdout.flush()
    # A driver that has failed may never finish unloading.
    os._exit(0)


if __name__ == "__main__":
    main()
