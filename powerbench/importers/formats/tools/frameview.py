"""NVIDIA FrameView's log of frames. PCAT is a wattmeter between the card and its supply, which few logs have."""

import re
from dataclasses import replace

from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat, LogHeader, parse_delimited_header
from powerbench.importers.text.headings import parse_heading

_HEADER = re.compile(r"(?i)^(?=.*\bTimeInSeconds\b).*(Pwr\(W\) \(API\)|PCAT Power Total)")
_SOURCE = re.compile(r"(?i) \(API\)$")
"""Follows the unit in the headings of what the driver reports."""


def _parse_header(line: str) -> LogHeader | None:
    """Parse a line as FrameView's header. Return None for any other line."""
    header = parse_delimited_header(FORMAT, line) if _HEADER.search(line) else None
    if header is None:
        return None
    headings = (replace(parse_heading(_SOURCE.sub("", heading.text)), text=heading.text) for heading in header.headings)
    return replace(header, headings=tuple(headings))


FORMAT = LogFormat(
    "FrameView",
    # What AMD's driver reports is the chip's power on some cards, and the board's on others.
    power={"pcat power total": "board", "nv pwr": "board", "amdpwr": None, "gpuonlypwr": "chip"},
    time=("timeinseconds",),
    time_unit="s",
    channels={"gpu0clk": Channel.SM_MHZ, "gpu0temp": Channel.TEMP_C},
    header=_parse_header,
    one_device=True,
)
