"""Fetches dcgm-exporter's history from a Prometheus server.

It asks for the samples as they were scraped, with range selectors. `query_range` would resample them, repeat a series'
last value for five minutes, and stop at 11,000 points.
"""

import gzip
import json
import re
import zlib
from collections.abc import Iterable
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib import request
from urllib.parse import quote, urlencode

import msgspec

from powerbench.core.errors import LogError
from powerbench.core.secret import PROMETHEUS_TOKEN
from powerbench.core.urls import opener_without_redirects
from powerbench.importers.options import ImportOptions, ServerRange
from powerbench.importers.readings.history.gpus import chosen_gpus, identifying_labels, wildcard_regex
from powerbench.importers.readings.history.replies import Reply, add_result, converted, data_of
from powerbench.importers.readings.history.series import ENERGY_METRIC, POWER_METRIC, MetricHistory, label_set
from powerbench.importers.text.lines import LARGEST_DOCUMENT

_PAGE_MS, _SHORTEST_PAGE_MS = 86_400_000, 60_000
"""A request is for a day of one GPU. It is halved while the server finds it too large, down to a minute."""
_TIMEOUT_S = 150.0
"""Prometheus itself gives up on a query after two minutes."""
_TOO_LARGE = re.compile(r"too many samples|exceed|limit")
"""These are in the errors with which Prometheus and the stores that speak its API refuse a query for its size."""
_LABEL_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class _TooLargeError(LogError):
    """The answer to a query is more than the server gives, or than is read at once."""


def fetch_history(server: ServerRange, options: ImportOptions) -> MetricHistory:
    """Return all the series of each GPU that the options choose, over a range of time."""
    history = MetricHistory(span_s=(server.start_s, server.end_s))
    api = _Api(server.url, history)
    chosen = _selector((name, "=~", wildcard_regex(text)) for name, text in options.select)
    found = api.get("series", {"match[]": chosen, "start": f"{server.start_s:.3f}", "end": f"{server.end_s:.3f}"})
    label_sets = [label_set(labels) for labels in converted(found, list[dict[str, str]])]
    if not label_sets:
        raise LogError(f"it has no series {chosen} in that time")
    for labels in chosen_gpus(label_sets, options).values():
        # All of the GPU's series are needed, to know who shared it.
        selector = _selector((name, "=", value) for name, value in identifying_labels(labels))
        api.add_samples(selector, round(server.start_s * 1000), round(server.end_s * 1000))
    history.check_has_readings()
    return history


def _selector(matchers: Iterable[tuple[str, str, str]]) -> str:
    """Return the PromQL for power and energy with some labels, each a name, an operator and a text, which is quoted."""
    written = [f'__name__=~"{POWER_METRIC}|{ENERGY_METRIC}(_total)?"']
    for name, operator, text in matchers:
        if not _LABEL_NAME.fullmatch(name):
            raise LogError(f"{name[:60]} is not the name of a label")
        written.append(f"{name}{operator}{json.dumps(text, ensure_ascii=False)}")
    return "{" + ",".join(written) + "}"


class _Api:
    """A server's HTTP API, whose answers go into a history."""

    def __init__(self, url: str, history: MetricHistory) -> None:
        self._address = f"{quote(url.rstrip('/'), safe=':/[]%')}/api/v1"
        self._opener = opener_without_redirects(use_proxies=True)
        self._headers = {"Accept-Encoding": "gzip"} | PROMETHEUS_TOKEN.headers()
        self._history = history
        self._page_ms = _PAGE_MS

    def add_samples(self, selector: str, start_ms: int, end_ms: int) -> None:
        """Add every sample of some series from one time to another, a page at a time."""
        while start_ms < end_ms:
            length_ms = min(self._page_ms, end_ms - start_ms)
            query = {"query": f"{selector}[{length_ms}ms]", "time": f"{(start_ms + length_ms) / 1000:.3f}"}
            try:
                add_result(self._history, self.get("query", query))
                start_ms += length_ms
            except _TooLargeError:
                if length_ms <= _SHORTEST_PAGE_MS:
                    raise
                self._page_ms = length_ms // 2

    def get(self, endpoint: str, parameters: dict[str, str]) -> Any:
        """Return the data that an endpoint answers with, or refuse with the cause of its failure."""
        query = request.Request(f"{self._address}/{endpoint}?{urlencode(parameters)}", headers=self._headers)
        try:
            with self._opener.open(query, timeout=_TIMEOUT_S) as response:
                _check_status(response.status)
                content = gzip.open(response) if response.headers["Content-Encoding"] == "gzip" else response  # noqa: SIM115
                body = content.read(LARGEST_DOCUMENT + 1)
        except (OSError, HTTPException, EOFError, zlib.error) as error:
            cause = PROMETHEUS_TOKEN.hidden_in(str(getattr(error, "reason", error))) or type(error).__name__
            raise LogError(f"it did not answer: {cause}") from None
        except ValueError:
            # The error's own text may hold a proxy's password.
            raise LogError("its address, or the environment's proxy, cannot be used") from None
        if len(body) > LARGEST_DOCUMENT:
            raise _TooLargeError(f"an answer is over {LARGEST_DOCUMENT >> 20} MiB, which is the limit")
        try:
            reply = msgspec.json.decode(body, type=Reply)
        except (ValueError, RecursionError):
            raise LogError(
                f"it answered with status {response.status}, and not as Prometheus does. "
                "Its address is what comes before /api/v1."
            ) from None
        reply.error = PROMETHEUS_TOKEN.hidden_in(reply.error)
        reply.warnings = list(map(PROMETHEUS_TOKEN.hidden_in, reply.warnings))
        if _TOO_LARGE.search(reply.error):
            raise _TooLargeError(f"Prometheus answered with an error: {reply.error[:300]}")
        return data_of(self._history, reply)


def _check_status(status: int) -> None:
    """Refuse an answer that denies access or redirects. Where it redirects to may hold a secret, and is not told."""
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        raise LogError(
            f"it denied access, with status {status}. Put a valid token in {PROMETHEUS_TOKEN.variable}, "
            f"or a password there and a user in {PROMETHEUS_TOKEN.user_variable}."
        )
    if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
        raise LogError("it redirects, which is not followed, so that no token goes elsewhere. Give its final address.")
