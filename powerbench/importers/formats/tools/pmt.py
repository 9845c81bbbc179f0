"""A dump of the Power Measurement Toolkit. A line that starts with M is a marker."""

import re

from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import Header, LogFormat, delimited_header, header_of


def _header(line: str) -> Header | None:
    if not re.fullmatch(r"\W*timestamp(\W+(device|(gpu|module|memory)_(instant|average)))+\W*", line[:300]):
        return None
    return delimited_header(FORMAT, line) if re.search("[,;|]", line) else header_of(FORMAT, line.split(), None)


FORMAT = LogFormat(
    "PMT",
    {
        "gpu_instant": "board",
        "gpu_average": "board",
        "device": None,
        "module_instant": "module",
        "module_average": "module",
    },
    header=_header,
    filler=r"M +\d",
    channels={"gpu_instant": Channel.INSTANT_W, "gpu_average": Channel.AVERAGE_W},
    one_device=True,
)
