"""`amd-smi metric` and `amd-smi monitor`, with `--csv` or `--json`. With `--watch` they print a time."""

from powerbench.core.trace import Channel
from powerbench.importers.formats.json_records import json_reader
from powerbench.importers.formats.log_format import LogFormat

_POWER = ("socket_power", "current_socket_power", "average_socket_power", "power_usage", "current_power")
_TELLTALE_COLUMNS = r"socket_power|gfx_voltage|hotspot_temp|max_power|\bxcp\b|\bgfx(_clock|_clk)?\b"

FORMAT = LogFormat(
    "amd-smi",
    power={rf"(?:power\.)?{name}": "chip" for name in _POWER},
    power_unit="w",
    time=("timestamp",),
    ids={"gpu": "index"},
    channels={
        **dict.fromkeys(("hotspot", "temperature.hotspot", "hotspot_temperature"), Channel.TEMP_C),
        **dict.fromkeys(("gfx_0_clk", "clock.gfx_0.clk", "gfx_clk", "gfx_clock"), Channel.SM_MHZ),
    },
    tool_columns=r"(gfx|umc|mm|vcn|jpeg|mem|memory|vram|pcie|xcp|usage|clock|temperature|max_power)([._].*)?",
    header=rf"(?i)^(?=.*\bgpu\b)(?=.*\b({'|'.join(_POWER)})\b).*({_TELLTALE_COLUMNS})",
    filler="'CTRL' \\+ 'C' to stop",
    signature=r'"(\w+_)?socket_power"\s*:|"power_usage"\s*:\s*\{\s*"value"',
    records=json_reader(power_key=r"power(_usage)?"),
    device="AMD GPU",
)
