"""A table from anyone's script, as delimited text or JSON. Its columns are known by the words in their headings."""

import re

from powerbench.core.trace import Channel
from powerbench.importers.columns.clock import is_clock
from powerbench.importers.columns.power import is_power
from powerbench.importers.formats.json_records import json_records
from powerbench.importers.formats.log_format import (
    DELIMITERS,
    Header,
    LogFormat,
    delimited_header,
    header_of,
    is_figure,
)
from powerbench.importers.text.headings import is_units_row


def any_header(line: str) -> list[Header]:
    """The ways in which a line with no figures can be a header."""
    line = line.lstrip("# ")
    headers = [delimited_header(FORMAT, line)]
    if not any(each in line for each in DELIMITERS):
        # A unit in brackets belongs to the word before it.
        headings = re.findall(r"[^\s\[(]+(?: ?[\[(][^\])]{0,20}[\])])?", line)
        headers.append(None if any(map(is_figure, headings)) else header_of(FORMAT, headings, None))
    return [header for header in headers if header is not None]


def _header(line: str) -> Header | None:
    """A header that shows by itself: it has short headings, one of power and one of time."""
    if not re.search(r"(?i)pow|pwr|watt|gpu|card|[\W_][muk]?w\b", line) or is_units_row(line):
        return None
    for header in any_header(line):
        columns = header.columns
        is_sentence = header.delimiter is None and re.search(r"[:=]|\b(the|of|in|at|for|to|is|over|and|vs)\b", line)
        if any(map(is_power, columns)) and any(map(is_clock, columns)) and not is_sentence:
            return header
    return None


FORMAT = LogFormat(
    "any script's table",
    header=_header,
    signature=r'^[^{"\n]{0,60}\{\s*("|$)',
    records=json_records,
    channels={
        **dict.fromkeys(("temp", "temperature", "gpu_temp", "temp_c", "temperature_c"), Channel.TEMP_C),
        **dict.fromkeys(("sm_clock", "sm_mhz", "sm_clock_mhz", "clocks_sm"), Channel.SM_MHZ),
    },
)
