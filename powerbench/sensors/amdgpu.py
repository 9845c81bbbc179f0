"""Reads AMD GPUs through amdgpu's hardware monitor."""

import errno
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from powerbench.core.clock import Clock
from powerbench.core.device import Device, SensorFacts, SensorInfo, Source
from powerbench.core.errors import SensorError, UnsupportedSensorError
from powerbench.core.trace import Channel
from powerbench.sensors import rocm, sysfs

_MI250_IDS, _MI300A_IDS = ("0x7408", "0x740c"), ("0x74a0", "0x74b4")
_CLOCKS = {Channel.SM_MHZ: "freq1_input", Channel.MEMORY_MHZ: "freq2_input"}
_MOST_CARD_W, _MOST_APU_W = 2000.0, 800.0
"""These stand for a limit that is not told. An MI355X is rated for 1,400 W, and an MI300A, an APU, for 760 W."""
_APU_NOTE = "This is an APU, so its power includes the CPU's."
_ASLEEP_NOTE = "The card was asleep at the start, and gives no readings until work wakes it."
_SHARED_NOTE = "The sensor reads a whole card, whose dies or partitions are listed as GPUs. It is counted once."


class AmdgpuSensor(sysfs.HwmonSensor):
    """An AMD GPU's sensor. It gives no readings while the card sleeps, and does not wake it."""

    name, vendor = "amdgpu", "AMD"

    def __init__(self, device: Device, clock: Clock) -> None:
        folders = self.folders()
        own_folder = folders[str(device.pci)]
        pci = _die_with_sensor(str(device.pci), folders)
        self._card = card = folders[pci]
        power = _power_poll(card)
        if power is None:
            raise UnsupportedSensorError("this card does not report its power")
        shared = _is_mi250(card) or sum(agent.pci == pci for agent in rocm.agents() if agent) > 1
        notes = [note for note, holds in ((_APU_NOTE, _is_apu(card)), (_SHARED_NOTE, shared)) if holds]
        info = SensorInfo(
            name=self.name,
            sources=(Source.INSTANT,),
            scope="module" if _is_apu(card) else "board",
            power_limit_w=sysfs.optional(sysfs.poll(card / "power1_cap", 1e6)) or None,
            vbios=sysfs.text(own_folder / "device" / "vbios_version") or None,
            note=" ".join(notes) or None,
            shared_card=pci if shared else None,
            facts=SensorFacts(default_limit_w=_MOST_APU_W if _is_apu(card) else _MOST_CARD_W),
            # A cap can be set below what the card is able to keep to, so its default and its maximum count too.
            peak_limit_w=sysfs.highest_limit_w(card.glob("power[12]_cap*")) or None,
        )
        status = {
            channel: sysfs.poll(own_folder / name, 1e6)
            for channel, name in _CLOCKS.items()
            if (own_folder / name).exists()
        }
        if (card / "power1_cap").exists():
            # A card that is asleep tells its cap only once it wakes.
            status[Channel.POWER_LIMIT_W] = sysfs.poll(card / "power1_cap", 1e6)
        super().__init__(info, clock, power, status | sysfs.temperature(own_folder))
        if self._read_power() is None:
            self.info = replace(self.info, note=" ".join([*notes, _ASLEEP_NOTE]))

    @classmethod
    def devices(cls, environment: Mapping[str, str]) -> list[Device]:
        """Return the GPUs that ROCm leaves visible, in its order, or else all of them with APUs last."""
        folders = cls.folders()
        gpus = {str(gpu.pci): gpu for gpu in super().devices(environment)}
        if not gpus:
            return []
        visible = rocm.visible_addresses([rocm.Agent(pci, _unique_id(folders[pci])) for pci in gpus], environment)
        if visible is None:
            visible = sorted(gpus, key=lambda pci: _is_apu(folders[pci]))
        return [gpus[pci] for pci in visible if pci in gpus]

    def _is_asleep(self, error: SensorError) -> bool:
        """Return whether a read failed only because the card is suspended."""
        # Before Linux 6.17 a sleeping card answers EPERM, so its state is asked too.
        state = sysfs.text(self._card / "device" / "power" / "runtime_status")
        return getattr(error.__cause__, "errno", None) == errno.EBUSY or state.startswith(("suspend", "resuming"))


def _power_poll(folder: Path) -> sysfs.Poll | None:
    """Return a poll of a card's average power, or else its instant power. A card may list one that it cannot read."""
    return sysfs.first_readable([folder / "power1_average", folder / "power1_input"], 1e6)


def _die_with_sensor(pci: str, folders: dict[str, Path]) -> str:
    """Return the address of the die that reports this one's power. Of an MI250's two, one reads 0 W or nothing."""
    dies = [address for address, folder in folders.items() if _is_mi250(folder)]
    if pci not in dies:
        return pci
    first = dies.index(pci) // 2 * 2
    reporting = [die for die in dies[first : first + 2] if _reports_power(folders[die])]
    if pci in reporting:
        return pci
    if len(dies) % 2:
        raise UnsupportedSensorError("this is an MI250's second die, and the first, which has the sensor, is not found")
    return reporting[0] if reporting else dies[first]


def _reports_power(folder: Path) -> bool:
    """Return whether a monitor answers with more than 0 W."""
    power = _power_poll(folder)
    return bool(power and sysfs.optional(power))


def _is_mi250(folder: Path) -> bool:
    """Return whether a monitor is that of a die of an MI250 or an MI250X."""
    return _is_model(folder, _MI250_IDS, "MI250")


def _is_apu(folder: Path) -> bool:
    """Return whether a monitor is that of an APU. Every APU but the MI300A has a northbridge's voltage."""
    return sysfs.text(folder / "in1_label") == "vddnb" or _is_model(folder, _MI300A_IDS, "MI300A")


def _is_model(folder: Path, ids: tuple[str, ...], name: str) -> bool:
    """Return whether a monitor's GPU has one of these PCI device ids, or this in its product name."""
    return sysfs.text(folder / "device" / "device") in ids or name in sysfs.text(folder / "device" / "product_name")


def _unique_id(folder: Path) -> int:
    """Return the number that ROCm makes a GPU's UUID from, or 0 if it has none."""
    text = sysfs.text(folder / "device" / "unique_id")
    return int(text, 16) if re.fullmatch(r"(0x)?[0-9a-f]+", text) else 0
