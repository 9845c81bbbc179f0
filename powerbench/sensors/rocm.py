"""Finds which AMD GPUs ROCm lets a process use, from the kernel's compute topology and without starting ROCm."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from powerbench.sensors import sysfs
from powerbench.sensors.cards import nvml_cards

VARIABLES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


@dataclass(frozen=True)
class Agent:
    """A GPU as ROCm counts them. A card that is partitioned is several."""

    pci: str
    unique_id: int


def agents() -> list[Agent | None]:
    """Return the topology's GPUs in ROCm's order, with None for any that a cgroup or a container hides from us."""
    nodes = sysfs.root().glob("class/kfd/kfd/topology/nodes/[0-9]*")
    render_nodes = sysfs.root().parent / "dev" / "dri"
    gpus: list[Agent | None] = []
    for node in sorted(nodes, key=lambda node: int(node.name)):
        values = {key: int(value) for key, value in re.findall(r"(\w+) (\d+)", sysfs.text(node / "properties"))}
        if values and not values.get("simd_count"):
            continue
        minor = values.get("drm_render_minor")
        location = values.get("location_id", 0)
        if not values or (minor and render_nodes.exists() and not (render_nodes / f"renderD{minor}").exists()):
            gpus.append(None)
        else:
            # A partition's number stands in the bits of the PCI function, or above those of the bus.
            pci = f"{values.get('domain', 0):04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.0"
            gpus.append(Agent(pci, values.get("unique_id", 0)))
    return gpus


def visible_addresses(cards: list[Agent], environment: Mapping[str, str]) -> list[str] | None:
    """Return the PCI addresses of the GPUs that a process may use, in HIP's order, or None if nothing restricts it.

    `cards` stand for the topology where the kernel shows none.
    """
    known = agents() or list(cards)
    rocr, hip = map(environment.get, VARIABLES)
    # HIP obeys CUDA's variable too, but beside NVIDIA's cards it is meant for those.
    if not hip and environment.get("CUDA_VISIBLE_DEVICES") and not nvml_cards()[0]:
        hip = environment["CUDA_VISIBLE_DEVICES"]
    if rocr is None and not hip and all(known):
        return None
    visible = [agent for agent in known if agent]
    if rocr is not None:
        visible = _select(visible, rocr, repeat_ends=True)
    if hip:
        visible = _select(visible, hip, repeat_ends=False)
    return list(dict.fromkeys(agent.pci for agent in visible))


def _select(gpus: list[Agent], wanted: str, repeat_ends: bool) -> list[Agent]:
    """Return the GPUs that a list of indices and starts of UUIDs names, up to its first invalid entry."""
    chosen: list[int] = []
    for entry in map(str.strip, wanted.upper().split(",")):
        matches = [
            index
            for index, agent in enumerate(gpus)
            if entry == str(index)
            or (len(entry) > 4 and agent.unique_id and f"GPU-{agent.unique_id:016X}".startswith(entry))
        ]
        if len(matches) != 1 or (repeat_ends and matches[0] in chosen):
            break
        chosen += matches
    return [gpus[index] for index in dict.fromkeys(chosen)]
