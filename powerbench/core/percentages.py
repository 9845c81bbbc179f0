"""Parses a percentage that a user typed."""

import re

from powerbench.core.errors import PowerbenchError


def percentage(option: str, text: str) -> float:
    """Parse an option's percentage, such as `2%`, into a share of 1. Raise PowerbenchError if it is bad or unclear."""
    match = re.fullmatch(r"\s*(\d{0,2}\.?\d+)\s*(%?)\s*", text)
    if match is None or not 0 < float(match[1]) < 100:
        raise PowerbenchError(f"{option} takes a percentage above 0 and below 100, such as 2%")
    number, percent_sign = match.groups()
    if not percent_sign and float(number) < 1:
        raise PowerbenchError(f"{option} {number} may be a share or a percentage. Write it with %.")
    return float(number) / 100
