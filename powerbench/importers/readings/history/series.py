"""The labelled series of power and energy that every source of history gives."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from powerbench.core.errors import LogError
from powerbench.core.imported import Timing
from powerbench.core.trace import Channel, Floats
from powerbench.importers.times.stamps import ClockKind

POWER_METRIC = "DCGM_FI_DEV_POWER_USAGE"
ENERGY_METRIC = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"
MOST_READINGS, MOST_SERIES = 50_000_000, 200_000
_MOST_NAMES_LISTED = 8
Labels = tuple[tuple[str, str], ...]
"""A series' labels in order of name, without the metric's name and without empty ones."""


class _Metric(NamedTuple):
    """How one of dcgm-exporter's metrics is stored."""

    channel: Channel
    scale: float
    """The watts or joules in one of its units."""
    highest: float
    """DCGM writes a missing value as a number above this."""


_POWER = _Metric(Channel.LOGGED_W, scale=1.0, highest=1e7)
_ENERGY = _Metric(Channel.COUNTER_J, scale=1e-3, highest=9e17)
# OpenMetrics adds _total to the name of a counter.
_METRICS = {POWER_METRIC: _POWER, ENERGY_METRIC: _ENERGY, f"{ENERGY_METRIC}_TOTAL": _ENERGY}


@dataclass(frozen=True)
class LabelledSeries:
    """The readings of one metric under one set of labels, in order of time."""

    labels: Labels
    channel: Channel
    t_s: Floats
    values: Floats


def is_read(metric: str) -> bool:
    """Return whether a metric is dcgm-exporter's power or energy. Some systems write its names in lower case."""
    return metric.upper() in _METRICS


def label_set(labels: Mapping[str, str]) -> Labels:
    """Return labels in the form that identifies a series. To Prometheus, an empty label is an absent one."""
    return tuple(sorted((name, value) for name, value in labels.items() if value and name != "__name__"))


@dataclass
class MetricHistory:
    """The series that one or more sources hold, as they are gathered."""

    clock_kind: ClockKind | None = "utc"
    timing: Timing = "timestamps"
    span_s: tuple[float, float] | None = None
    """The start and end that were asked of a server."""
    damaged: bool = False
    notes: list[str] = field(default_factory=list)
    other_metrics: set[str] = field(default_factory=set)
    _pieces: dict[tuple[Labels, Channel], list[tuple[Floats, Floats]]] = field(default_factory=dict)
    _reading_count: int = 0

    def add(self, metric: str, labels: Labels, t_s: Floats, values: Floats) -> None:
        """Add readings of a metric in its own unit. Missing values, and metrics that are not read, are left out."""
        if not is_read(metric):
            self.other_metrics.add(metric)
            return
        channel, scale, highest = _METRICS[metric.upper()]
        is_known = (values >= 0) & (values <= highest)
        if is_known.any():
            self._add_piece((labels, channel), t_s[is_known], values[is_known] * scale)

    def extend(self, other: "MetricHistory") -> None:
        """Add the series of another file, whose clock is of the same kind."""
        for key, pieces in other._pieces.items():
            for t_s, values in pieces:
                self._add_piece(key, t_s, values)
        self.damaged |= other.damaged
        self.notes += other.notes

    def check_has_readings(self) -> None:
        """Refuse a history with no reading of power or energy, and say what it has instead."""
        if self._pieces:
            return
        message = f"it has no value of {POWER_METRIC} or {ENERGY_METRIC}, which are the metrics that are read"
        raise LogError(f"{message}. It has: {list_names(self.other_metrics)}" if self.other_metrics else message)

    def pop_series(self) -> list[LabelledSeries]:
        """Return each series whole, and keep no copy. A reading that came twice, as where pages overlap, comes once."""
        all_series = []
        for labels, channel in list(self._pieces):
            t_s, values = map(np.concatenate, zip(*self._pieces.pop((labels, channel)), strict=True))
            order = np.argsort(t_s, kind="stable")
            t_s, values = t_s[order], values[order]
            is_repeat = np.diff(t_s) == 0
            if np.any(np.diff(values)[is_repeat] != 0):
                raise LogError(
                    f"the series {describe_labels(labels)} has two values at one time, "
                    "so its times are too coarse, or it lacks the labels that tell GPUs apart"
                )
            is_new = np.append(True, ~is_repeat)
            all_series.append(LabelledSeries(labels, channel, t_s[is_new], values[is_new]))
        return all_series

    def _add_piece(self, key: tuple[Labels, Channel], t_s: Floats, values: Floats) -> None:
        """Keep some of a series' readings, and refuse a history that grows past the limits."""
        self._pieces.setdefault(key, []).append((t_s, values))
        self._reading_count += len(t_s)
        check_size(self._reading_count, len(self._pieces))


def check_size(reading_count: int, series_count: int) -> None:
    """Refuse a history of too many readings or series."""
    if reading_count > MOST_READINGS or series_count > MOST_SERIES:
        raise LogError(
            f"it has over {MOST_READINGS:,} readings or {MOST_SERIES:,} series, which are the limits. "
            "Import a shorter time."
        )


def describe_labels(labels: Labels) -> str:
    """Write labels as Prometheus does, for a message."""
    return "{" + ",".join(f'{name}="{value}"' for name, value in labels)[:200] + "}"


def list_names(names: Iterable[str]) -> str:
    """Return the first few names of metrics or labels, for a message. Those that speak of power come first."""
    ordered = sorted(set(names), key=lambda name: ("power" not in name.lower(), name))
    more = f" and {len(ordered) - _MOST_NAMES_LISTED:,} more" if len(ordered) > _MOST_NAMES_LISTED else ""
    return ", ".join(name[:80] for name in ordered[:_MOST_NAMES_LISTED]) + more
