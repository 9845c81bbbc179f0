"""Reads the option --timezone, which `import` and `show` share."""

import re
from datetime import timedelta, tzinfo

from powerbench.core.errors import PowerbenchError


def parse_timezone(text: str) -> tzinfo:
    """Return the zone that --timezone names. An abbreviation such as CST is refused, since it may stand for several."""
    from dateutil import tz

    offset = re.fullmatch(r"(?:UTC)?([+-])([01]?\d)(?::?([0-5]\d))?", text)
    if offset:
        sign, hours, minutes = offset.groups(default="0")
        ahead = timedelta(hours=int(hours), minutes=int(minutes))
        return tz.tzoffset(None, -ahead if sign == "-" else ahead)
    zone = tz.gettz(text) if re.fullmatch(r"UTC|[A-Za-z]+(/[\w+-]+)+", text) else None
    if zone is None:
        raise PowerbenchError(
            f"--timezone takes UTC, an offset such as +01:00, or a name such as Europe/Paris, not {text!r}"
        )
    return zone
