"""Reads a server's Prometheus counters on a thread of its own, and stores them as they come."""

import math
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import Self
from urllib.request import Request

from powerbench.core.clock import Clock
from powerbench.core.errors import PowerbenchError
from powerbench.core.secret import API_KEY
from powerbench.core.server_counters import KNOWN_COUNTERS, RUNNING_GAUGES, MetricSeries, MetricsSource, parse_samples
from powerbench.core.urls import opener_without_redirects
from powerbench.store.scrape_log import ScrapeLog
from powerbench.store.server_work import LATEST_ANSWER_S

_PERIOD_S = 1.0
_TIMEOUT_S = 10.0
_MOST_BYTES = 16 << 20
_MOST_SERIES = 1000
_PROMETHEUS_TEXT = re.compile(r"\s*(#|[A-Za-z_:][\w:]*(\{|[ \t]+[-+.\dNI])|\Z)")
"""Matches how Prometheus's text begins. TGI's is empty until its first request."""
_STATUS_CURES: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: f" (check {API_KEY.variable})",
    HTTPStatus.FORBIDDEN: f" (check {API_KEY.variable})",
    HTTPStatus.NOT_FOUND: " (check the path, and that the server's metrics are switched on)",
    HTTPStatus.NOT_IMPLEMENTED: " (start llama.cpp with --metrics)",
}


class _ScrapeError(Exception):
    """A scrape gave no counts. The message says why, in words that follow a colon."""


@contextmanager
def scraping(
    source: MetricsSource | None, clock: Clock, folder: Callable[[], Path | None], warn: Callable[[str], None]
) -> Iterator[Callable[[], None]]:
    """Store scrapes of `source` in `folder()` for the length of the block, and once more at its end.

    It yields a function that has a scrape sent at once. With no source or no folder, nothing is scraped.
    """
    if source is None or (path := folder()) is None:
        yield lambda: None
        return
    with _Scraper(source, clock, path, warn) as scraper:
        yield scraper.scrape_now


class _Scraper:
    """Scrapes a server every second while it is entered, and whenever it is told that a run begins or ends.

    Only leaving it waits for the server, and only briefly. `warn` is told once if the first scrape counts nothing.
    """

    def __init__(self, source: MetricsSource, clock: Clock, folder: Path, warn: Callable[[str], None]) -> None:
        self._source = source
        self._clock = clock
        self._folder = folder
        self._warn = warn
        counters = (*source.named, *KNOWN_COUNTERS)
        self._selectors = [*(counter.selector for counter in counters), *map(MetricSeries, RUNNING_GAUGES)]
        self._request = Request(source.url, headers={"Accept": "text/plain", **API_KEY.headers()})
        self._opener = opener_without_redirects(use_proxies=False)
        self._thread = threading.Thread(target=self._run, name="powerbench-scraper", daemon=True)
        self._is_due = threading.Event()
        self._is_ending = False
        self._has_ended = False
        self._storing = threading.Lock()
        # The parser is loaded now, so that loading it does not make the first scrape late.
        parse_samples("", prefixes=())

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_ending = True
        self.scrape_now()
        try:
            self._thread.join(LATEST_ANSWER_S)
        finally:
            with self._storing:
                self._has_ended = True

    def scrape_now(self) -> None:
        """Have a scrape sent at once, or after the one in progress. It does not wait for it."""
        self._is_due.set()

    def _run(self) -> None:
        """Scrape until the end. If the disk is full, stop: the results then say that the rest was not counted."""
        with suppress(PowerbenchError), closing(ScrapeLog(self._folder)) as log:
            is_first, is_last = True, False
            while not is_last:
                self._is_due.wait(_PERIOD_S)
                self._is_due.clear()
                is_last = self._is_ending
                problem = self._scrape(log)
                if problem and is_first and not self._is_ending:
                    self._warn(f"powerbench: nothing is counted at {self._source.url} yet: {problem}. It keeps trying.")
                is_first = False

    def _scrape(self, log: ScrapeLog) -> str | None:
        """Make one scrape and store it. Return why it can count nothing, if that is so."""
        sent_ns = self._clock.now_ns()
        samples, failure = [], None
        try:
            text = self._fetch()
            answered_ns = self._clock.now_ns()
            samples = self._wanted_samples(text, log.series_count)
        except _ScrapeError as error:
            answered_ns = self._clock.now_ns()
            failure = API_KEY.safe_line(str(error))
        with self._storing:
            # A scrape that outlasts the wait must not write into a run that is finished.
            if not self._has_ended:
                log.add(sent_ns, answered_ns, samples, failure)
        if any(counter.selector.selects(series) for counter in self._source.counters for series, _ in samples):
            return None
        return failure or "it has none of the counters so far"

    def _fetch(self) -> str:
        """Return the server's metrics as text."""
        try:
            with self._opener.open(self._request, timeout=_TIMEOUT_S) as response:
                if response.status != HTTPStatus.OK:
                    raise _ScrapeError(_status_text(response.status))
                body: bytes = response.read(_MOST_BYTES + 1)
                if len(body) > _MOST_BYTES:
                    raise _ScrapeError(f"its answer is over {_MOST_BYTES >> 20} MiB")
                if response.length:
                    raise _ScrapeError("its answer was cut short")
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", error)
            reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
            raise _ScrapeError(f"it did not answer ({reason})") from None
        return body.decode("utf-8-sig", errors="replace")

    def _wanted_samples(self, text: str, stored_series: int) -> list[tuple[MetricSeries, float]]:
        """Return the samples of a server's text that are stored, without the key in any label."""
        if not _PROMETHEUS_TEXT.match(text):
            raise _ScrapeError("its answer is not Prometheus's text")
        try:
            parsed = parse_samples(text, {selector.name for selector in self._selectors})
        except ValueError:
            raise _ScrapeError("a counter's line is not Prometheus's text") from None
        samples = [sample for sample in parsed if any(selector.selects(sample[0]) for selector in self._selectors)]
        if max(len(samples), stored_series) > _MOST_SERIES:
            raise _ScrapeError(f"its counters have over {_MOST_SERIES:,} series")
        for series, value in samples:
            if not 0 <= value < math.inf:
                raise _ScrapeError(f"{series.name} is {value:g}, which is no count")
            series.labels.update({name: API_KEY.hidden_in(label) for name, label in series.labels.items()})
        return samples


def _status_text(status: int) -> str:
    """Describe a status other than 200, with its usual cure. Where a redirect leads may hold a key, and is not told."""
    if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
        return "it redirects, which is not followed (give its final address, which may end in a slash)"
    return f"it answered with status {status}{_STATUS_CURES.get(status, '')}"
