"""`dcgmi dmon`. It prints no time."""

from dataclasses import replace

from powerbench.core import dcgmi
from powerbench.core.device import NVML_FACTS
from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat, LogHeader, make_header


def header_with_tags(tags: tuple[str, ...], delimiter: str | None = None) -> LogHeader:
    """Return the header of a dcgmi table whose entity column is followed by these fields."""
    return replace(make_header(FORMAT, ("entity", *tags), delimiter), starts_with_entity=True)


def _parse_header(line: str) -> LogHeader | None:
    """Parse a line as dcgmi's header, which a spreadsheet may have delimited. Return None for any other line."""
    printed = dcgmi.parse_header(line)
    if printed is None:
        return None
    header = header_with_tags(printed.tags, next((delimiter for delimiter in ";," if delimiter in line), None))
    return replace(header, starts=(0, *printed.starts)) if printed.starts else header


FORMAT = LogFormat(
    "dcgmi dmon",
    power={"power": "board", "powinst": "board"},
    power_unit="w",
    ids={"entity": "index"},
    channels={"totec": Channel.COUNTER_J, "powinst": Channel.INSTANT_W, **dcgmi.STATUS_TAGS},
    counter_unit="mj",
    # Its tags have five or six characters.
    tool_columns=r"[a-z\d]{5,6}",
    header=_parse_header,
    filler=dcgmi.FILLER.pattern,
    device="NVIDIA GPU",
    sensor_facts=NVML_FACTS,
    delay_s=dcgmi.RELAY_DELAY_S,
)
