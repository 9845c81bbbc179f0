"""Checks the address that a user gives for a server, and opens it without passing a key on to any other."""

import re
import socket
from contextlib import suppress
from urllib import request
from urllib.parse import urlsplit

from powerbench.core.errors import PowerbenchError
from powerbench.core.secret import Secret


def check_server_url(text: str, secret: Secret, example: str) -> None:
    """Refuse an address that is not an HTTP server's, or that could hold a secret, since a run stores it.

    No message repeats the text.
    """
    if re.search("[@?#]", text):
        user = f", and a user in {secret.user_variable}" if secret.user_variable else ""
        raise PowerbenchError(
            "the server's URL has a user, a password or a query in it, which the run would store. "
            f"Put the key or the password in {secret.variable}{user}."
        )
    if not (_is_http_url(text) and text.isprintable()):
        raise PowerbenchError(f"the server's address must be a URL, such as {example}")


def is_local(url: str) -> bool:
    """Whether a URL's host is this machine, which shows in that a socket can be bound to its address."""
    with suppress(OSError, UnicodeError):
        for family, kind, _, _, address in socket.getaddrinfo(urlsplit(url).hostname, 0, type=socket.SOCK_STREAM):
            with suppress(OSError), socket.socket(family, kind) as probe:
                probe.bind(address)
                return True
    return False


def opener_without_redirects(use_proxies: bool) -> request.OpenerDirector:
    """Return an HTTP client that follows no redirect, so that a key goes to one server alone. It returns any status."""
    # Not httpx, which installs a plugin of anyio's that stops every session of pytest 6.
    opener = request.OpenerDirector()
    proxies = request.ProxyHandler(None if use_proxies else {})
    for handler in (proxies, request.HTTPHandler(), request.HTTPSHandler(), request.UnknownHandler()):
        opener.add_handler(handler)
    return opener


def _is_http_url(text: str) -> bool:
    """Return whether a text is an HTTP or HTTPS address with a host, and with a valid port if it names one."""
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
