"""`nvidia-smi -q`, whole or with `-d POWER`, once or with `-l`."""

import re
from collections.abc import Iterable

from powerbench.core.device import NVML_FACTS
from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat, Record, Records
from powerbench.importers.text.lines import LogLine
from powerbench.importers.times.prefixes import without_prefix

_LIMITS = {"Power Limit", "Enforced Power Limit", "Current Power Limit"}
_BOARD_SECTIONS = {"Power Readings", "GPU Power Readings"}


def _read_records(lines: Iterable[LogLine]) -> Records:
    """Yield a record for every GPU in every report. GPUs are numbered in the order in which they first appear."""
    report: Record = {"Timestamp": ""}
    record: Record = {}
    index_by_address: dict[str, int] = {}
    first_line = 0
    section = ""
    for line in lines:
        text = without_prefix(line.text)[:300].strip()
        name, colon, value = map(str.strip, text.partition(":"))
        if re.fullmatch(r"GPU \w+:\w\w?:\w\w?\.\d", text):
            if record:
                yield first_line, record
            index = index_by_address.setdefault(text, len(index_by_address))
            record = report | {"index": str(index)}
            first_line = line.number
            section = ""
        elif not colon:
            section = name or section
        elif name in ("Timestamp", "Driver Version"):
            report[name] = value
        elif record:
            _add_field(record, section, name, value)
    if record:
        yield first_line, record


def _add_field(record: Record, section: str, name: str, value: str) -> None:
    """Add a line of a GPU's report to its record, if it is one that a run keeps."""
    if name.endswith("Power Draw"):
        # A value without its unit has been cut short, so it must not read as a number.
        power = value if value.endswith(("W", "N/A")) else f"? {value}"
        if section in _BOARD_SECTIONS:
            record.setdefault(name, power)
        elif section == "Module Power Readings":
            record.setdefault(f"Module {name}", power)
    elif name in _LIMITS and section in _BOARD_SECTIONS and value.endswith("W"):
        record["Limit"] = value
    elif name in ("Product Name", "GPU UUID", "GPU Current Temp") or (section == "Clocks" and name == "SM"):
        record.setdefault(name, value)


FORMAT = LogFormat(
    "nvidia-smi -q",
    power={
        "power draw": "board",
        "average power draw": "board",
        "instantaneous power draw": "board",
        "module .*": "module",
    },
    power_unit="w",
    time=("timestamp",),
    ids={"index": "index", "gpu uuid": "uuid", "product name": "name", "driver version": "driver"},
    channels={
        "average power draw": Channel.AVERAGE_W,
        "instantaneous power draw": Channel.INSTANT_W,
        "limit": Channel.POWER_LIMIT_W,
        "sm": Channel.SM_MHZ,
        "gpu current temp": Channel.TEMP_C,
    },
    signature=r"=NVSMI LOG=|^\s*Attached GPUs\s*:|^GPU \w{4,8}:\w\w:\w\w\.\d\s*$",
    records=_read_records,
    device="NVIDIA GPU",
    sensor_facts=NVML_FACTS,
)
