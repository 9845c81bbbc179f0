"""`nvidia-smi -q`, whole or with `-d POWER`, once or with `-l`."""

import re

from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import Lines, LogFormat, Records
from powerbench.importers.times.prefixes import without_prefix

_KEPT = {"Product Name", "GPU UUID", "GPU Current Temp"}
_LIMITS = {"Power Limit", "Enforced Power Limit", "Current Power Limit"}
_POWER_SECTIONS = {"Power Readings": "", "GPU Power Readings": "", "Module Power Readings": "Module "}


def _records(lines: Lines) -> Records:
    shared, record, first, section = {"Timestamp": ""}, dict[str, str](), 0, ""
    indices: dict[str, str] = {}
    for number, whole in lines:
        line = without_prefix(whole)[:300].strip()
        name, colon, value = (each.strip() for each in line.partition(":"))
        if re.fullmatch(r"GPU \w+:\w\w?:\w\w?\.\d", line):
            if record:
                yield first, record
            record, first, section = shared | {"index": indices.setdefault(line, str(len(indices)))}, number, ""
        elif not colon:
            section = name or section
        elif name in ("Timestamp", "Driver Version"):
            shared[name] = value
        elif record and name.endswith("Power Draw") and section in _POWER_SECTIONS:
            # A figure without its unit has been cut short.
            record.setdefault(_POWER_SECTIONS[section] + name, value if value.endswith(("W", "N/A")) else f"? {value}")
        elif record and name in _LIMITS and _POWER_SECTIONS.get(section) == "" and value.endswith("W"):
            record["Limit"] = value
        elif record and (name in _KEPT or (name, section) == ("SM", "Clocks")):
            record.setdefault(name, value)
    if record:
        yield first, record


FORMAT = LogFormat(
    "nvidia-smi -q",
    {"power draw": "board", "average power draw": "board", "instantaneous power draw": "board", "module .*": "module"},
    signature=r"=NVSMI LOG=|^\s*Attached GPUs\s*:|^GPU \w{4,8}:\w\w:\w\w\.\d\s*$",
    records=_records,
    channels={
        "average power draw": Channel.AVERAGE_W,
        "instantaneous power draw": Channel.INSTANT_W,
        "limit": Channel.POWER_LIMIT_W,
        "sm": Channel.SM_MHZ,
        "gpu current temp": Channel.TEMP_C,
    },
    device="NVIDIA GPU",
)
