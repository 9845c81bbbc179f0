"""SPEC PTDaemon's log of a wall meter, such as MLPerf's spl.txt. A meter's channels follow its total."""

import re
from collections.abc import Iterable

from powerbench.importers.formats.log_format import LogFormat, Record, Records
from powerbench.importers.text.fields import split_fields
from powerbench.importers.text.lines import LogLine
from powerbench.importers.times.stamps import month_first_as_iso

_READING = re.compile(r'\bTime"?\s*(?P<delimiter>[,;\t])\s*"?\d.{5,40}?"?\s*(?P=delimiter)\s*"?Watts\b')


def _read_records(lines: Iterable[LogLine]) -> Records:
    """Yield a record of the time and the watts on every line."""
    for line in lines:
        reading = _READING.search(line.text[:200])
        fields = []
        if reading:
            fields = split_fields(line.text[reading.start() :].replace('Time"', "Time"), reading["delimiter"])
        # The last field may be cut short.
        watts = _watts_by_channel(fields[:-1])
        if watts:
            yield line.number, {"timestamp": month_first_as_iso(fields[1]), **watts}
        elif line.text.strip(' \t,;"'):
            yield line.number, line.text


def _watts_by_channel(fields: list[str]) -> Record:
    """Return the value after every field `Watts`, under `Watts` for the total or a heading such as `Ch1 Watts`."""
    watts = {}
    for channel, name, value in zip(fields, fields[1:], fields[2:], strict=False):
        if name == "Watts":
            heading = f"{channel} Watts" if re.fullmatch(r"Ch\d+", channel) else "Watts"
            # A meter that has no reading gives -1 or -2.
            watts[heading] = "" if value.startswith("-") else value
    return watts


FORMAT = LogFormat(
    "SPEC PTDaemon",
    power={"watts": "wall", r"ch\d+ watts": "wall"},
    power_unit="w",
    time=("timestamp",),
    signature=_READING.pattern,
    records=_read_records,
    device="wall meter",
    one_device=True,
)
