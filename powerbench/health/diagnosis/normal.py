"""Judges a GPU by the reference for its model, which needs no history."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from powerbench.health.diagnosis.faults import why_unusable
from powerbench.health.history import GpuHistory
from powerbench.health.nights import Night, Value
from powerbench.health.reference.stored import Reference, References, ReferenceValue, describe, kind_of
from powerbench.health.verdicts import METRICS, Finding, Metric, MetricCheck, ReferenceCheck, describe_sample

_NORMAL_SDS = 4.0
"""How far the normal range reaches, in standard deviations of a healthy card's distance from the reference."""


class _ComparedNight(NamedTuple):
    """A night, its reference, and one metric of the night against that reference."""

    night: Night
    reference: Reference
    check: MetricCheck


def compare(night: Night, references: References) -> ReferenceCheck:
    """Set a night's values against the reference for its model, or say why that cannot be done."""
    if why_unusable(night):
        return ReferenceCheck(note="The last check has no figures to set against a reference")
    match = references.find(night)
    if match is None:
        return ReferenceCheck(note=references.why_none(night))
    reference, source = match
    by_metric = {
        metric.key: _compare_value(metric, night.values[metric.key], reference.figures[metric.key])
        for metric in METRICS
        if metric.key in night.values and metric.key in reference.figures
    }
    if not by_metric:
        note = f"The reference for {describe(reference)} has none of the figures that were measured"
        return ReferenceCheck(note=note)
    subject = "The shipped reference" if source == "shipped" else f"The reference in {source}"
    return ReferenceCheck(
        note=f"{subject} for {describe(reference)} is from {describe_sample(reference.cards, reference.checks)}",
        by_metric=by_metric,
        source=source,
        cards=reference.cards,
        checks=reference.checks,
    )


def _compare_value(metric: Metric, value: Value, normal: ReferenceValue) -> MetricCheck:
    """Return a value's change against its reference at equal temperature, with the range of changes that is normal."""
    warmer_c = 0.0 if value.temp_c is None or normal.temp_c is None else value.temp_c - normal.temp_c
    log_change = math.log(value.value / normal.value) - normal.per_c * warmer_c
    # A few cards cannot show how far healthy ones differ, and their median is itself off by that.
    log_limit = _NORMAL_SDS * math.hypot(normal.spread, metric.between_cards) * math.sqrt(1 + 1 / normal.cards)
    return MetricCheck(
        value=normal.value,
        temp_c=normal.temp_c,
        change=math.expm1(log_change),
        low=math.expm1(-log_limit) if metric.down else None,
        high=math.expm1(log_limit) if metric.up else None,
        cards=normal.cards,
        checks=normal.checks,
    )


def reference_findings(gpu: GpuHistory, nights: Sequence[Night], references: References) -> Iterator[Finding]:
    """Yield a finding for each metric that was outside its normal range on the last of `nights` that can tell."""
    last_night_by_limit = {night.limit_w: night for night in nights}
    covered_limits_w = {limit_w for limit_w, night in last_night_by_limit.items() if references.find(night)}
    nights = [night for night in nights if night.limit_w in covered_limits_w]
    for metric in METRICS:
        last = _first_compared(reversed(nights), metric, references)
        if last is None:
            continue
        night, reference, check = last
        diagnosis = metric.diagnosis_of(check.change)
        if diagnosis is None or check.is_normal:
            continue
        excess = _excess(check, metric, _accepted_change(gpu, metric, reference, references))
        if excess > 0:
            evidence = (
                f"{metric.describe(night.values[metric.key].value, check.change)} the reference for its model, "
                f"which is {metric.format(check.value)} from {describe_sample(check.cards, check.checks)}"
            )
            finding = Finding(diagnosis, metric.verdict_of(diagnosis, excess), evidence, metric=metric.key)
            yield finding if night is gpu.nights[-1] else finding.standing_since(night)


def _first_compared(nights: Iterable[Night], metric: Metric, references: References) -> _ComparedNight | None:
    """Compare a metric with its reference on the first of these nights that has both, or return None if none has."""
    for night in nights:
        match = references.find(night) if metric.key in night.values else None
        if match is None:
            continue
        reference, _ = match
        if metric.key in reference.figures:
            check = _compare_value(metric, night.values[metric.key], reference.figures[metric.key])
            return _ComparedNight(night, reference, check)
    return None


def _accepted_change(gpu: GpuHistory, metric: Metric, reference: Reference, references: References) -> float | None:
    """Return the share by which a metric was above this reference when the GPU was accepted, or None if unknown."""
    if gpu.accepted is None:
        return None
    latest_first = (
        night
        for night in reversed(gpu.nights)
        if night.at <= gpu.accepted.at and why_unusable(night) is None and kind_of(night) == kind_of(reference)
    )
    last = _first_compared(latest_first, metric, references)
    return last.check.change if last else None


def _excess(check: MetricCheck, metric: Metric, accepted_change: float | None) -> float:
    """Return the share by which a value is past its bound: the normal range's, or a little past what was accepted."""
    sign = 1 if check.change > 0 else -1
    normal_change = check.high if check.change > 0 else check.low
    bounds = [1 + (normal_change or 0.0)]
    if accepted_change is not None:
        bounds.append((1 + accepted_change) * (1 + sign * metric.clear_change))
    return min(sign * ((1 + check.change) / bound - 1) for bound in bounds)
