"""GPU-Z's sensor log."""

from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat

FORMAT = LogFormat(
    "GPU-Z",
    {
        r"board power draw|power consumption \(w\)|total board power": "board",
        "gpu chip power draw|gpu only power draw|gpu power": "chip",
    },
    header=r"(?i)^(?=.*\bDate\b)(?!.*\bTime\b).*\bGPU (Core )?Clock \[",
    channels={"gpu clock": Channel.SM_MHZ, "gpu core clock": Channel.SM_MHZ, "gpu temperature": Channel.TEMP_C},
    one_device=True,
)
