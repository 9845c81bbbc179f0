"""Reads the JSON with which Prometheus answers a query."""

import json
import re
from typing import Annotated, Any

import msgspec
import numpy as np

from powerbench.core.errors import LogError
from powerbench.importers.readings.history.series import ENERGY_METRIC, POWER_METRIC, MetricHistory, label_set

_REPLY = re.compile(r'"resultType"\s*:|"metric"\s*:\s*\{[^}]*"__name__"|^\W*status\W+error\W+errorType"')
_START_SEARCHED = 4000
_NEXT_DOCUMENT = re.compile(r"\S")
_Point = tuple[Annotated[float, msgspec.Meta(ge=0, le=1e10)], str]
"""The seconds since 1970, and a value, which is in quotes so that it can be NaN."""


class ReplySeries(msgspec.Struct):
    """One series in a reply. An instant query gives it one value, and a query over a range several."""

    metric: dict[str, str]
    values: list[_Point] = []
    value: _Point | None = None


class QueryResult(msgspec.Struct):
    """The data of a reply to a query."""

    result: list[ReplySeries]


class Reply(msgspec.Struct):
    """The envelope of every reply."""

    status: str
    data: Any = None
    error: str = ""
    warnings: list[str] = []


def is_reply(start: str) -> bool:
    """Return whether a file that starts with this text is a saved reply."""
    return start.lstrip().startswith(("{", "[")) and _REPLY.search(start[:_START_SEARCHED]) is not None


def read_saved_replies(text: str) -> MetricHistory:
    """Return the history in one or more replies that were saved one after another, or that `promtool` printed."""
    history = MetricHistory()
    decoder = json.JSONDecoder()
    end = 0
    while start := _NEXT_DOCUMENT.search(text, end):
        try:
            document, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise LogError(f"it is a reply from Prometheus that is cut short or damaged: {error}") from None
        if isinstance(document, list):
            document = {"status": "success", "data": {"result": document}}
        add_result(history, data_of(history, converted(document, Reply)))
    return history


def converted(document: Any, shape: Any) -> Any:
    """Return decoded JSON as a `shape`, or refuse it."""
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        raise LogError(f"it is not a reply with series, as Prometheus writes them: {error}") from None


def data_of(history: MetricHistory, reply: Reply) -> Any:
    """Return a reply's data, and note its warnings, which may say that it is partial. Refuse a reply of an error."""
    if reply.status != "success":
        raise LogError(f"Prometheus answered with an error: {reply.error[:300]}")
    history.notes += [f"Prometheus warned: {warning[:300]}" for warning in reply.warnings]
    return reply.data


def add_result(history: MetricHistory, data: Any) -> None:
    """Add the series in a query's result to a history."""
    for series in converted(data, QueryResult).result:
        if "__name__" not in series.metric:
            raise LogError(
                "its series have no metric's name, so they are the result of an expression, whose unit is unknown. "
                f"Query {POWER_METRIC} or {ENERGY_METRIC} itself."
            )
        points = [series.value] if series.value else series.values
        try:
            values = np.array([float(value) for _, value in points])
        except ValueError:
            raise LogError(f"a value of {series.metric['__name__'][:80]} is no number") from None
        history.add(series.metric["__name__"], label_set(series.metric), np.array([t_s for t_s, _ in points]), values)
