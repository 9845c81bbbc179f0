"""`nvidia-smi --query-gpu`, as CSV."""

from powerbench.core.device import NVML_FACTS
from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat

_GROUPS = r"utilization|memory|temperature|clocks\w*|fan|pcie|ecc"

FORMAT = LogFormat(
    "nvidia-smi --query-gpu",
    power={
        r"power\.draw": "board",
        r"power\.draw\.average": "board",
        r"power\.draw\.instant": "board",
        r"module\.power\.draw\.average": "module",
        r"module\.power\.draw\.instant": "module",
    },
    power_unit="w",
    time=("timestamp",),
    ids={
        "index": "index",
        "uuid": "uuid",
        "pci.bus_id": "bus",
        "serial": "bus",
        "pci.bus": "slot",
        "name": "name",
        "driver_version": "driver",
    },
    channels={
        "power.draw.average": Channel.AVERAGE_W,
        "power.draw.instant": Channel.INSTANT_W,
        **dict.fromkeys(("clocks.current.sm", "clocks.sm", "clocks.current.graphics", "clocks.gr"), Channel.SM_MHZ),
        **dict.fromkeys(("enforced.power.limit", "power.limit"), Channel.POWER_LIMIT_W),
        **dict.fromkeys(("temperature.gpu", "temp"), Channel.TEMP_C),
        **dict.fromkeys(("clocks_event_reasons.active", "clocks_throttle_reasons.active"), Channel.EVENT_REASONS),
    },
    tool_columns=rf"({_GROUPS}|pci|inforom|encoder|gom|mig|vgpu\w*)\..*|.*power\.(\w*limit|management)|pstate|\w+_mode",
    header=rf'(?i)^(?!.*--query-gpu)(.*[,;|\t])?[ "#]*(power|{_GROUPS})\.[a-z]',
    device="NVIDIA GPU",
    sensor_facts=NVML_FACTS,
)
