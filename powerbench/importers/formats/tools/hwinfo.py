"""HWiNFO's sensor log. It ends with its header again, and a row that names each sensor's device."""

from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat

FORMAT = LogFormat(
    "HWiNFO",
    power={
        r"total board power \(tbp\)": "board",
        "gpu power": "board",
        r"gpu power \(total\)": "board",
        r"total graphics power \(tgp\)": "chip",
        "gpu asic power": "chip",
        "gpu ppt": "chip",
        "gpu chip power": "chip",
    },
    power_unit="w",
    time=("date,time", "time"),
    channels={"gpu clock": Channel.SM_MHZ, "gpu temperature": Channel.TEMP_C},
    # It translates the names of sensors, and users rename them.
    tool_columns=None,
    header=r"(?i)^\W*Date\W+Time\W+.*\[(MB|MHz|Yes/No)\]",
    filler=r'[,;\s"]*(System|(CPU|[id]?GPU) \[#\d+\]): ',
    one_device=True,
)
