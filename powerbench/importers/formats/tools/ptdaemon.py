"""SPEC PTDaemon's log of a wall meter, such as MLPerf's spl.txt. A meter's channels follow its total."""

import re

from powerbench.importers.formats.log_format import Lines, LogFormat, Records, split_fields
from powerbench.importers.times.stamps import (
    month_first_as_iso,
)

_READING = re.compile(r'\bTime"?\s*([,;\t])\s*"?\d.{5,40}?"?\s*\1\s*"?Watts\b')


def _records(lines: Lines) -> Records:
    for number, line in lines:
        reading = _READING.search(line[:200])
        fields = split_fields(line[reading.start() :].replace('Time"', "Time"), reading[1]) if reading else []
        # The last field may be cut short. A meter that has no reading gives -1 or -2.
        watts = {
            f"{before} Watts" if re.fullmatch(r"Ch\d+", before) else "Watts": "" if value.startswith("-") else value
            for before, name, value in zip(fields, fields[1:], fields[2:-1], strict=False)
            if name == "Watts"
        }
        if watts:
            yield number, {"timestamp": month_first_as_iso(fields[1]), **watts}
        elif line.strip(' \t,;"'):
            yield number, line


FORMAT = LogFormat(
    "SPEC PTDaemon",
    {"watts": "wall", r"ch\d+ watts": "wall"},
    signature=_READING.pattern,
    records=_records,
    device="wall meter",
    one_device=True,
)
