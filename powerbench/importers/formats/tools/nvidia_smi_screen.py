"""The boxed screen of plain `nvidia-smi`, once or with `-l`. Its watts are whole."""

import re

from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import Lines, LogFormat, Records
from powerbench.importers.times.prefixes import split_prefix

_GPU = re.compile(r"\|\s*(\d+)\s+([^|]*?)(?:\s+(?:On|Off|TCC|WDDM|MCDM|N/A|ERR!))?\s*\|\s*(?:\w+:\w\w:\w\w\.\d|N/A)")
_STATE = re.compile(r"\|\s*\S+\s+(\S+?)C?\s+\S+\s+(\S+)\s*/\s*(\S+)\s*\|")


def _records(lines: Lines) -> Records:
    stamp, driver, gpu = "", "", None
    for number, whole in lines:
        line = whole[max(whole.find("|"), 0) :][:200]
        if told := re.search(r"Driver Version: *([\d.]+)|KMD Version: *([\d.]+)", line):
            driver = told[1] or told[2]
        elif gpu and (state := _STATE.match(line)):
            record = {"timestamp": stamp, "index": gpu[1], "name": gpu[2], "driver version": driver}
            yield number, record | {"Temp": state[1], "Pwr:Usage": state[2], "Cap": state[3]}
        elif gpu and line.strip():
            yield number, whole
        elif "|" not in whole:
            # The screen starts with its time. A job's own lines may lie between two screens.
            before, rest = split_prefix(whole)
            if before and (not rest.strip() or split_prefix(rest)[0]):
                stamp = before
        if line.strip():
            gpu = _GPU.match(line)


FORMAT = LogFormat(
    "nvidia-smi -l",
    {"pwr:usage": "board"},
    signature=r"Pwr:Usage/Cap",
    records=_records,
    channels={"temp": Channel.TEMP_C, "cap": Channel.POWER_LIMIT_W},
    device="NVIDIA GPU",
)
