"""`tegrastats`, on a Jetson. Each rail has its milliwatts now, and then their mean since the start."""

import re

from powerbench.core.errors import LogError
from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import Lines, LogFormat, Records
from powerbench.importers.times.prefixes import split_prefix
from powerbench.importers.times.stamps import (
    month_first_as_iso,
)

_RAIL = re.compile(r"(?<!\S)([A-Z][A-Z\d_]+) +(\d+)(?:mW)?/\d+(?:mW)?(?=[\s/])")


def _records(lines: Lines) -> Records:
    found = False
    for number, whole in lines:
        line = whole[:4000]
        if (rails := _RAIL.findall(line)) and line.count("RAM ") - line.count("IRAM ") == 1:
            found, stamp = True, split_prefix(month_first_as_iso(line))[0]
            temp = re.search(r"(?i)\bgpu@(\d[\d.]*)C", line)
            yield number, {"timestamp": stamp, "temp": temp[1] if temp else "", **{f"{a} [mW]": b for a, b in rails}}
        elif line.strip():
            yield number, whole
    if not found:
        raise LogError("its lines have no rail of power, which some Jetsons show only to `sudo tegrastats`")


FORMAT = LogFormat(
    "tegrastats",
    {
        "vdd_in|pom_5v_in": "module",
        "vdd_gpu|vdd_sys_gpu|pom_5v_gpu|gpu": "chip",
        "vdd_gpu_soc|vdd_cpu_gpu_cv|vdd_cpu_gpu": "chip",
    },
    signature=r"\bRAM +\d+/\d+MB +\(lfb",
    records=_records,
    channels={"temp": Channel.TEMP_C},
    device="NVIDIA Jetson",
    one_device=True,
)
