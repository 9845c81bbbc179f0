"""Parses and checks what the user typed for --metrics and --counter."""

import re
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import quote, urlsplit

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable, shortened
from powerbench.core.secret import API_KEY
from powerbench.core.server_counters import MetricsSource, WorkCounter, parse_samples
from powerbench.core.urls import check_server_url, is_local
from powerbench.meter.launchers import this_task
from powerbench.store.window_log import MOST_UNITS

_COUNTER = re.compile(r"(?P<unit>\w{1,40})=(?P<selector>[A-Za-z_:][\w:]*(\{.*\})?)", re.ASCII)
_EXACT_LABELS = re.compile(r'[^{]*(\{\s*(\w+\s*=\s*"([^"\\]|\\.)*"\s*(,\s*|(?=\})))*\})?')
"""The parser takes much else for a label, such as PromQL's `=~` and `!=`, which would then match the wrong series."""


def metrics_source(url: str | None, counters: Sequence[str], devices_are_named: bool) -> MetricsSource | None:
    """Return where to read counters of work, or None without --metrics. Raise PowerbenchError if they cannot be used.

    A URL with no path, or with an OpenAI-style server's `/v1`, gets `/metrics`.
    """
    if url is None:
        if counters:
            raise PowerbenchError("--counter names a counter at --metrics URL, which was not given")
        return None
    check_server_url(url, API_KEY, example="http://localhost:8000/metrics")
    API_KEY.headers()
    if len(counters) > MOST_UNITS:
        raise PowerbenchError(f"--counter may be given at most {MOST_UNITS} times")
    named = tuple(map(_named_counter, counters))
    if (task := this_task()) and task.tasks > 1:
        raise PowerbenchError("--metrics is for one task, since each of a job's tasks would count the same work again")
    if not devices_are_named and not is_local(url):
        raise PowerbenchError(
            f"{url} is not an address of this machine, so its work may not be on these GPUs. "
            "If it is, as in a container, name them with --device."
        )
    parts = urlsplit(url)
    path = "/metrics" if parts.path.rstrip("/") in ("", "/v1") else quote(parts.path, safe="/:%")
    return MetricsSource(parts._replace(path=path).geturl(), named)


def _named_counter(text: str) -> WorkCounter:
    """Return the counter that one --counter names."""
    match = _COUNTER.fullmatch(text)
    if match and _EXACT_LABELS.fullmatch(match["selector"]):
        with suppress(ValueError):
            ((selector, _),) = parse_samples(f"{match['selector']} 0", prefixes=[""])
            return WorkCounter(match["unit"], selector)
    raise PowerbenchError(
        f"--counter {printable(shortened(repr(text)))} is not a unit and a counter, "
        """such as images=images_total or 'images=images_total{model="small"}'"""
    )
