"""Finds the columns that hold power, their unit, and what they cover."""

import re
from collections import Counter
from dataclasses import dataclass

from powerbench.core.errors import LogError
from powerbench.core.imported import Scope
from powerbench.importers.columns.sample import Sample
from powerbench.importers.hints import Hints
from powerbench.importers.text.headings import ENERGY_UNITS, WATTS, Column, listed

_POWER = "power|pwr|pow|wattage"
_NO_READING = (
    "limit|limits|lim|cap|capped|max|maximum|min|minimum|peak|default|enforced|tdp|tgp|rated|target|budget|threshold|"
    "idle|baseline|std|stdev|stddev|var|delta|diff|error|state|status|mode|management|factor|per|efficiency|ratio|"
    "throttle|throttled|violation|brake|inforom|energy|voltage|util|utilization|level|profile|source|samples|predicted|"
    "estimated|dynamic|net|cumulative|accumulated|normalized|normalised|norm|scaled|fraction|relative"
)
_GPU = "gpu|card|device|cuda|nvidia|nvml"
_OTHER_PART = (
    r"cpu|ram|dram|mem|memory|hbm|vram|fan|disk|battery|ane|(?<!gpu )soc|rapl|pkg|cluster|core|cores|rail|pin|slot"
)
_WHOLE = "total|sum|all|system|node|host|combined"
_SCOPES: dict[Scope, str] = {
    "wall": "wall|ac|plug|outlet|mains|pdu",
    "module": "module",
    "board": "board",
    "chip": "chip|asic|package|socket",
}
_SETTING = (
    "n|bs|((batch|matrix|input|problem|block) )?size|seq len|threads|model( name)?|kernel|benchmark|algorithm|"
    "freq|frequency|power (limit|cap)"
)
_BARE_GPU = re.compile(r"(gpu|card|cuda|device) \d+")
_UNIT_IN_FIELD = re.compile(r"[\d.,]+ ?([muk]?W|[Ww]atts?|w)")


@dataclass(frozen=True)
class PowerColumn:
    """A column of power."""

    place: int
    column: Column
    gpu: str | None
    """The GPU's id, in a table with a column for each."""
    unit_w: float
    suffix: str
    """The unit that its fields may end in."""
    most_w: float
    """Above this, a figure is not believed."""
    unit_known: bool
    is_nvml: bool = False
    """Whether one of NVIDIA's tools wrote it. Its wild figures are kept, to be screened like live ones."""

    @property
    def may_be_no_power(self) -> bool:
        """Whether only a GPU's name heads it, which a load or a temperature may have too."""
        return not self.unit_known and _BARE_GPU.fullmatch(self.column.words) is not None


def is_power(column: Column) -> bool:
    """Whether a heading may stand for readings of power."""
    named = column.has(_POWER) or _BARE_GPU.fullmatch(column.words) is not None
    return (column.unit in WATTS or (named and column.unit is None)) and not column.has(_NO_READING)


def find_power(sample: Sample, hints: Hints) -> tuple[tuple[PowerColumn, ...], Scope | None]:
    """The table's main power column, or one for each GPU, and what they cover."""
    if hints.power_column:
        places = sample.places_of(hints.power_column)
    else:
        places = _of_the_format(sample) or _by_heading(sample)
        if len(places) == 2 and not hints.columns and _is_copy(sample, *places):
            places = places[:1]
    if not places:
        return (), None
    scope = hints.scope or _scope(sample, sample.columns[places[0]])
    gpus = _gpu_ids(sample, places, chosen=bool(hints.power_column))
    return tuple(_with_unit(sample, *each, scope, hints) for each in zip(places, gpus, strict=True)), scope


def why_no_power(columns: tuple[Column, ...]) -> str:
    """Why a table with these columns gives no power."""
    for column in columns:
        if column.has(_POWER) and not column.has(_NO_READING) and column.unit and column.unit not in WATTS:
            return f"its column {column.heading} is in {column.unit}, which is none of W, mW, uW and kW"
    others = [column for column in columns if is_power(column)]
    if others:
        return f"none of its columns of power is plainly a GPU's. Give --power-column with one of: {listed(others)}"
    return f"it has no column of power by a known name. Log one, or give --power-column. It has: {listed(columns)}"


def summary_columns(columns: tuple[Column, ...], timed: bool, powers: tuple[PowerColumn, ...]) -> list[Column]:
    """The columns which show that each row sums up a whole run. Empty for a log of readings."""
    energies = [each for each in columns if each.has("energy|emissions") or each.unit in ENERGY_UNITS]
    means = [each.column for each in powers if each.column.has("avg|average|mean|median")]
    lengths = [each for each in columns if each.has("duration|(end|stop|finish) time|time (end|stop)")]
    lengths += [each for each in columns if each.has("time|elapsed|latency") and not timed]
    if (energies or means) and lengths:
        return [*energies[:1], *means[:1], lengths[0]]
    return [] if timed else means


def swept_columns(sample: Sample) -> list[Column]:
    """The settings that are new in every row, as in a sweep, where a time is how long each row's run took."""
    found = []
    for place, column in enumerate(sample.columns):
        if re.fullmatch(_SETTING, column.words) and len(set(sample[place])) == len(sample.lines) > 2:
            counts_rows = column.words == "n" and {"1", "2"} <= set(sample[place]) and "3" in sample[place]
            found += [] if counts_rows else [column]
    return found


def _has_figures(sample: Sample, place: int) -> bool:
    return any(re.match(r"[-+.]?\d", field) for field in sample[place])


def _of_the_format(sample: Sample) -> list[int]:
    """The columns of the format's best kind that has figures."""
    kinds = [
        places
        for pattern in sample.header.format.power
        if (places := [at for at, column in enumerate(sample.columns) if re.fullmatch(pattern, column.name)])
    ]
    kinds = [places for places in kinds if all(sample.columns[at].unit in (None, *WATTS) for at in places)]
    filled = (places for places in kinds if any(_has_figures(sample, at) for at in places))
    return next(filled, kinds[0] if kinds else [])


def _by_heading(sample: Sample) -> list[int]:
    """The columns that are most plainly a GPU's power."""
    ranks = {}
    for place, column in enumerate(sample.columns):
        if column.has(_NO_READING) or column.has(_OTHER_PART) or _is_explained(column, sample.columns):
            continue
        if sample.header.format.one_device and not column.has(_GPU):
            # Such a tool logs the rest of the machine too.
            continue
        in_watts = column.unit is None and _field_unit(sample[place]) is not None
        if in_watts or is_power(column):
            ranks[place] = (
                _has_figures(sample, place),
                in_watts or column.unit in WATTS or column.has(_POWER),
                not column.has(_WHOLE) or column.has(r"gpu \d+"),
                column.has(f"{_GPU}|board") or in_watts,
                not column.has(f"{_SCOPES['chip']}|soc"),
                not column.has("avg|average|mean|smooth|smoothed|rolling|ema"),
            )
    best = max(ranks.values(), default=None)
    return [place for place, rank in ranks.items() if rank == best]


def _is_explained(column: Column, columns: tuple[Column, ...]) -> bool:
    """Whether its neighbours show it to be something else: a width beside a height, or a CPU's package."""
    if column.has("package") and not column.has(_GPU):
        return any(is_power(each) and each.has("dram|uncore") for each in columns)
    may_be_width = column.unit == "w" and not column.has(_POWER)
    return may_be_width and any(each.unit == "h" and each.words == column.words for each in columns)


def _unit_column(sample: Sample) -> str | None:
    """The unit of power that a column of its own states in every row."""
    for place, column in enumerate(sample.columns):
        if (
            column.words in ("unit", "units", "power unit")
            and len(told := {each.lower() for each in sample[place]}) == 1
        ):
            return next(iter(told & WATTS.keys()), None)
    return None


def _is_copy(sample: Sample, one: int, other: int) -> bool:
    """Whether two columns hold the same readings, twice or in two units."""
    first, second = sample.columns[one], sample.columns[other]
    if first.words != second.words:
        return False
    return sample[one] == sample[other] or (first.unit != second.unit and {first.unit, second.unit} <= WATTS.keys())


def _gpu_ids(sample: Sample, places: list[int], chosen: bool) -> list[str | None]:
    """The GPU of each column: the number in its heading, else its turn, else its heading if the user chose it."""
    columns = [sample.columns[place] for place in places]
    numbered = [_number_in(sample, column) for column in columns]
    if len(columns) == 1:
        return [numbered[0] if columns[0].has(rf"({_GPU})( \w+)? \d+") else None]
    alike = len({re.sub(r"\d+", "", column.words) for column in columns}) == 1
    if (alike or chosen) and all(numbered) and len(set(numbered)) == len(columns):
        return numbered
    if len({column.name for column in columns}) == 1:
        return [str(turn) for turn in range(len(columns))]
    if chosen:
        return [column.heading for column in columns]
    raise LogError(
        f"several columns may be the GPU's power: {listed(columns)}. "
        "Give --power-column with one of them, or with several if each is a GPU's."
    )


def _number_in(sample: Sample, column: Column) -> str | None:
    for pattern in sample.header.format.power:
        if (found := re.fullmatch(pattern, column.name)) and found.groups():
            return str(found[1])
    numbers = re.findall(r"\d+", column.words)
    return ".".join(numbers) or None


def _scope(sample: Sample, column: Column) -> Scope | None:
    for pattern, scope in sample.header.format.power.items():
        if re.fullmatch(pattern, column.name):
            return scope
    return next((scope for scope, words in _SCOPES.items() if column.has(words)), None)


def _field_unit(fields: list[str]) -> str | None:
    """The unit of power that most of a column's figures end in."""
    units = Counter(
        found and found[1] for each in fields if each[:1].isdigit() for found in [_UNIT_IN_FIELD.fullmatch(each)]
    )
    return units.most_common(1)[0][0] if units else None


def _with_unit(sample: Sample, place: int, gpu: str | None, scope: Scope | None, hints: Hints) -> PowerColumn:
    column, log_format, suffix = sample.columns[place], sample.header.format, _field_unit(sample[place])
    in_fields = suffix.lower() if suffix else _unit_column(sample)
    if not hints.power_unit and column.unit is not None:
        if column.unit not in WATTS:
            raise LogError(f"its column {column.heading} is in {column.unit}, which is none of W, mW, uW and kW")
        if in_fields and WATTS[in_fields] != WATTS[column.unit]:
            raise LogError(f"its column {column.heading} has figures in {suffix or in_fields}. Give --power-unit.")
    of_format = any(re.fullmatch(pattern, column.name) for pattern in log_format.power)
    unit = hints.power_unit or column.unit or in_fields or (log_format.power_unit if of_format else None)
    # The hungriest GPU is rated at 1,400 W, and a module at 2,700 W. A Jetson's milliwatts start at about 1,500.
    most_w = 1e6 if scope == "wall" else 20_000.0 if hints.power_unit else 3_500.0 if unit else 1_500.0
    if is_nvml := log_format.name.startswith(("nvidia-smi", "dcgmi")) and scope == "board":
        most_w = 4_000.0
    unit_w = WATTS[unit or "w"]
    suffix = suffix or ("W" if unit_w == 1 else "-")
    return PowerColumn(place, column, gpu, unit_w, suffix, most_w, unit is not None, is_nvml)
