"""`tegrastats`, on a Jetson. Each rail has its milliwatts now, and then their mean since the start."""

import re
from collections.abc import Iterable

from powerbench.core.errors import LogError
from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat, Records
from powerbench.importers.text.lines import LogLine
from powerbench.importers.times.prefixes import split_prefix
from powerbench.importers.times.stamps import month_first_as_iso

_RAIL = re.compile(r"(?<!\S)([A-Z][A-Z\d_]+) +(\d+)(?:mW)?/\d+(?:mW)?(?=[\s/])")
_TEMPERATURE = re.compile(r"(?i)\bgpu@(\d[\d.]*)C")


def _read_records(lines: Iterable[LogLine]) -> Records:
    """Yield a record of every line's time, GPU temperature and rails. Refuse a log that has no rails."""
    has_rails = False
    for line in lines:
        text = line.text[:4000]
        # A rail counts only if something follows it, which shows that it is whole.
        rails = _RAIL.findall(text if line.may_be_cut else f"{text}\n")
        is_one_reading = text.count("RAM ") - text.count("IRAM ") == 1
        if rails and is_one_reading:
            has_rails = True
            timestamp, _ = split_prefix(month_first_as_iso(text))
            temperature = _TEMPERATURE.search(text)
            record = {"timestamp": timestamp, "temp": temperature[1] if temperature else ""}
            yield line.number, record | {f"{rail} [mW]": milliwatts for rail, milliwatts in rails}
        elif text.strip():
            yield line.number, line.text
    if not has_rails:
        raise LogError("its lines have no rail of power, which some Jetsons show only to `sudo tegrastats`")


FORMAT = LogFormat(
    "tegrastats",
    power={
        "vdd_in|pom_5v_in": "module",
        "vdd_gpu|vdd_sys_gpu|pom_5v_gpu|gpu": "chip",
        "vdd_gpu_soc|vdd_cpu_gpu_cv|vdd_cpu_gpu": "chip",
        r"(?!.*cpu)\w*gpu\w*": None,
    },
    time=("timestamp",),
    channels={"temp": Channel.TEMP_C},
    signature=r"\bRAM +\d+/\d+MB +\(lfb",
    records=_read_records,
    device="NVIDIA Jetson",
    one_device=True,
)
