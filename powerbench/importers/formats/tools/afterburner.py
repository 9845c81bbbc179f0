"""MSI Afterburner's hardware monitoring log, a file that ends in .hml.

Each line starts with its kind and a time. A sensor named Power is in watts on some cards, and on others it is a
percentage of the card's limit. Only a line of its own tells which.
"""

import re
from collections.abc import Iterable

from powerbench.core.errors import LogError
from powerbench.core.trace import Channel
from powerbench.importers.formats.log_format import LogFormat, Records
from powerbench.importers.text.fields import split_fields
from powerbench.importers.text.lines import LogLine

_LINE = re.compile(r'"?(?P<kind>\d\d?)"?(?P<delimiter>[,;\t])')
_TITLE, _GPU_NAMES, _SENSOR_NAMES, _SENSOR_UNIT, _READINGS = 0, 1, 2, 3, 80
_POWER = re.compile(r"(?i)(gpu\d* )?power( percent)?")
_CHANNELS = {"core clock": Channel.SM_MHZ, "gpu temperature": Channel.TEMP_C}


def _read_records(lines: Iterable[LogLine]) -> Records:
    """Yield a record of the time and the GPUs' sensors on every line of readings."""
    sensors: list[str] = []
    units: dict[str, str] = {}
    headings: dict[int, str] | None = None
    for line in lines:
        start = _LINE.match(line.text)
        fields = split_fields(line.text.rstrip(",;\t "), start["delimiter"]) if start else []
        kind, values = int(start["kind"]) if start else None, fields[2:]
        if kind == _SENSOR_NAMES:
            sensors, units, headings = values, {}, None
        elif kind == _SENSOR_UNIT and len(values) > 1:
            # Such a line gives its sensor's number, or in older logs its name.
            units[{str(column): name for column, name in enumerate(sensors)}.get(values[0], values[0])] = values[1]
        elif kind == _READINGS and sensors and len(values) == len(sensors) and not _is_cut(line, values):
            headings = headings or _headings(sensors, units)
            record = {"timestamp": _day_first_as_iso(fields[1])}
            yield line.number, record | {heading: values[column] for column, heading in headings.items()}
        elif kind not in (_TITLE, _GPU_NAMES) and line.text.strip(' \t,;"'):
            yield line.number, line.text


def _is_cut(line: LogLine, values: list[str]) -> bool:
    """Return whether a log's last line ends before the decimals of its last value."""
    return line.may_be_cut and not re.search(r"[.,]\d|N/A", values[-1])


def _headings(sensors: list[str], units: dict[str, str]) -> dict[int, str]:
    """Return a heading for each column that a run keeps. Refuse a log whose GPU's power is not in watts."""
    powers = {column: name for column, name in enumerate(sensors) if _POWER.fullmatch(name)}
    headings = {column: f"{name} [W]" for column, name in powers.items() if units.get(name) == "W"}
    if headings:
        return headings | {column: name for column, name in enumerate(sensors) if name.lower() in _CHANNELS}
    if not powers:
        raise LogError("it has no sensor of a GPU's power. Tick Power under Monitoring in Afterburner, and log again.")
    name = next(iter(powers.values()))
    if units.get(name) == "%":
        raise LogError(
            f"its {name} is a percentage of the card's limit, and the log does not tell that limit in watts. "
            "Log a sensor that is in watts."
        )
    raise LogError(
        f"it does not say whether its {name} is in watts or a percentage. Keep its lines that start with 03."
    )


def _day_first_as_iso(stamp: str) -> str:
    """Rewrite a leading 31-12-2025 as 2025-12-31. Afterburner puts the day first in every country."""
    return re.sub(r"^(\d\d)-(\d\d)-(\d{4})\b", r"\3-\2-\1", stamp)


FORMAT = LogFormat(
    "MSI Afterburner",
    # It is the board's on NVIDIA's cards, and the chip's on many of AMD's.
    power={r"gpu(\d+) power": None, "(?:gpu )?power": None},
    time=("timestamp",),
    channels=_CHANNELS,
    signature=r'^"?0?0"?[,;\t].{8,30}Hardware monitoring log v\d',
    records=_read_records,
    one_device=True,
)
