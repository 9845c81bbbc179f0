"""macOS's `powermetrics`, as text. A sample prints the GPU's power up to twice."""

import re
from collections.abc import Iterable

from powerbench.importers.formats.log_format import LogFormat, Record, Records
from powerbench.importers.text.lines import LogLine

_TITLE = re.compile(r"\*\*\* (?P<kind>Sampled|Summary) system activity \((?P<time>[^)]*)\)")
_POWER = re.compile(r"\s*(?P<name>[^:]*[Pp]ower[^:]*): *(?P<value>[\d.]+ ?m?W)\s*$")


def _read_records(lines: Iterable[LogLine]) -> Records:
    """Yield a record of every sample's time and powers. The closing summary is passed over."""
    record: Record = {}
    first_line = 0
    for line in lines:
        title = _TITLE.search(line.text[:300])
        power = _POWER.match(line.text[:200])
        if title:
            if record:
                yield first_line, record
            record = {"timestamp": title["time"]} if title["kind"] == "Sampled" else {}
            first_line = line.number
        elif record and power:
            record.setdefault(power["name"], power["value"])
    if record:
        yield first_line, record


FORMAT = LogFormat(
    "powermetrics",
    power={"gpu power": "chip"},
    time=("timestamp",),
    signature=r"\*\*\* Sampled system activity \(",
    records=_read_records,
    device="Apple GPU",
    one_device=True,
)
