"""Checks the address that a user gives for a server."""

from urllib.parse import urlsplit


def is_http_url(text: str) -> bool:
    """Return whether a text is an HTTP or HTTPS address with a host, and with a valid port if it names one."""
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
