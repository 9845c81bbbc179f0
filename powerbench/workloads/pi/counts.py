"""Parses whole numbers as people write them, and ranges of them: 1e13, 2^40, 1..16, 1..1024+32 and 1..1024x2."""

import re
from decimal import Decimal

from powerbench.campaign.plan_schema import values
from powerbench.core.errors import PowerbenchError

_NUMBER = r"\d[\d_]{0,30}(?:\.\d{1,20})?(?:e\+?\d{1,2})?|\d{1,3}(?:\^|\*\*)\d{1,2}"
_RANGE = re.compile(rf"({_NUMBER})(?:\.\.({_NUMBER})(?:([+x*])({_NUMBER}))?)?", re.ASCII)
_MOST_VALUES = 10_000


def counts(axis: object, key: str, most: int) -> list[int]:
    """Expand a plan's numbers and ranges into a list of distinct whole numbers from 1 to `most`.

    `key` names the option in an error.
    """
    return list(dict.fromkeys(count for value in values(axis) for count in _expand_range(str(value), key, most)))


def _expand_range(text: str, key: str, most: int) -> list[int]:
    """Return the whole numbers that one text such as `1e6`, `1..16` or `1..1024x2` stands for, or refuse it."""
    match = _RANGE.fullmatch(text.lower().replace(" ", ""))
    if match is None:
        raise PowerbenchError(
            f"`{key}` cannot be {text[:40]!r}. Write a number such as 1000, 1e13 or 2^40, "
            "or a range such as 1..16, 1..1024+32 or 1..1024x2."
        )
    start_text, end_text, operator, step_text = match.groups()
    start = _parse_number(start_text)
    end = _parse_number(end_text or start_text)
    step = _parse_number(step_text or "1")
    is_linear = operator in (None, "+")
    has_fraction = any(number != int(number) for number in (start, end, step if is_linear else 0))
    if has_fraction or not 1 <= start <= most or end > most:
        raise PowerbenchError(f"`{key}` takes whole numbers from 1 to {most:,}, not {text[:40]}")
    if end < start or step <= (0 if is_linear else 1):
        raise PowerbenchError(f"`{key}` has the range {text[:40]}, which must rise")
    step_count = (end - start) / step if is_linear else ((end + Decimal("0.5")) / start).ln() / step.ln()
    if step_count >= _MOST_VALUES:
        raise PowerbenchError(
            f"`{key}` has the range {text[:40]}, with over {_MOST_VALUES:,} values. Use larger steps."
        )
    numbers = []
    while round(start) <= end:
        numbers.append(round(start))
        start = start + step if is_linear else start * step
    return numbers


def _parse_number(text: str) -> Decimal:
    """Parse one number such as `1_000`, `1e13` or `2^40`, exactly."""
    base, _, power = text.replace("**", "^").replace("_", "").partition("^")
    return Decimal(int(base) ** int(power)) if power else Decimal(base)
