"""`xpu-smi dump` and `xpumcli dump`. Their power is the rise of their counter, which so adds nothing."""

from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat

FORMAT = LogFormat(
    "xpu-smi dump",
    {"gpu power": "board"},
    header=r"(?i)^\W*Timestamp\W+DeviceId\W+(?>.*?\bGPU \w).*\(",
    filler="Dumping |Dump data |Press the key ",
    channels={"gpu frequency": Channel.SM_MHZ, "gpu core temperature (celsius degree)": Channel.TEMP_C},
    device="Intel GPU",
)
