"""jetson-stats' `jtop.stats`, as CSV. Its power is in milliwatts, though its header does not say so."""

from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat

FORMAT = LogFormat(
    "jtop",
    {"power tot|power cur|power vdd_in|power pom_5v_in": "module", r"power \w*gpu\w*": "chip"},
    header=r"(?i)^(?=.*\b(uptime|nvp model|jetson_clocks)\b).*\bpower (tot|cur|vdd_\w+|pom_\w+)\b",
    channels={"temp gpu": Channel.TEMP_C},
    power_unit="mw",
    device="NVIDIA Jetson",
    one_device=True,
)
