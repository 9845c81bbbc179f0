"""`rocm-smi`, with `--csv` or `--json`. It prints no time, so a script must."""

from powerbench.core.trace import Channel
from powerbench.importers.formats.json_records import json_records
from powerbench.importers.formats.log_format import LogFormat

FORMAT = LogFormat(
    "rocm-smi",
    {"average graphics package power": "chip", "current socket graphics package power": "chip"},
    header=r"(?i)^(?>.*?\bdevice\b.*?[,;\t]).*Graphics Package Power",
    filler="WARNING: ",
    signature=r'"card\d+"\s*:\s*\{',
    records=json_records,
    channels={"temperature (sensor edge)": Channel.TEMP_C, "temperature (sensor junction)": Channel.TEMP_C},
    device="AMD GPU",
)
