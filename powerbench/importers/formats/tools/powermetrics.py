"""macOS's `powermetrics`, as text. A sample prints the GPU's power up to twice."""

import re

from powerbench.importers.formats.log_format import Lines, LogFormat, Records

_SAMPLE = re.compile(r"\*\*\* (Sampled|Summary) system activity \(([^)]*)\)")
_POWER = re.compile(r"\s*([^:]*[Pp]ower[^:]*): *([\d.]+ ?m?W)\s*$")


def _records(lines: Lines) -> Records:
    record, first = dict[str, str](), 0
    for number, line in lines:
        if sample := _SAMPLE.search(line[:300]):
            if record:
                yield first, record
            record, first = {"timestamp": sample[2]} if sample[1] == "Sampled" else {}, number
        elif record and (power := _POWER.match(line[:200])):
            record.setdefault(power[1], power[2])
    if record:
        yield first, record


FORMAT = LogFormat(
    "powermetrics",
    {"gpu power": "chip"},
    signature=r"\*\*\* Sampled system activity \(",
    records=_records,
    device="Apple GPU",
    one_device=True,
)
