"""Finds the figures of a GPU that have shifted from its own baseline."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from powerbench.core.formats import day, listing
from powerbench.core.trace import Floats
from powerbench.health.diagnosis.baseline import RECENT, RISE, RUN, median, replay
from powerbench.health.diagnosis.evidence import missing_evidence
from powerbench.health.diagnosis.faults import comparable, faults, why_unusable
from powerbench.health.diagnosis.normal import compare, outside
from powerbench.health.history import GpuHistory
from powerbench.health.nights import Night, Value
from powerbench.health.reference.stored import References
from powerbench.health.setup import work_key
from powerbench.health.verdicts import LEAST_NIGHTS, METRICS, Deviations, Diagnosis, Finding, GpuHealth, Metric, Verdict

_LEAKAGE_PER_C = 0.0017
"""What a degree adds to power, as a share of the limit, until a GPU's own nights tell: 1.2 W on an H100."""
_NONE = Value(np.nan)
_CIRCUMSTANCES = {"driver": "driver", "vbios": "VBIOS", "limit_w": "power limit", "host": "host"}


def log_values(nights: Sequence[Night]) -> tuple[Floats, Floats]:
    """The logarithms of the values, and their temperatures, by metric and night."""
    found = [night.values.get(metric.key, _NONE) for metric in METRICS for night in nights]
    values, temps_c = (
        np.array(list(map(attrgetter(name), found)), float).reshape(len(METRICS), -1) for name in ("value", "temp_c")
    )
    return np.log(values), temps_c


def expected_slopes(night: Night) -> Floats:
    """What a degree is expected to add to each metric's logarithm."""
    powers_w = np.array([night.values.get(metric.key, _NONE).power_w for metric in METRICS], float)
    leakage_w = _LEAKAGE_PER_C * (night.limit_w or np.nan_to_num(powers_w).max())
    return np.asarray(np.nan_to_num(leakage_w / powers_w).clip(0, 0.02) * [metric.leakage for metric in METRICS])


def assess_each(gpus: Sequence[GpuHistory], references: References | None = None) -> list[GpuHealth]:
    """Judges each GPU by its own nights, and by any references. Many at once take far less time than one by one."""
    judged = _assess_latest(gpus, references)
    earlier = [(at, *view) for at, gpu in enumerate(gpus) for view in _uncleared(gpu)]
    parts = _assess_latest([gpu for _, gpu, _ in earlier], references)
    for (at, _, only_shifts), health in zip(earlier, parts, strict=True):
        standing = (each for each in health.findings if each.verdict.is_bad and (each.metric or not only_shifts))
        judged[at] = judged[at].with_findings(each.standing_since(health.night) for each in standing)
    return judged


def _uncleared(gpu: GpuHistory) -> Iterator[tuple[GpuHistory, bool]]:
    """Parts of a history whose findings the later nights cannot clear, and whether that holds only for their shifts."""
    if gpu.misdated and (dated := [night for night in gpu.nights if night.at not in gpu.misdated]):
        yield replace(gpu, nights=dated), False
    if len({night.setup for night in gpu.nights if night.setup}) > 1:
        # Other work has other figures, so it cannot show that these are back to normal.
        ends = {work_key(night.setup): at for at, night in enumerate(gpu.nights) if why_unusable(night) is None}
        for end in sorted(ends.values())[:-1]:
            if gpu.accepted is None or gpu.nights[end].at > gpu.accepted.at:
                yield replace(gpu, nights=gpu.nights[: end + 1]), True


def _assess_latest(gpus: Sequence[GpuHistory], references: References | None) -> list[GpuHealth]:
    series = list(map(comparable, gpus))
    sizes = np.array(list(map(len, series)), np.int64)
    values, temps_c = np.full((2, len(series), len(METRICS), sizes.max(initial=0)), np.nan)
    slopes = np.zeros(values.shape[:2])
    for at, nights in enumerate(series):
        if nights:
            values[at, :, : len(nights)], temps_c[at, :, : len(nights)] = log_values(nights)
            slopes[at] = expected_slopes(nights[0])
    found, judged = replay(values, temps_c, slopes, sizes), []
    for at, (gpu, nights) in enumerate(zip(gpus, series, strict=True)):
        last, findings = gpu.nights[-1], [*faults(gpu), *missing_evidence(gpu)]
        change, alarm = (each[at, :, : len(nights)].T for each in (found.change, found.alarm))
        times, count = np.array([night.at for night in nights]), int(found.baseline_nights[at])
        deviations = Deviations(times, change.astype(np.float32), alarm.astype(np.int8), found.limit[at], count)
        comparison = compare(last, references) if references else None
        if count >= LEAST_NIGHTS:
            findings += _shifts(nights, deviations, last)
            findings += _without_baseline(nights[-1], deviations)
        elif why_unusable(last) is None:
            evidence = f"its baseline has {count} of the {LEAST_NIGHTS} earlier checks that it needs"
            if comparison and comparison.is_normal:
                evidence += "; its figures are normal for its model"
            findings.append(Finding(Diagnosis.TOO_LITTLE_HISTORY, Verdict.INCONCLUSIVE, evidence))
        health = GpuHealth(last, tuple(findings), deviations if nights else None, gpu.accepted, comparison)
        judged.append(health.with_findings(outside(gpu, nights, references)) if references else health)
    return judged


def _shifts(nights: Sequence[Night], deviations: Deviations, latest: Night) -> Iterator[Finding]:
    """Each metric's alarm, on the last night that measured it."""
    for column, metric in enumerate(METRICS):
        row = next((row for row in reversed(range(len(nights))) if metric.key in nights[row].values), 0)
        sign = np.sign(deviations.alarm[row, column])
        if sign and (diagnosis := metric.up if sign > 0 else metric.down):
            change = math.expm1(deviations.change[row, column])
            fails = abs(change) >= metric.fails and diagnosis is not Diagnosis.LESS_ENERGY
            evidence = _evidence(nights[: row + 1], deviations, column, metric)
            found = Finding(diagnosis, Verdict.FAIL if fails else Verdict.WARN, evidence, metric.key)
            yield found if nights[row] is latest else found.standing_since(nights[row])


def _without_baseline(night: Night, deviations: Deviations) -> Iterator[Finding]:
    """Yield a finding if the night has metrics that too few of the baseline's nights have, so that none was judged."""
    limits = zip(METRICS, deviations.limit, strict=True)
    labels = [metric.label for metric, limit in limits if metric.key in night.values and math.isnan(limit)]
    if labels:
        evidence = f"under {LEAST_NIGHTS} checks of its baseline have a usable {listing(labels)}"
        yield Finding(Diagnosis.TOO_LITTLE_HISTORY, Verdict.INCONCLUSIVE, evidence)


def _evidence(nights: Sequence[Night], deviations: Deviations, column: int, metric: Metric) -> str:
    changes, alarms = deviations.change[: len(nights), column].astype(float), deviations.alarm[: len(nights), column]
    value, change, sign = nights[-1].values[metric.key], math.expm1(changes[-1]), np.sign(alarms[-1])
    # The first night of the alarm, or of the run of nights before it that were nearly as far off.
    first = len(nights) - 1
    while first > 0 and (np.sign(alarms[first - 1]) == sign or changes[first - 1] / changes[first] > 0.75):
        first -= 1
    if alarms[start := first + int(np.argmax(np.sign(alarms[first:]) == sign))] == RISE:
        first = min(first, _start_of_rise(changes[: start + 1]))
    before = changes[max(first - RECENT, 0) : first]
    if alarms[-1] == RISE:
        level, after = float(np.nanmean(changes[-RUN:])), median(changes[first : first + RUN])
        stepped = first > 0 and (after - median(before)) / level > 0.6
    else:
        stepped = first > 0 and (changes[first] - median(before[-3:])) / changes[-1] > 0.6
    how = f"a step on {day(nights[first].at)}" if stepped else "a slow drift"
    said = f"{metric.describe(value.value, change)} its baseline of {deviations.baseline_nights} checks, in {how}"
    if alarms[-1] == RISE:
        said += f"; its last {RUN} checks are {math.expm1(level):.1%} above on average"
    if metric.up is Diagnosis.RUNS_HOT and value.power_w and value.temp_c:
        said += f": {value.temp_c:.0f} °C at {value.power_w:.0f} W"
    earlier = nights[max(first - (1 if stepped else 3 * RECENT), 0)]
    return "; ".join([said, *_changed(earlier, nights[-1])])


def _start_of_rise(changes: Floats) -> int:
    """The night from which a step best explains the last few changes."""
    sums = np.nancumsum(changes[::-1][:RECENT])
    return len(changes) - 1 - int(np.argmax(sums / np.sqrt(np.arange(1, len(sums) + 1))))


def _changed(before: Night, after: Night) -> Iterator[str]:
    for name, what in _CIRCUMSTANCES.items():
        told = (getattr(night, name) for night in (before, after))
        old, new = (f"{each:g} W" if isinstance(each, float) else each for each in told)
        if old and new and old != new:
            yield f"with it the {what} changed from {old} to {new}"
