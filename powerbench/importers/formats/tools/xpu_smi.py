"""`xpu-smi dump` and `xpumcli dump`. Their power is derived from their energy counter, so that is not kept."""

from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat

FORMAT = LogFormat(
    "xpu-smi dump",
    power={"gpu power": "board"},
    power_unit="w",
    time=("timestamp",),
    ids={"deviceid": "index", "tileid": "tile"},
    channels={"gpu frequency": Channel.SM_MHZ, "gpu core temperature (celsius degree)": Channel.TEMP_C},
    tool_columns=r"gpu (?!id|index|name|uuid).*|.* engine .*|pcie .*",
    header=r"(?i)^\W*Timestamp\W+DeviceId\W+(?>.*?\bGPU \w).*\(",
    filler="Dumping |Dump data |Press the key ",
    device="Intel GPU",
)
