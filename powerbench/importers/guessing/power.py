"""Guesses which of a script's columns hold a GPU's power, and refuses guesses that the readings belie."""

import re
from collections.abc import Sequence
from itertools import compress

import numpy as np

from powerbench.core.errors import LogError
from powerbench.core.trace import Floats
from powerbench.importers.columns.power import (
    GPU_WORDS,
    SCOPE_WORDS,
    PowerColumn,
    has_numbers,
    unit_in_fields,
    unknown_unit_message,
)
from powerbench.importers.columns.sample import TableSample
from powerbench.importers.guessing.clock import looks_like_clock
from powerbench.importers.text.headings import Heading, list_headings
from powerbench.importers.text.units import WATTS_PER_UNIT

ASSUMED_POWER_UNIT = "w"
"""The unit of a script's power column that states none."""
_POWER_WORDS = "power|pwr|pow|wattage"
_NO_READING_WORDS = (
    "limit|limits|lim|cap|capped|max|maximum|min|minimum|peak|default|enforced|tdp|tgp|rated|target|budget|threshold|"
    "idle|baseline|std|stdev|stddev|var|delta|diff|error|state|status|mode|management|factor|per|efficiency|ratio|"
    "throttle|throttled|violation|brake|inforom|energy|voltage|util|utilization|level|profile|source|samples|predicted|"
    "estimated|dynamic|net|cumulative|accumulated|normalized|normalised|norm|scaled|fraction|relative"
)
_OTHER_PART_WORDS = (
    r"cpu|ram|dram|mem|memory|hbm|vram|fan|disk|battery|ane|(?<!gpu )soc|rapl|pkg|cluster|core|cores|rail|pin|slot"
)
_OTHER_DEVICE_WORDS = "cpu|ram|dram|mem|memory|hbm|vram|fan|disk|battery|ane|rapl"
_OTHER_QUANTITY_WORDS = (
    "time|date|stamp|ts|t|elapsed|duration|step|epoch|iter|iteration|index|idx|id|uuid|name|host|hostname|node|rank|"
    "temp|temperature|clock|clocks|freq|frequency|load|loss|accuracy|speed|pstate|unit|job|start|end"
)
_WHOLE_MACHINE_WORDS = "total|sum|all|system|node|host|combined"
_BARE_GPU = re.compile(r"(gpu|card|cuda|device) \d+")
_HIGHEST_LOAD = 100
"""Neither a load in percent nor a temperature in Celsius goes above this."""
_RUNNING_SUM_ROWS, _RUNNING_SUM_GROWTH = 10, 5
"""A ramp may rise in a few rows on end. A sum of so many rows rises in each, and grows over so many times."""


def looks_like_power(heading: Heading) -> bool:
    """Return whether a heading may stand for readings of power, of a GPU or of anything else."""
    is_named_so = heading.has_word(_POWER_WORDS) or _BARE_GPU.fullmatch(heading.words) is not None
    is_power = heading.unit in WATTS_PER_UNIT or (is_named_so and heading.unit is None)
    return is_power and not heading.has_word(_NO_READING_WORDS)


def may_be_gpu_power(heading: Heading) -> bool:
    """Return whether a heading stands for readings of power, and does not say that they are another device's."""
    return looks_like_power(heading) and not heading.has_word(_OTHER_DEVICE_WORDS)


def guess_power_columns(sample: TableSample) -> list[int]:
    """Return those of a script's columns that are most plainly a GPU's power. Several may tie."""
    ranks = {}
    for column, heading in sample.header.script_columns.items():
        if _is_ruled_out(sample, heading):
            continue
        has_watts_in_fields = heading.unit is None and unit_in_fields(sample.fields(column)) is not None
        if has_watts_in_fields or looks_like_power(heading):
            # Each criterion outweighs all that follow it.
            ranks[column] = (
                has_numbers(sample, column),
                has_watts_in_fields or heading.unit in WATTS_PER_UNIT or heading.has_word(_POWER_WORDS),
                not heading.has_word(_WHOLE_MACHINE_WORDS) or heading.has_word(r"gpu \d+"),
                has_watts_in_fields or heading.has_word(f"{GPU_WORDS}|board"),
                not heading.has_word(f"{SCOPE_WORDS['chip']}|soc"),
                not heading.has_word("avg|average|mean|smooth|smoothed|rolling|ema"),
            )
    best = max(ranks.values(), default=None)
    return [column for column, rank in ranks.items() if rank == best]


def _is_ruled_out(sample: TableSample, heading: Heading) -> bool:
    """Return whether a heading, or those beside it, show that a column is not a GPU's power."""
    if heading.has_word(f"{_NO_READING_WORDS}|{_OTHER_PART_WORDS}"):
        return True
    if sample.header.format.one_device and not heading.has_word(GPU_WORDS):
        # Such a tool logs the rest of the machine too.
        return True
    if heading.has_word("package") and not heading.has_word(GPU_WORDS):
        # RAPL logs a CPU's package beside its DRAM.
        return any(looks_like_power(other) and other.has_word("dram|uncore") for other in sample.headings)
    may_be_width = heading.unit == "w" and not heading.has_word(_POWER_WORDS)
    return may_be_width and any(other.unit == "h" and other.words == heading.words for other in sample.headings)


def explain_missing_power(headings: Sequence[Heading], noun: str = "column") -> str:
    """Return why none of a table's columns, or of a long table's metrics, is taken as a GPU's power.

    The option that names one is suggested only for those whose heading does not say that they are something else.
    """
    for heading in headings:
        is_reading = heading.has_word(_POWER_WORDS) and not heading.has_word(_NO_READING_WORDS)
        if is_reading and heading.unit and heading.unit not in WATTS_PER_UNIT:
            return unknown_unit_message(heading)
    candidates = list_headings(filter(may_be_gpu_power, headings))
    if candidates:
        return f"none of its {noun}s of power is plainly a GPU's. Give --power-column with one of: {candidates}"
    is_unusable = [heading.unit in WATTS_PER_UNIT or heading.has_word(_POWER_WORDS) for heading in headings]
    unusable = list_headings(compress(headings, is_unusable))
    unknown = list_headings(filter(_may_be_anything, headings))
    if unusable:
        message = f"its only {noun}s of power are not readings of a GPU's, by their names: {unusable}"
    else:
        message = f"it has no {noun} of power by a known name. It has: {list_headings(headings)}"
    return f"{message}. If a GPU's power is in {unknown}, name that with --power-column." if unknown else message


def _may_be_anything(heading: Heading) -> bool:
    """Return whether a heading says nothing that rules out a GPU's power."""
    words = f"{_NO_READING_WORDS}|{_OTHER_DEVICE_WORDS}|{_OTHER_QUANTITY_WORDS}"
    is_other = heading.has_word(words) or looks_like_clock(heading) or re.fullmatch(GPU_WORDS, heading.words)
    return heading.unit is None and not is_other


def check_not_a_load(powers: Sequence[PowerColumn], power_w: Floats) -> None:
    """Refuse columns that only a GPU's name heads, if their values may as well be a load or a temperature."""
    bare = [power.heading for power in powers if not power.is_unit_stated and _BARE_GPU.fullmatch(power.heading.words)]
    if not bare:
        return
    values = np.nan_to_num(power_w)
    # NVML's milliwatts show as three decimals.
    has_three_decimals = np.allclose(values.round(3), values, rtol=0) and not np.allclose(
        values.round(2), values, rtol=0
    )
    if values.max() <= _HIGHEST_LOAD and not has_three_decimals:
        raise LogError(
            f"its columns {list_headings(bare)} may hold watts, a load or a temperature. If watts, give --power-unit W."
        )


def check_not_a_running_sum(heading: Heading, power_w: Floats) -> None:
    """Refuse a column headed as a total if it sums over time, and not over GPUs."""
    if not heading.has_word("total|sum") or len(power_w) <= _RUNNING_SUM_ROWS:
        return
    if power_w[-1] > _RUNNING_SUM_GROWTH * power_w[1] and (np.diff(power_w) > 0).all():
        raise LogError(f"its column {heading.text} only rises, as a running sum does. If not, give --power-column.")
