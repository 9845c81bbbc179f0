"""A capture of Intel's PresentMon, with a row for each frame. Only its application logs power, and not its console."""

from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat

FORMAT = LogFormat(
    "PresentMon",
    # GPUPower is the board's on NVIDIA's cards, and the chip's on many others.
    power={"gpupower": None, "gpucardpower": "board"},
    power_unit="w",
    time=("timeinseconds", "timeinms", "cpustarttime", "cpustarttimeinms", "cpustartqpctime"),
    time_unit="ms",
    # The unit of a column of time is not the same in every version.
    step_ms=("msbetweenpresents", "frametime"),
    channels={"gpufrequency": Channel.SM_MHZ, "gputemperature": Channel.TEMP_C},
    header=r"(?i)^(?=.*\bApplication\b)(?=.*\bProcessID\b).*\b(FrameTime|MsBetweenPresents)\b",
    one_device=True,
)
