"""A percentage that a user typed."""

import re

from powerbench.core.errors import PowerbenchError


def percentage(option: str, text: str) -> float:
    """As a share of 1."""
    if (percent := re.fullmatch(r"\s*(\d{0,2}\.?\d+)\s*(%?)\s*", text)) is None or not 0 < float(percent[1]) < 100:
        raise PowerbenchError(f"{option} takes a percentage above 0 and below 100, such as 2%")
    if not percent[2] and float(percent[1]) < 1:
        raise PowerbenchError(f"{option} {percent[1]} may be a share or a percentage. Write it with %.")
    return float(percent[1]) / 100
