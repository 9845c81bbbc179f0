"""Refuses a script's table whose rows each sum up a whole run, and so are no readings."""

import re

from powerbench.core.errors import LogError
from powerbench.importers.columns.sample import TableSample
from powerbench.importers.guessing.clock import looks_like_clock, runs_like_a_clock
from powerbench.importers.guessing.power import guess_power_columns, looks_like_power
from powerbench.importers.text.headings import Heading, list_headings
from powerbench.importers.text.units import UNITS_PER_JOULE

_SETTING_WORDS = (
    "n|bs|((batch|matrix|input|problem|block) )?size|seq len|threads|model( name)?|kernel|benchmark|algorithm|"
    "freq|frequency|power (limit|cap)"
)
_ROWS_PER_TOTAL = 4
"""A column that is filled in under one of so many rows holds totals of the rows around it."""


def check_not_summaries(sample: TableSample) -> None:
    """Refuse a table whose headings show that it has a row for each run."""
    clocks = {
        column: heading
        for column, heading in enumerate(sample.headings)
        if looks_like_clock(heading) and not heading.has_word("start")
    }
    evidence = _summary_headings(sample, _has_running_clock(sample, clocks))
    has_dates = re.search(r"\d:\d\d|\b1\d{9}", sample.lines[0].text)
    setting = _swept_setting(sample)
    if not evidence and setting and clocks and not has_dates:
        # In a sweep, a time is how long each row's run took.
        evidence = [setting, *clocks.values()]
    if evidence:
        raise LogError(
            "it is a table of summaries, with a row for each run, and no log of readings: "
            f"it has {list_headings(evidence)}."
        )


def _has_running_clock(sample: TableSample, clocks: dict[int, Heading]) -> bool:
    """Return whether the rows are points in time. A heading such as `elapsed` counts only if its numbers rise."""
    if len(sample.lines) < 2:
        return False
    return re.search(r"\d:\d\d", sample.lines[0].text) is not None or any(
        not heading.has_word("total|run|elapsed") or runs_like_a_clock(sample, (column,))
        for column, heading in clocks.items()
    )


def _summary_headings(sample: TableSample, has_clock: bool) -> list[Heading]:
    """Return the headings of an energy, a mean power and a duration that mark rows as summaries, if there are any."""
    headings = [heading for column, heading in enumerate(sample.headings) if _describes_one_row(sample, column)]
    energies = [
        heading for heading in headings if heading.has_word("energy|emissions") or heading.unit in UNITS_PER_JOULE
    ]
    powers = [sample.headings[column] for column in guess_power_columns(sample)]
    powers = powers or list(filter(looks_like_power, sample.headings))
    means = [heading for heading in powers if heading.has_word("avg|average|mean|median")]
    durations = [heading for heading in headings if heading.has_word("duration|(end|stop|finish) time|time (end|stop)")]
    if not has_clock:
        durations += [heading for heading in headings if heading.has_word("time|elapsed|latency")]
    if (energies or means) and durations:
        return [*energies[:1], *means[:1], durations[0]]
    return [] if has_clock else means


def _describes_one_row(sample: TableSample, column: int) -> bool:
    """Return whether a column is about its own row: it is neither a duration that only grows nor a rare total."""
    heading = sample.headings[column]
    if heading.has_word("duration") and runs_like_a_clock(sample, (column,)):
        return False
    if len(sample.lines) > _ROWS_PER_TOTAL and (heading.has_word("energy|duration") or heading.unit in UNITS_PER_JOULE):
        return _ROWS_PER_TOTAL * sum(map(bool, sample.fields(column))) >= len(sample.lines)
    return True


def _swept_setting(sample: TableSample) -> Heading | None:
    """Return the heading of a setting, such as a batch size, that is new in every row."""
    for column, heading in enumerate(sample.headings):
        if re.fullmatch(_SETTING_WORDS, heading.words):
            values = set(sample.fields(column))
            numbers_rows = heading.words == "n" and {"1", "2", "3"} <= values
            if len(values) == len(sample.lines) > 2 and not numbers_rows:
                return heading
    return None
