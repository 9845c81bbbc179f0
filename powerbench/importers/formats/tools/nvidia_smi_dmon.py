"""`nvidia-smi dmon`. With `-o T` it prints a time of day, and with `-o DT` a date too."""

import re

from powerbench.core.device import NVML_FACTS
from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat, LogHeader, make_header
from powerbench.importers.text.fields import split_fields

_HEADER_START = re.compile(r'#\s*(?:Date|Time|gpu)"?(?=[\s,;].{0,300}\b(?:gpu|pwr|sm|mclk|fb)\b)')


def _parse_header(line: str) -> LogHeader | None:
    """Parse a line as dmon's header, which a spreadsheet may have delimited. Return None for any other line."""
    start = _HEADER_START.search(line[:2000])
    if start is None:
        return None
    line = line[start.start() :].replace('"', "").lstrip("# ")
    delimiter = next((delimiter for delimiter in ";," if delimiter in line), None)
    header = make_header(FORMAT, split_fields(line, delimiter), delimiter)
    # A sentence can start alike.
    return header if "gpu" in header.names[:3] else None


FORMAT = LogFormat(
    "nvidia-smi dmon",
    power={"pwr": "board"},
    power_unit="w",
    time=("date,time", "time"),
    ids={"gpu": "index", "gi": "gi", "ci": "ci"},
    channels={"pclk": Channel.SM_MHZ, "gtemp": Channel.TEMP_C, "temp": Channel.TEMP_C},
    tool_columns="mtemp|sm|mem|enc|dec|jpg|ofa|mclk|[pt]viol|fb|bar1|ccpm|[sd]becc|pci|[rt]xpci",
    header=_parse_header,
    filler=r"#\s*(Idx|YYYYMMDD|HH:MM:SS)\b",
    device="NVIDIA GPU",
    sensor_facts=NVML_FACTS,
)
