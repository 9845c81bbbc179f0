"""The format of a table from anyone's script, as delimited text or JSON."""

import re
from functools import partial

from powerbench.core.trace import Channel
from powerbench.importers.formats.json_records import json_records
from powerbench.importers.formats.log_format import LogFormat, LogHeader, make_header, parse_delimited_header
from powerbench.importers.guessing.clock import looks_like_clock
from powerbench.importers.guessing.power import looks_like_power
from powerbench.importers.guessing.script_json import guess_readings
from powerbench.importers.text.fields import DELIMITERS, is_numeric
from powerbench.importers.text.headings import is_units_row

_MENTIONS_POWER = re.compile(r"(?i)pow|pwr|watt|gpu|card|[\W_][muk]?w\b")
_SENTENCE = re.compile(r"[:=]|\b(the|of|in|at|for|to|is|over|and|vs)\b")


def possible_headers(line: str) -> list[LogHeader]:
    """Return the ways to read a line as a script's header: delimited, or with spaces between its headings."""
    line = line.lstrip("# ")
    headers = [parse_delimited_header(SCRIPT_TABLE, line)]
    if not any(delimiter in line for delimiter in DELIMITERS):
        # A unit in brackets belongs to the word before it.
        headings = re.findall(r"[^\s\[(]+(?: ?[\[(][^\])]{0,20}[\])])?", line)
        headers.append(None if any(map(is_numeric, headings)) else make_header(SCRIPT_TABLE, headings, None))
    return [header for header in headers if header is not None]


def _parse_evident_header(line: str) -> LogHeader | None:
    """Return the header that a line is, if that shows without its rows: it has headings of both power and time."""
    if not _MENTIONS_POWER.search(line) or is_units_row(line):
        return None
    for header in possible_headers(line):
        is_sentence = header.delimiter is None and _SENTENCE.search(line)
        has_both = any(map(looks_like_power, header.headings)) and any(map(looks_like_clock, header.headings))
        if has_both and not is_sentence:
            return header
    return None


SCRIPT_TABLE = LogFormat(
    "any script's table",
    channels={
        **dict.fromkeys(("temp", "temperature", "gpu_temp", "temp_c", "temperature_c"), Channel.TEMP_C),
        **dict.fromkeys(("sm_clock", "sm_mhz", "sm_clock_mhz", "clocks_sm"), Channel.SM_MHZ),
    },
    tool_columns=None,
    header=_parse_evident_header,
    signature=r'^[^{"\n]{0,60}\{\s*("|$)',
    records=partial(json_records, find_readings=guess_readings),
)
