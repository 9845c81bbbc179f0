"""A dump of the Power Measurement Toolkit. A line that starts with M is a marker."""

import re

from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat, LogHeader, make_header, parse_delimited_header


def _parse_header(line: str) -> LogHeader | None:
    """Parse a line as PMT's header, which a spreadsheet may have delimited. Return None for any other line."""
    if not re.fullmatch(r"\W*timestamp(\W+(device|(gpu|module|memory)_(instant|average)))+\W*", line[:300]):
        return None
    return parse_delimited_header(FORMAT, line) if re.search("[,;|]", line) else make_header(FORMAT, line.split(), None)


FORMAT = LogFormat(
    "PMT",
    power={
        "gpu_instant": "board",
        "gpu_average": "board",
        "device": None,
        "module_instant": "module",
        "module_average": "module",
    },
    power_unit="w",
    time=("timestamp",),
    time_unit="s",
    channels={"gpu_instant": Channel.INSTANT_W, "gpu_average": Channel.AVERAGE_W},
    header=_parse_header,
    filler=r"M +\d",
    one_device=True,
)
