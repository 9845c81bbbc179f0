"""`nvidia-smi --query-gpu`, as CSV."""

from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat

_GROUPS = r"utilization|memory|temperature|clocks\w*|power|fan|pcie|ecc"

FORMAT = LogFormat(
    "nvidia-smi --query-gpu",
    {
        r"power\.draw": "board",
        r"power\.draw\.average": "board",
        r"power\.draw\.instant": "board",
        r"module\.power\.draw\.average": "module",
        r"module\.power\.draw\.instant": "module",
    },
    header=rf'(?i)^(?!.*--query-gpu)(.*[,;|\t])?[ "#]*({_GROUPS})\.[a-z]',
    channels={
        "power.draw.average": Channel.AVERAGE_W,
        "power.draw.instant": Channel.INSTANT_W,
        **dict.fromkeys(("clocks.current.sm", "clocks.sm", "clocks.current.graphics", "clocks.gr"), Channel.SM_MHZ),
        **dict.fromkeys(("enforced.power.limit", "power.limit"), Channel.POWER_LIMIT_W),
        **dict.fromkeys(("temperature.gpu", "temp"), Channel.TEMP_C),
        **dict.fromkeys(("clocks_event_reasons.active", "clocks_throttle_reasons.active"), Channel.EVENT_REASONS),
    },
    device="NVIDIA GPU",
)
