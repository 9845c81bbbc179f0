"""Describes a table's power columns: their unit, their GPU, and what they cover."""

import re
from collections import Counter
from dataclasses import dataclass

from powerbench.core.errors import LogError
from powerbench.core.imported import Scope
from powerbench.importers.columns.sample import TableSample
from powerbench.importers.options import ImportOptions
from powerbench.importers.text.headings import Heading
from powerbench.importers.text.units import WATTS_PER_UNIT

GPU_WORDS = "gpu|card|device|cuda|nvidia|nvml"
SCOPE_WORDS: dict[Scope, str] = {
    "wall": "wall|ac|plug|outlet|mains|pdu",
    "module": "module",
    "board": "board",
    "chip": "chip|asic|package|socket",
}
HIGHEST_GPU_W = 1_500.0
"""The most powerful GPU is rated at 1,400 W. A Jetson's milliwatts start at about this number."""
_HIGHEST_MODULE_W = 3_500.0
"""The most powerful module, with its CPU, is rated at 2,700 W."""
_HIGHEST_NVML_W = 4_000.0
"""NVML's readings are screened later. This bound only notices a column whose unit is wrong."""
_HIGHEST_WITH_OPTION_W = 20_000.0
"""A user who gives --power-unit may have summed a node's GPUs."""
_HIGHEST_WALL_W = 1e6
"""A meter at the wall may feed many racks."""
_VALUE_WITH_UNIT = re.compile(r"[\d.,]+ ?([muk]?W|[Ww]atts?|w)")


@dataclass(frozen=True)
class PowerColumn:
    """A column of power readings."""

    column: int
    heading: Heading
    gpu: str | None
    """The GPU's id, in a table with a column for each."""
    scope: Scope | None
    unit_w: float
    suffixes: tuple[str, ...]
    """The spellings of its unit that a field may end in."""
    highest_w: float
    """A reading above this is a sensor's fault, or in another unit."""
    is_unit_stated: bool
    is_nvml: bool
    """Whether the readings are NVML's. Faulty ones are then kept, to be screened like live ones."""


def stated_power_columns(sample: TableSample) -> list[int]:
    """Return the columns that match the best of the format's power patterns, preferring one that has numbers."""
    candidates = []
    for pattern in sample.header.format.power:
        columns = [column for column, name in enumerate(sample.header.names) if re.fullmatch(pattern, name)]
        if columns and all(sample.headings[column].unit in (None, *WATTS_PER_UNIT) for column in columns):
            candidates.append(columns)
    filled = [columns for columns in candidates if any(has_numbers(sample, column) for column in columns)]
    return (filled or candidates or [[]])[0]


def has_numbers(sample: TableSample, column: int) -> bool:
    """Return whether any of a column's first fields starts with a number."""
    return any(re.match(r"[-+.]?\d", field) for field in sample.fields(column))


def are_copies(sample: TableSample, first: int, second: int) -> bool:
    """Return whether two columns hold the same readings, twice or in two units."""
    if sample.headings[first].words != sample.headings[second].words:
        return False
    units = {sample.headings[first].unit, sample.headings[second].unit}
    return sample.fields(first) == sample.fields(second) or (len(units) == 2 and units <= WATTS_PER_UNIT.keys())


def unit_in_fields(fields: list[str]) -> str | None:
    """Return the unit of power that most of a column's numbers end in, as it is written, or None if they are bare."""
    values = (_VALUE_WITH_UNIT.fullmatch(field) for field in fields if field[:1].isdigit())
    units = Counter(value[1] if value else None for value in values)
    return units.most_common(1)[0][0] if units else None


def describe_power_columns(
    sample: TableSample, columns: list[int], options: ImportOptions, *, script_unit: str
) -> tuple[PowerColumn, ...]:
    """Return the unit, the GPU and the scope of power columns. A script's column with no unit is in `script_unit`."""
    if not columns:
        return ()
    scope = options.scope or _stated_scope(sample, sample.headings[columns[0]])
    is_nvml = sample.header.format.sensor_facts.reads_nvml and scope == "board"
    gpus = _gpu_of_each_column(sample, columns, are_chosen=bool(options.power_column))
    described = []
    for column, gpu in zip(columns, gpus, strict=True):
        unit = options.power_unit or _stated_unit(sample, column)
        unit_w = WATTS_PER_UNIT[unit or script_unit]
        suffix = unit_in_fields(sample.fields(column)) or ("W" if unit_w == 1 else None)
        power = PowerColumn(
            column=column,
            heading=sample.headings[column],
            gpu=gpu,
            scope=scope,
            unit_w=unit_w,
            suffixes=(suffix,) if suffix else (),
            highest_w=_HIGHEST_NVML_W if is_nvml else _highest_plausible_w(scope, unit, options),
            is_unit_stated=unit is not None,
            is_nvml=is_nvml,
        )
        described.append(power)
    return tuple(described)


def unknown_unit_message(heading: Heading) -> str:
    """Return the message for a column of power whose heading has a unit that is not supported."""
    return f"its column {heading.text} is in {heading.unit}, which is none of W, mW, uW and kW"


def _highest_plausible_w(scope: Scope | None, stated_unit: str | None, options: ImportOptions) -> float:
    """Return the highest power that is believed. The surer the unit, the higher that is."""
    if scope == "wall":
        return _HIGHEST_WALL_W
    if options.power_unit:
        return _HIGHEST_WITH_OPTION_W
    return _HIGHEST_MODULE_W if stated_unit else HIGHEST_GPU_W


def _stated_unit(sample: TableSample, column: int) -> str | None:
    """Return the unit that a power column's heading, rows or format states. Only a script's column may have none."""
    heading = sample.headings[column]
    log_format = sample.header.format
    written = unit_in_fields(sample.fields(column)) or _unit_in_unit_column(sample)
    if heading.unit is not None:
        if heading.unit not in WATTS_PER_UNIT:
            raise LogError(unknown_unit_message(heading))
        if written and WATTS_PER_UNIT[written.lower()] != WATTS_PER_UNIT[heading.unit]:
            raise LogError(f"its column {heading.text} has figures in {written}. Give --power-unit.")
        return heading.unit
    if written:
        return written.lower()
    if column in sample.header.script_columns:
        return None
    if log_format.power_unit is None:
        raise LogError(f"neither its column {heading.text} nor its format states a unit. Give --power-unit.")
    return log_format.power_unit


def _unit_in_unit_column(sample: TableSample) -> str | None:
    """Return the unit of power that a column headed `unit` states in every row, if there is one."""
    for column, heading in enumerate(sample.headings):
        if heading.words in ("unit", "units", "power unit"):
            units = {field.lower() for field in sample.fields(column)}
            if len(units) == 1:
                return next(iter(units & WATTS_PER_UNIT.keys()), None)
    return None


def _stated_scope(sample: TableSample, heading: Heading) -> Scope | None:
    """Return what a power column covers, as its format or else its heading says."""
    log_format = sample.header.format
    pattern = log_format.power_pattern(heading.name)
    if pattern:
        return log_format.power[pattern]
    return next((scope for scope, words in SCOPE_WORDS.items() if heading.has_word(words)), None)


def _gpu_of_each_column(sample: TableSample, columns: list[int], *, are_chosen: bool) -> list[str | None]:
    """Return each power column's GPU: the number in its heading, else its turn, else a heading that the user chose."""
    headings = [sample.headings[column] for column in columns]
    numbers = [_number_in_heading(sample, heading) for heading in headings]
    if len(headings) == 1:
        return numbers if headings[0].has_word(rf"({GPU_WORDS})( \w+)? \d+") else [None]
    differ_only_in_numbers = len({re.sub(r"\d+", "", heading.words) for heading in headings}) == 1
    if (differ_only_in_numbers or are_chosen) and all(numbers) and len(set(numbers)) == len(headings):
        return numbers
    if len({heading.name for heading in headings}) == 1:
        return [str(turn) for turn in range(len(headings))]
    if are_chosen:
        return [heading.text for heading in headings]
    raise LogError(
        f"several columns may be the GPU's power: {sample.list_headings(columns)}. "
        "Give --power-column with one of them, or with several if each is a GPU's."
    )


def _number_in_heading(sample: TableSample, heading: Heading) -> str | None:
    """Return the GPU's index that the format's pattern finds in a heading, or else all of the heading's numbers."""
    pattern = sample.header.format.power_pattern(heading.name)
    stated = re.fullmatch(pattern, heading.name) if pattern else None
    if stated and stated.groups():
        return str(stated[1])
    return ".".join(re.findall(r"\d+", heading.words)) or None
