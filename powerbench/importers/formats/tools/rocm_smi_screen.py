"""The text of plain `rocm-smi`, or of `rocm-smi --showpower`. It prints no time, so a script must."""

import re
from collections.abc import Iterable

from powerbench.importers.formats.log_format import LogFormat, Records
from powerbench.importers.text.lines import LogLine
from powerbench.importers.times.prefixes import split_prefix

_TABLE_ROW = re.compile(r"\s*(?P<index>\d+)\s.*?\d\S{0,8}[cC]\s+(?P<power>[\d.]+W|N/A)\s.*%")
"""A row has its power and its cap in watts, and either may be N/A. Power is the one right after the temperature."""
_SHOWPOWER_LINE = re.compile(
    r"\s*GPU\[(?P<index>\d+)\]\s*: (?:Average|Current Socket) Graphics Package Power(?: \(W\))?: *(?P<power>\S+)\s*$"
)


def _read_records(lines: Iterable[LogLine]) -> Records:
    """Yield a record for every line with a GPU's power, with the latest timestamp at or above it."""
    timestamp = ""
    for line in lines:
        prefix, text = split_prefix(line.text[:400])
        timestamp = prefix or timestamp
        reading = _TABLE_ROW.match(text) or _SHOWPOWER_LINE.match(text)
        if reading is None:
            continue
        lost_its_decimals = reading.end("power") == len(text) and not re.search(r"\.\d+$", text)
        if line.may_be_cut and lost_its_decimals:
            yield line.number, line.text
        else:
            yield line.number, {"timestamp": timestamp, "index": reading["index"], "Power": reading["power"]}


FORMAT = LogFormat(
    "rocm-smi's text",
    power={"power": "chip"},
    power_unit="w",
    time=("timestamp",),
    ids={"index": "index"},
    signature=r"GPU\[\d+\]\s*: [\w ]{0,20}Graphics Package Power|\bSCLK +MCLK +Fan +Perf +PwrCap\b",
    records=_read_records,
    device="AMD GPU",
)
