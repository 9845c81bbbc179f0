"""The NVIDIA cards that this process may use, and their state, found without starting CUDA in it."""

import json
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from powerbench.core.cuda_driver import LIBRARY, cuda_driver_version
from powerbench.core.device import Device, pci_address
from powerbench.core.errors import SensorError
from powerbench.core.formats import printable
from powerbench.sensors import cuda_order
from powerbench.sensors.nvml_calls import ask, error_code, handle_of, handles, optional, pynvml, uuid_of

_CORRECTED, _UNCORRECTED, _LIFETIME = 0, 1, 1
_LOST = (15, 999)
"""NVML's errors "GPU is lost" and "Unknown Error"."""
_UNNAMED = "NVIDIA GPU"
_GROUP_LIMIT = 1024
"""The threads in a block, on every card that CUDA 12 runs on."""


def visible_cards(environment: Mapping[str, str]) -> list[Device]:
    """The cards that CUDA_VISIBLE_DEVICES leaves, in its order, which NVML ignores; without it, all in PCI order."""
    cards, incomplete = nvml_cards()
    wanted = environment.get("CUDA_VISIBLE_DEVICES")
    # CUDA counts the fastest card first unless told otherwise, and only it knows which that is.
    counted_by_cuda = (
        len(cards) > 1
        and re.match(r"\s*\d", wanted or "") is not None
        and environment.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
    )
    if (not cards or incomplete or counted_by_cuda) and (seen := _ask_cuda(environment)) is not None:
        return [_join(entry, cards) for entry in seen]
    return select_visible(cards, environment)


def nvml_cards() -> tuple[list[Device], bool]:
    """Every card that NVML can open, and whether CUDA must add to that: MIG slices, or what NVML failed to tell."""
    try:
        opened = handles()
    except SensorError:
        return [], False
    cards = [card for card in map(_card, opened) if card.uuid]
    split = any((ask("DeviceGetMigMode", handle) or [0])[0] == 1 for handle in opened)
    unknown = len(cards) < len(opened) or any(card.name == _UNNAMED or card.capability is None for card in cards)
    return cards, split or unknown


def lost_cards() -> list[int]:
    """The indices of the cards that have fallen off the bus. NVML counts them, and tells nothing else of them."""
    lost = []
    for index in range(ask("DeviceGetCount") or 0):
        try:
            pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(index))
        except Exception as error:
            if error_code(error) in _LOST:
                lost.append(index)
    return lost


def _card(handle: Any) -> Device:
    capability = ask("DeviceGetCudaComputeCapability", handle)
    return Device(
        ask("DeviceGetName", handle) or _UNNAMED,
        "gpu",
        uuid_of(handle),
        pci_address(optional(lambda: pynvml.nvmlDeviceGetPciInfo(handle).busId) or ""),
        capability=capability and 10 * capability[0] + capability[1],
        memory_bytes=optional(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).total),
        lanes=ask("DeviceGetNumGpuCores", handle),
        group_limit=_GROUP_LIMIT,
    )


def select_visible(cards: list[Device], environment: Mapping[str, str]) -> list[Device]:
    """Apply CUDA_VISIBLE_DEVICES: indices or UUID prefixes, up to the first that is invalid; a repeat hides all."""
    if (wanted := environment.get("CUDA_VISIBLE_DEVICES")) is None:
        return cards
    chosen: list[Device] = []
    for entry in map(str.strip, wanted.split(",")):
        if entry.isdecimal():
            matches = cards[int(entry) : int(entry) + 1]
        else:
            matches = [card for card in cards if entry[:4] == "GPU-" and str(card.uuid).startswith(entry)]
        if len(matches) != 1:
            break
        if matches[0] in chosen:
            return []
        chosen += matches
    return chosen


def memory_errors(uuid: str) -> dict[str, int]:
    """A card's counts of memory errors, over its lifetime. A count that it does not keep is left out."""
    handle = handle_of(uuid)
    counts = {
        name: ask("DeviceGetTotalEccErrors", handle, kind, _LIFETIME)
        for name, kind in (("corrected", _CORRECTED), ("uncorrected", _UNCORRECTED))
    }
    if rows := ask("DeviceGetRemappedRows", handle):
        counts |= {"remapped_rows": rows[0] + rows[1], "remap_pending": rows[2], "remap_failed": rows[3]}
    return {name: int(count) for name, count in counts.items() if count is not None}


def utilization(uuid: str) -> int:
    """How busy a card is, in percent. It shows work whose process a container hides."""
    return int(optional(lambda: pynvml.nvmlDeviceGetUtilizationRates(handle_of(uuid)).gpu) or 0)


def _ask_cuda(environment: Mapping[str, str]) -> list[dict[str, Any]] | None:
    if cuda_driver_version() is None:
        return None
    try:
        command = [sys.executable, "-I", "-S", cuda_order.__file__, LIBRARY]
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=True
        )
        # A driver may print lines of its own.
        return list(json.loads(done.stdout.rpartition(cuda_order.MARK.encode())[2].splitlines()[0]))
    except (OSError, subprocess.SubprocessError):
        return None


def _join(entry: dict[str, Any], cards: list[Device]) -> Device:
    """The card that one of CUDA's devices is, or is a MIG slice of. CUDA fills in what NVML did not tell."""
    uuid, pci = f"GPU-{entry['uuid']}", pci_address(entry["pci"])
    same = [card for card in cards if card.uuid == uuid]
    slices = [replace(card, mig_uuid=uuid, memory_bytes=None) for card in cards if pci and card.pci == pci]
    card = next(iter(same + slices), Device(_UNNAMED, "gpu", uuid, group_limit=_GROUP_LIMIT))
    name = printable(entry["name"]) if card.name == _UNNAMED and entry["name"] else card.name
    return replace(card, name=name, pci=card.pci or pci, capability=card.capability or entry.get("capability"))
