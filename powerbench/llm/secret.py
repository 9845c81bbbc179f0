"""Reads the server's key from the environment, and keeps it out of whatever is stored or printed."""

import os

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable, shortened

KEY_VARIABLE = "POWERBENCH_API_KEY"


def authorization() -> dict[str, str]:
    """Return the header that carries the key, or no header if there is no key."""
    key = _key()
    if not (key.isascii() and key.isprintable()):
        raise PowerbenchError(f"{KEY_VARIABLE} holds characters that an HTTP header cannot carry")
    return {"Authorization": f"Bearer {key}"} if key else {}


def safe_text(text: str, most: int = 200) -> str:
    """Return a server's text as one short, printable line, without the key, which some servers repeat."""
    if key := _key():
        text = text.replace(key, "[key]")
    return shortened(printable(" ".join(text.split(maxsplit=most))[: 2 * most]), most)


def _key() -> str:
    """Return the key, which is empty if none is set."""
    return os.environ.get(KEY_VARIABLE, "").strip()
