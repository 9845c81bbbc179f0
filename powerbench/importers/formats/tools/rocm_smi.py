"""`rocm-smi`, with `--csv` or `--json`. It prints no time, so a script must."""

from powerbench.core.trace import Channel
from powerbench.importers.formats.json_records import json_reader
from powerbench.importers.formats.log_format import LogFormat

FORMAT = LogFormat(
    "rocm-smi",
    power={"average graphics package power": "chip", "current socket graphics package power": "chip"},
    power_unit="w",
    ids={"device": "index", "serial number": "bus", "card series": "name", "system.driver version": "driver"},
    channels={"temperature (sensor edge)": Channel.TEMP_C, "temperature (sensor junction)": Channel.TEMP_C},
    tool_columns=r"(temperature|max graphics|gpu use|gpu memory|vram|fan|voltage|performance|[a-z]+clk)\b.*",
    header=r"(?i)^(?>.*?\bdevice\b.*?[,;\t]).*Graphics Package Power",
    filler="WARNING: ",
    signature=r'"card\d+"\s*:\s*\{',
    records=json_reader(power_key=r"Package Power \(W\)"),
    device="AMD GPU",
)
