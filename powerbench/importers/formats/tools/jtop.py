"""jetson-stats' `jtop.stats`, as CSV. Its power is in milliwatts, though its header does not say so."""

from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat

FORMAT = LogFormat(
    "jtop",
    power={"power tot|power cur|power vdd_in|power pom_5v_in": "module", r"power \w*gpu\w*": "chip"},
    power_unit="mw",
    time=("time",),
    channels={"temp gpu": Channel.TEMP_C},
    tool_columns=r"(power|temp|fan|nvp) .*|[cg]pu\d*|uptime|jetson_clocks|ram|swap|emc|ape|nv\w+|se|vic",
    header=r"(?i)^(?=.*\b(uptime|nvp model|jetson_clocks)\b).*\bpower (tot|cur|vdd_\w+|pom_\w+)\b",
    device="NVIDIA Jetson",
    one_device=True,
)
