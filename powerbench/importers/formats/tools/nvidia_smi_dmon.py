"""`nvidia-smi dmon`."""

import re

from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import Header, LogFormat, header_of, split_fields


def _header(line: str) -> Header | None:
    if (
        found := re.search(r'#\s*(?:Date|Time|gpu)"?(?=[\s,;].{0,300}\b(?:gpu|pwr|sm|mclk|fb)\b)', line[:2000])
    ) is None:
        return None
    line = line[found.start() :].replace('"', "").lstrip("# ")
    delimiter = next((each for each in ";," if each in line), None)
    header = header_of(FORMAT, split_fields(line, delimiter), delimiter)
    # A sentence can start alike.
    return header if "gpu" in header.names[:3] else None


FORMAT = LogFormat(
    "nvidia-smi dmon",
    {"pwr": "board"},
    header=_header,
    filler=r"#\s*(Idx|YYYYMMDD|HH:MM:SS)\b",
    channels={"pclk": Channel.SM_MHZ, "gtemp": Channel.TEMP_C, "temp": Channel.TEMP_C},
    device="NVIDIA GPU",
)
