"""The text of plain `rocm-smi`, or of `rocm-smi --showpower`. It prints no time, so a script must."""

import re

from powerbench.importers.formats.log_format import Lines, LogFormat, Records
from powerbench.importers.times.prefixes import split_prefix

# A row's watts are its power and then its cap, and either may be N/A. Its power comes right after its temperature.
_ROW = re.compile(r"\s*(\d+)\s.*?\d\S{0,8}[cC]\s+([\d.]+W|N/A)\s.*%")
_LINE = re.compile(r"\s*GPU\[(\d+)\]\s*: (?:Average|Current Socket) Graphics Package Power(?: \(W\))?: *(\S+)\s*$")


def _records(lines: Lines) -> Records:
    stamp = ""
    for number, whole in lines:
        before, line = split_prefix(whole[:400])
        stamp = before or stamp
        if found := _ROW.match(line) or _LINE.match(line):
            may_be_cut = found.end(2) == len(line) and not re.search(r"\.\d+$", line)
            yield number, whole if may_be_cut else {"timestamp": stamp, "index": found[1], "Power": found[2]}


FORMAT = LogFormat(
    "rocm-smi's text",
    {"power": "chip"},
    signature=r"GPU\[\d+\]\s*: [\w ]{0,20}Graphics Package Power|\bSCLK +MCLK +Fan +Perf +PwrCap\b",
    records=_records,
    device="AMD GPU",
)
