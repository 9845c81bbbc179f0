"""`dcgmi dmon`."""

from dataclasses import replace

from powerbench.core import dcgmi
from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import ENTITY, Header, LogFormat, header_of


def _header(line: str) -> Header | None:
    if (found := dcgmi.parse_header(line)) is None:
        return None
    header = header_of(FORMAT, (ENTITY, *found.tags), next((each for each in ";," if each in line), None))
    return replace(header, starts=(0, *found.starts)) if found.starts else header


FORMAT = LogFormat(
    "dcgmi dmon",
    {"power": "board", "powinst": "board"},
    header=_header,
    filler=dcgmi.FILLER.pattern,
    channels={"totec": Channel.COUNTER_J, "powinst": Channel.INSTANT_W, **dcgmi.STATUS_TAGS},
    device="NVIDIA GPU",
)
