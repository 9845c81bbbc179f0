"""Finds the NVIDIA cards that this process may use, and their state, without starting CUDA in it."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from powerbench.core.cuda_driver import LIBRARY, cuda_driver_version
from powerbench.core.device import Device, pci_address
from powerbench.core.errors import SensorError
from powerbench.core.formats import printable
from powerbench.sensors import cuda_order
from powerbench.sensors.nvml_calls import ask, error_code, handle_of, handles, optional, pynvml, uuid_of

_CORRECTED, _UNCORRECTED, _LIFETIME = 0, 1, 1
_LOST_ERRORS = (15, 999)
"""These are NVML's errors "GPU is lost" and "Unknown Error"."""
_UNNAMED = "NVIDIA GPU"
_GROUP_LIMIT = 1024
"""A block may have this many threads, on every card that CUDA 12 runs on."""


def visible_cards(environment: Mapping[str, str]) -> list[Device]:
    """Return the cards that CUDA_VISIBLE_DEVICES leaves, in its order, or without it all cards in PCI order."""
    cards, incomplete = nvml_cards()
    wanted = environment.get("CUDA_VISIBLE_DEVICES")
    # CUDA counts the fastest card first unless told otherwise, and only it knows which that is.
    counted_by_cuda = (
        len(cards) > 1
        and re.match(r"\s*\d", wanted or "") is not None
        and environment.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
    )
    if not cards or incomplete or counted_by_cuda:
        cuda_devices = _ask_cuda(environment)
        if cuda_devices is not None:
            return [_card_behind(entry, cards) for entry in cuda_devices]
    return select_visible(cards, environment)


def cuda_indices(cards: Sequence[Device], environment: Mapping[str, str]) -> list[int]:
    """Return the index among the visible cards of CUDA's device 0, that of its device 1, and so on.

    With no variable set, the cards are in PCI order, while CUDA counts the fastest first.
    """
    in_order = list(range(len(cards)))
    are_alike = len({card.name for card in cards}) < 2
    if are_alike or "CUDA_VISIBLE_DEVICES" in environment or environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return in_order
    uuids = [card.uuid for card in cards]
    seen_by_cuda = [_card_behind(entry, list(cards)).uuid for entry in _ask_cuda(environment) or ()]
    return [uuids.index(uuid) for uuid in seen_by_cuda if uuid in uuids] or in_order


def with_multiprocessors(device: Device) -> Device:
    """Return an NVIDIA card with CUDA's count of its multiprocessors and its L2's size, and others as they are.

    The child process that asks sees only this card, so it leaves alone any others that are being measured.
    """
    if not device.is_nvidia or device.multiprocessors:
        return device
    entries = _ask_cuda({**os.environ, "CUDA_VISIBLE_DEVICES": str(device.uuid)}) or ()
    entry = next((entry for entry in entries if f"GPU-{entry['uuid']}" == device.uuid), {})
    return replace(device, multiprocessors=entry.get("multiprocessors"), l2_bytes=entry.get("l2_bytes"))


def nvml_cards() -> tuple[list[Device], bool]:
    """Return every card that NVML can open, and whether CUDA must add MIG slices or what NVML failed to tell."""
    try:
        opened = handles()
    except SensorError:
        return [], False
    cards = [card for card in map(_describe_card, opened) if card.uuid]
    split = any((ask("DeviceGetMigMode", handle) or [0])[0] == 1 for handle in opened)
    unknown = len(cards) < len(opened) or any(card.name == _UNNAMED or card.capability is None for card in cards)
    return cards, split or unknown


def lost_cards() -> list[int]:
    """Return the indices of the cards that have fallen off the bus. NVML counts them, and tells nothing else."""
    lost = []
    for index in range(ask("DeviceGetCount") or 0):
        try:
            pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(index))
        except Exception as error:
            if error_code(error) in _LOST_ERRORS:
                lost.append(index)
    return lost


def _describe_card(handle: Any) -> Device:
    """Return what NVML tells of the card behind a handle."""
    capability = ask("DeviceGetCudaComputeCapability", handle)
    return Device(
        name=ask("DeviceGetName", handle) or _UNNAMED,
        kind="gpu",
        uuid=uuid_of(handle),
        pci=pci_address(optional(lambda: pynvml.nvmlDeviceGetPciInfo(handle).busId) or ""),
        capability=capability and 10 * capability[0] + capability[1],
        memory_bytes=optional(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).total),
        lanes=ask("DeviceGetNumGpuCores", handle),
        group_limit=_GROUP_LIMIT,
    )


def select_visible(cards: list[Device], environment: Mapping[str, str]) -> list[Device]:
    """Return the cards that CUDA_VISIBLE_DEVICES names, by index or by the start of a UUID.

    As in CUDA, the list ends at its first invalid entry, and a card that is named twice hides them all.
    """
    wanted = environment.get("CUDA_VISIBLE_DEVICES")
    if wanted is None:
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
    """Return a card's lifetime counts of memory errors and remapped rows, without those that it does not keep."""
    handle = handle_of(uuid)
    counts = {
        name: ask("DeviceGetTotalEccErrors", handle, kind, _LIFETIME)
        for name, kind in (("corrected", _CORRECTED), ("uncorrected", _UNCORRECTED))
    }
    rows = ask("DeviceGetRemappedRows", handle)
    if rows:
        counts |= {"remapped_rows": rows[0] + rows[1], "remap_pending": rows[2], "remap_failed": rows[3]}
    return {name: int(count) for name, count in counts.items() if count is not None}


def utilization(uuid: str) -> int:
    """Return how busy a card is, in percent. This shows work whose process a container hides."""
    return int(optional(lambda: pynvml.nvmlDeviceGetUtilizationRates(handle_of(uuid)).gpu) or 0)


def _ask_cuda(environment: Mapping[str, str]) -> list[dict[str, Any]] | None:
    """Return the devices that CUDA sees under an environment, asked in a child process, or None if that fails."""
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


def _card_behind(entry: dict[str, Any], cards: list[Device]) -> Device:
    """Return the card that one of CUDA's devices is, or is a MIG slice of, with any gaps filled in from CUDA."""
    uuid = f"GPU-{entry['uuid']}"
    pci = pci_address(entry["pci"])
    same = [card for card in cards if card.uuid == uuid]
    slices = [replace(card, mig_uuid=uuid, memory_bytes=None) for card in cards if pci and card.pci == pci]
    card = next(iter(same + slices), Device(_UNNAMED, "gpu", uuid, group_limit=_GROUP_LIMIT))
    name = printable(entry["name"]) if card.name == _UNNAMED and entry["name"] else card.name
    return replace(
        card,
        name=name,
        pci=card.pci or pci,
        capability=card.capability or entry.get("capability"),
        multiprocessors=entry.get("multiprocessors"),
        l2_bytes=entry.get("l2_bytes"),
    )
