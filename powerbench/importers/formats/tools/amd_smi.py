"""`amd-smi metric` and `amd-smi monitor`, with `--csv` or `--json`. With `--watch` they print a time."""

from powerbench.core.trace import Channel
from powerbench.importers.formats.json_records import json_records
from powerbench.importers.formats.log_format import LogFormat

_POWER = ("socket_power", "current_socket_power", "average_socket_power", "power_usage", "current_power")
_OWN = r"socket_power|gfx_voltage|hotspot_temp|max_power|\bxcp\b|\bgfx(_clock|_clk)?\b"

FORMAT = LogFormat(
    "amd-smi",
    {rf"(?:power\.)?{name}": "chip" for name in _POWER},
    header=rf"(?i)^(?=.*\bgpu\b)(?=.*\b({'|'.join(_POWER)})\b).*({_OWN})",
    filler="'CTRL' \\+ 'C' to stop",
    signature=r'"(\w+_)?socket_power"\s*:|"power_usage"\s*:\s*\{\s*"value"',
    records=json_records,
    channels={
        **dict.fromkeys(("hotspot", "temperature.hotspot", "hotspot_temperature"), Channel.TEMP_C),
        **dict.fromkeys(("gfx_0_clk", "clock.gfx_0.clk", "gfx_clk", "gfx_clock"), Channel.SM_MHZ),
    },
    device="AMD GPU",
)
