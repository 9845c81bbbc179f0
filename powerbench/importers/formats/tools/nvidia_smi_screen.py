"""The boxed screen of plain `nvidia-smi`, once or with `-l`. Its watts are whole."""

import re
from collections.abc import Iterable

from powerbench.core.device import NVML_FACTS
from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat, Records
from powerbench.importers.text.lines import LogLine
from powerbench.importers.times.prefixes import split_prefix

_DRIVER = re.compile(r"(?:Driver|KMD) Version: *([\d.]+)")
_GPU_LINE = re.compile(
    r"\|\s*(?P<index>\d+)\s+(?P<name>[^|]*?)(?:\s+(?:On|Off|TCC|WDDM|MCDM|N/A|ERR!))?\s*\|\s*(?:\w+:\w\w:\w\w\.\d|N/A)"
)
_STATE_LINE = re.compile(r"\|\s*\S+\s+(?P<temp>\S+?)C?\s+\S+\s+(?P<power>\S+)\s*/\s*(?P<cap>\S+)\s*\|")


def _read_records(lines: Iterable[LogLine]) -> Records:
    """Yield a record for every GPU on every screen. A GPU has a line with its name, and its state on the next."""
    timestamp = driver = ""
    gpu = None
    for line in lines:
        boxed = line.text[max(line.text.find("|"), 0) :][:200]
        if not boxed.strip():
            continue
        version = _DRIVER.search(boxed)
        state = _STATE_LINE.match(boxed)
        if version:
            driver = version[1]
        elif gpu and state:
            record = {"timestamp": timestamp, "index": gpu["index"], "name": gpu["name"], "driver version": driver}
            yield line.number, record | {"Temp": state["temp"], "Pwr:Usage": state["power"], "Cap": state["cap"]}
        elif gpu:
            yield line.number, line.text
        elif "|" not in line.text:
            # The screen starts with its time. A job's own lines may lie between two screens.
            prefix, rest = split_prefix(line.text)
            if prefix and (not rest.strip() or split_prefix(rest)[0]):
                timestamp = prefix
        gpu = _GPU_LINE.match(boxed)


FORMAT = LogFormat(
    "nvidia-smi -l",
    power={"pwr:usage": "board"},
    power_unit="w",
    time=("timestamp",),
    ids={"index": "index", "name": "name", "driver version": "driver"},
    channels={"temp": Channel.TEMP_C, "cap": Channel.POWER_LIMIT_W},
    signature=r"Pwr:Usage/Cap",
    records=_read_records,
    device="NVIDIA GPU",
    sensor_facts=NVML_FACTS,
)
