"""MangoHud's log of frames. Two lines about the computer stand above its header."""

from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat

FORMAT = LogFormat(
    "MangoHud",
    # It is the board's on NVIDIA's cards, and the chip's or the whole APU's on AMD's.
    power={"gpu_power": None},
    power_unit="w",
    time=("elapsed",),
    time_unit="ns",
    channels={"gpu_core_clock": Channel.SM_MHZ, "gpu_temp": Channel.TEMP_C},
    header=r"(?i)^(?=.*\bfps\b)(?=.*\bcpu_load\b)(?=.*\bgpu_core_clock\b).*\belapsed\b",
    # The second of those lines has the kilobytes of memory, and then the kernel's version.
    filler=r"os\W+cpu\W+gpu\W+ram\b|[A-Za-z].{0,300}[,;]\d{6,10}[,;]\d+\.\d+\.\d|-+(SYSTEM INFO|FRAME METRICS)-",
    one_device=True,
)
