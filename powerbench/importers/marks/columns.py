"""Finds which columns of a file of marks hold the name, the start and the end."""

import re
from dataclasses import dataclass

from powerbench.core.errors import LogError
from powerbench.importers.text.headings import Heading, list_headings, parse_heading
from powerbench.importers.text.units import SECONDS_PER_UNIT

_START_WORDS = r"start\w*|begin\w*|from|first|t 0"
_END_WORDS = r"end|ends|ended|stop\w*|finish\w*|to|until|last|t 1"
_DURATION_WORDS = "duration|dur|length|took|latency|(?<!start )(?<!end )elapsed$"
_TIME_WORDS = f"{_START_WORDS}|{_END_WORDS}|{_DURATION_WORDS}"
_COUNT_WORDS = "steps?|iters?|iterations?|batch|batches|samples?|rows?|index|idx|frames?|tokens?|lines?|cycles?|ticks?"
_NAME_WORDS = ("name|label", "mark|phase|event|stage|region|window|step")
"""The words of a name's heading, best first."""


@dataclass(frozen=True)
class MarkColumns:
    """The columns of a mark's fields, and the headings of its times if the file has a header."""

    name: int
    start: int
    end: int
    start_heading: Heading | None = None
    end_heading: Heading | None = None
    end_is_duration: bool = False


def columns_from_header(fields: list[str]) -> MarkColumns | None:
    """Return the columns that a header names, or None if it names no start with an end or a duration."""
    headings = [parse_heading(field) for field in fields]

    def best_column(words: str) -> int | None:
        """Return the first column with one of these words in its heading, preferring a time to a count."""
        columns = [column for column, heading in enumerate(headings) if heading.has_word(words)]
        times = [
            column for column in columns if headings[column].unit in SECONDS_PER_UNIT or not is_count(headings[column])
        ]
        return next(iter(times + columns), None)

    start, end, duration = map(best_column, (_START_WORDS, _END_WORDS, _DURATION_WORDS))
    last = duration if end is None or (duration is not None and is_count(headings[end])) else end
    if start is None or last is None or start == last or len(fields) < 3:
        return None
    others = [column for column, heading in enumerate(headings) if not heading.has_word(_TIME_WORDS)] or [0]
    names = [column for words in _NAME_WORDS for column in others if headings[column].has_word(words)]
    return MarkColumns(
        name=(names or others)[0],
        start=start,
        end=last,
        start_heading=headings[start],
        end_heading=headings[last],
        end_is_duration=last != end,
    )


def columns_from_row(time_columns: list[int], width: int, row_above: list[str]) -> MarkColumns:
    """Return the columns of a first row that has times in `time_columns`. Refuse unknown headings above those."""
    start, end = time_columns[-2:]
    headings = [parse_heading(field) for field in row_above]
    if len(headings) == width and headings[start].text and headings[end].text:
        raise LogError(
            f"which of {list_headings(headings)} are the start and the end is unknown. "
            "Head them start and end, or start and duration."
        )
    return MarkColumns(name=2 if time_columns == [0, 1] else 0, start=start, end=end)


def is_count(heading: Heading) -> bool:
    """Return whether a heading is that of a count, as start_step is, and not that of a time, as epoch_start may be."""
    if heading.has_word(_COUNT_WORDS):
        return True
    last_words = re.split(rf"\b(?:{_TIME_WORDS})\b", heading.words)[-1].strip()
    return not heading.has_word("time|ts|t|elapsed|offset") and last_words not in ("", "at")
