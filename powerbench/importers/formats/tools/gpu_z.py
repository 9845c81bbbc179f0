"""GPU-Z's sensor log."""

from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat

FORMAT = LogFormat(
    "GPU-Z",
    power={
        r"board power draw|power consumption \(w\)|total board power": "board",
        "gpu chip power draw|gpu only power draw|gpu power": "chip",
    },
    power_unit="w",
    time=("date",),
    channels={"gpu clock": Channel.SM_MHZ, "gpu core clock": Channel.SM_MHZ, "gpu temperature": Channel.TEMP_C},
    tool_columns=r".*\b(clock|temperature|speed|load|used|voltage|pin|slot|reason|hot spot)\b.*",
    header=r"(?i)^(?=.*\bDate\b)(?!.*\bTime\b).*\bGPU (Core )?Clock \[",
    one_device=True,
)
