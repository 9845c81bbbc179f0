"""Finds when each value of a label, such as a pod's name, was on a GPU."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from powerbench.core.errors import LogError
from powerbench.core.trace import Floats
from powerbench.importers.readings.history.gpus import MISSED_STEP, is_mig_instance
from powerbench.importers.readings.history.series import LabelledSeries

_OUTAGE_STEPS = 10
"""A gap of over so many usual steps is an outage, and a pod that is seen on only one side is not given half of it."""
_MOST_LABELS_LISTED = 30


class HeldSpan(NamedTuple):
    """A time in which a GPU had one value of the labels, or none if the name is empty."""

    name: str
    start_s: float
    end_s: float
    on_mig_instance: bool = False


def resolve_labels(asked: Sequence[str], all_series: Sequence[LabelledSeries]) -> tuple[str, ...]:
    """Return the labels that --by means, and refuse one that no series has.

    Where Prometheus has a label of its own, such as the exporter's `pod`, it renames the workload's to `exported_pod`.
    """
    present = {name for series in all_series for name, _ in series.labels}
    resolved = tuple(f"exported_{name}" if f"exported_{name}" in present else name for name in asked)
    for name in resolved:
        if name not in present:
            listed = ", ".join(label[:60] for label in sorted(present)[:_MOST_LABELS_LISTED])
            raise LogError(f"no series has the label {name[:60]}. Give --by with one of: {listed}")
    return resolved


def held_spans(gpu_series: Sequence[LabelledSeries], label_names: Sequence[str]) -> list[HeldSpan]:
    """Return the spans in which each value of some labels was on one GPU, and those in which none was.

    A value holds from halfway between the scrape that first shows it and the one before, and ends likewise.
    """
    moments_s = np.unique(np.concatenate([series.t_s for series in gpu_series]))
    if len(moments_s) < 2:
        return []
    steps_s = np.concatenate([np.diff(series.t_s) for series in gpu_series])
    step_s = float(np.median(steps_s if len(steps_s) else np.diff(moments_s)))
    by_name = defaultdict(list)
    for series in gpu_series:
        values = [dict(series.labels).get(name, "") for name in label_names]
        if any(values):
            by_name["/".join(values)].append(series)

    gaps_s = np.diff(moments_s)
    is_outage = gaps_s > _OUTAGE_STEPS * step_s
    halfway_s = moments_s[:-1] + gaps_s / 2
    starts_s = np.append(moments_s[0], np.where(is_outage, moments_s[1:] - step_s / 2, halfway_s))
    ends_s = np.append(np.where(is_outage, moments_s[:-1] + step_s / 2, halfway_s), moments_s[-1])
    spans = []
    for name, named_series in by_name.items():
        seen = np.searchsorted(moments_s, np.unique(np.concatenate([series.t_s for series in named_series])))
        # A second scraper may lack the label, so its scrapes in between do not end a span.
        breaks = (np.diff(seen) > 1) & (np.diff(moments_s[seen]) > MISSED_STEP * step_s)
        on_mig_instance = any(is_mig_instance(series.labels) for series in named_series)
        for first, last in zip(seen[np.append(True, breaks)], seen[np.append(breaks, True)], strict=True):
            spans.append(HeldSpan(name, float(starts_s[first]), float(ends_s[last]), on_mig_instance))
    return [*spans, *_unheld_spans(spans, moments_s)]


def _unheld_spans(spans: Sequence[HeldSpan], moments_s: Floats) -> Iterator[HeldSpan]:
    """Yield the spans between a GPU's first and last reading that none of `spans` covers."""
    reached_s = float(moments_s[0])
    for span in sorted(spans, key=lambda span: span.start_s):
        if span.start_s > reached_s:
            yield HeldSpan("", reached_s, span.start_s)
        reached_s = max(reached_s, span.end_s)
    if reached_s < moments_s[-1]:
        yield HeldSpan("", reached_s, float(moments_s[-1]))
