"""Judges each GPU by its own history, and words the findings for the metrics that have shifted from its baseline."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from powerbench.core.formats import day, listing
from powerbench.core.trace import Floats, Ints
from powerbench.health.diagnosis.alarms import RISE, RISE_NIGHTS, replay
from powerbench.health.diagnosis.baseline import DRIFT_NIGHTS
from powerbench.health.diagnosis.evidence import missing_evidence
from powerbench.health.diagnosis.faults import comparable_nights, standing_faults, why_unusable
from powerbench.health.diagnosis.normal import compare, reference_findings
from powerbench.health.diagnosis.robust import median
from powerbench.health.history import GpuHistory
from powerbench.health.nights import Night, Value
from powerbench.health.reference.stored import References
from powerbench.health.setup import work_key
from powerbench.health.verdicts import LEAST_NIGHTS, METRICS, Deviations, Diagnosis, Finding, GpuHealth, Verdict

_LEAKAGE_PER_C = 0.0017
"""What a degree adds to power, as a share of the limit, until a GPU's own nights tell: 1.2 W on an H100."""
_MOST_POWER_PER_C = 0.02
"""The largest share of a load's power that a degree is expected to add, however low that power is."""
_NOT_MEASURED = Value(np.nan)
_CIRCUMSTANCES = {"driver": "driver", "vbios": "VBIOS", "limit_w": "power limit", "host": "host"}
"""The fields of a night whose change may explain a shift, with their names in a sentence."""

# These choose only the words and the date of a finding, and never its verdict.
_SAME_SHIFT_SHARE = 0.75
"""A night before an alarm belongs to the shift if its change is more than this share of the next night's."""
_STEP_SHARE = 0.6
"""A shift is called a step if more than this share of it came at once, and else a drift."""
_NIGHTS_BEFORE_STEP = 3
"""A step is measured from the median of this many nights before it."""
_DRIFT_CAUSE_NIGHTS = 3 * DRIFT_NIGHTS
"""A drift shows late, so its cause is looked for this many nights before it."""


def log_values(nights: Sequence[Night]) -> tuple[Floats, Floats]:
    """Return the logarithms of the nights' values, and their temperatures, by metric and night. NaN is not measured."""
    measured = [night.values.get(metric.key, _NOT_MEASURED) for metric in METRICS for night in nights]
    values = np.array([value.value for value in measured], float).reshape(len(METRICS), -1)
    temps_c = np.array([value.temp_c for value in measured], float).reshape(len(METRICS), -1)
    return np.log(values), temps_c


def expected_slopes(night: Night) -> Floats:
    """Return what a degree is expected to add to each metric's logarithm, by the leakage that it adds to power."""
    powers_w = np.array([night.values.get(metric.key, _NOT_MEASURED).power_w for metric in METRICS], float)
    leakage_w_per_c = _LEAKAGE_PER_C * (night.limit_w or np.nan_to_num(powers_w).max())
    power_share_per_c = np.nan_to_num(leakage_w_per_c / powers_w).clip(0, _MOST_POWER_PER_C)
    return np.asarray(power_share_per_c * [metric.power_elasticity for metric in METRICS])


def assess_each(gpus: Sequence[GpuHistory], references: References | None = None) -> list[GpuHealth]:
    """Judge each GPU by its own nights, and by any references. Many at once take far less time than one by one."""
    judged = _assess_latest(gpus, references)
    uncleared = [
        (index, part, only_shifts) for index, gpu in enumerate(gpus) for part, only_shifts in _uncleared_parts(gpu)
    ]
    judged_parts = _assess_latest([part for _, part, _ in uncleared], references)
    for (index, _, only_shifts), earlier in zip(uncleared, judged_parts, strict=True):
        standing = [
            finding.standing_since(earlier.night)
            for finding in earlier.findings
            if finding.verdict.is_bad and (finding.metric or not only_shifts)
        ]
        judged[index] = judged[index].with_findings(standing)
    return judged


def _uncleared_parts(gpu: GpuHistory) -> Iterator[tuple[GpuHistory, bool]]:
    """Yield each part of a history whose findings the rest cannot clear, and whether that is so only for its shifts."""
    if gpu.misdated:
        dated = [night for night in gpu.nights if night.at not in gpu.misdated]
        if dated:
            yield replace(gpu, nights=dated), False
    if len({night.setup for night in gpu.nights if night.setup}) > 1:
        # Other work has other values, so it cannot show that these are back to normal.
        last_index_by_work = {
            work_key(night.setup): index for index, night in enumerate(gpu.nights) if why_unusable(night) is None
        }
        for last_index in sorted(last_index_by_work.values())[:-1]:
            if gpu.accepted is None or gpu.nights[last_index].at > gpu.accepted.at:
                yield replace(gpu, nights=gpu.nights[: last_index + 1]), True


def _assess_latest(gpus: Sequence[GpuHistory], references: References | None) -> list[GpuHealth]:
    """Judge each GPU as of its latest night, by its nights of the latest work."""
    nights_by_gpu = [comparable_nights(gpu) for gpu in gpus]
    return [
        _assess_gpu(gpu, nights, deviations, references)
        for gpu, nights, deviations in zip(gpus, nights_by_gpu, _deviations(nights_by_gpu), strict=True)
    ]


def _deviations(nights_by_gpu: Sequence[Sequence[Night]]) -> Iterator[Deviations]:
    """Replay many GPUs' nights together, and yield how far each GPU's were from its baseline."""
    night_counts = np.array([len(nights) for nights in nights_by_gpu], np.int64)
    values = np.full((len(nights_by_gpu), len(METRICS), night_counts.max(initial=0)), np.nan)
    temps_c = values.copy()
    slopes = np.zeros((len(nights_by_gpu), len(METRICS)))
    for index, nights in enumerate(nights_by_gpu):
        if nights:
            values[index, :, : len(nights)], temps_c[index, :, : len(nights)] = log_values(nights)
            slopes[index] = expected_slopes(nights[0])
    judged = replay(values, temps_c, slopes, night_counts)
    for index, nights in enumerate(nights_by_gpu):
        yield Deviations(
            times_s=np.array([night.at for night in nights]),
            change=judged.change[index, :, : len(nights)].T.astype(np.float32),
            alarm=judged.alarm[index, :, : len(nights)].T.astype(np.int8),
            limit=judged.limit[index],
            baseline_nights=int(judged.baseline_nights[index]),
        )


def _assess_gpu(
    gpu: GpuHistory, nights: Sequence[Night], deviations: Deviations, references: References | None
) -> GpuHealth:
    """Gather a GPU's findings: its faults, its shifts over these comparable nights, and what its reference shows."""
    latest = gpu.nights[-1]
    findings = [*standing_faults(gpu), *missing_evidence(gpu)]
    comparison = compare(latest, references) if references else None
    if deviations.baseline_nights >= LEAST_NIGHTS:
        findings += _shift_findings(nights, deviations, latest)
        findings += _without_baseline(nights[-1], deviations)
    elif why_unusable(latest) is None:
        evidence = f"its baseline has {deviations.baseline_nights} of the {LEAST_NIGHTS} earlier checks that it needs"
        if comparison and comparison.is_normal:
            evidence += "; its figures are normal for its model"
        findings.append(Finding(Diagnosis.TOO_LITTLE_HISTORY, Verdict.INCONCLUSIVE, evidence))
    health = GpuHealth(
        night=latest,
        findings=tuple(findings),
        deviations=deviations if nights else None,
        accepted=gpu.accepted,
        comparison=comparison,
    )
    return health.with_findings(reference_findings(gpu, nights, references)) if references else health


def _shift_findings(nights: Sequence[Night], deviations: Deviations, latest: Night) -> Iterator[Finding]:
    """Yield a finding for each metric that raised an alarm on the last night that measured it."""
    for column, metric in enumerate(METRICS):
        row = next((row for row in reversed(range(len(nights))) if metric.key in nights[row].values), 0)
        alarm = int(deviations.alarm[row, column])
        diagnosis = metric.diagnosis_of(alarm)
        if alarm and diagnosis:
            verdict = metric.verdict_of(diagnosis, abs(math.expm1(deviations.change[row, column])))
            evidence = _describe_shift(nights[: row + 1], deviations, column)
            finding = Finding(diagnosis, verdict, evidence, metric=metric.key)
            yield finding if nights[row] is latest else finding.standing_since(nights[row])


def _without_baseline(night: Night, deviations: Deviations) -> Iterator[Finding]:
    """Yield a finding if the night has metrics that too few of the baseline's nights have, so that none was judged."""
    limits = zip(METRICS, deviations.limit, strict=True)
    labels = [metric.label for metric, limit in limits if metric.key in night.values and math.isnan(limit)]
    if labels:
        evidence = f"under {LEAST_NIGHTS} checks of its baseline have a usable {listing(labels)}"
        yield Finding(Diagnosis.TOO_LITTLE_HISTORY, Verdict.INCONCLUSIVE, evidence)


def _describe_shift(nights: Sequence[Night], deviations: Deviations, column: int) -> str:
    """Word the evidence for a metric's alarm on the last of these nights: its size, its start and what came with it."""
    metric = METRICS[column]
    value = nights[-1].values[metric.key]
    changes = deviations.change[: len(nights), column].astype(float)
    alarms = deviations.alarm[: len(nights), column]
    first = _start_of_shift(changes, alarms)
    is_rise = alarms[-1] == RISE
    is_step = _came_as_step(changes, first, is_rise)

    how = f"a step on {day(nights[first].at)}" if is_step else "a slow drift"
    evidence = metric.describe(value.value, math.expm1(changes[-1]))
    evidence += f" its baseline of {deviations.baseline_nights} checks, in {how}"
    if is_rise:
        mean_rise = math.expm1(np.nanmean(changes[-RISE_NIGHTS:]))
        evidence += f"; its last {RISE_NIGHTS} checks are {mean_rise:.1%} above on average"
    if metric.up is Diagnosis.RUNS_HOT and value.power_w and value.temp_c:
        evidence += f": {value.temp_c:.0f} °C at {value.power_w:.0f} W"
    nights_back = 1 if is_step else _DRIFT_CAUSE_NIGHTS
    return "; ".join([evidence, *_changed_circumstances(nights[max(first - nights_back, 0)], nights[-1])])


def _start_of_shift(changes: Floats, alarms: Ints) -> int:
    """Return the index of the night on which the last night's alarm began, or the nights nearly as far off did."""
    is_same_alarm = np.sign(alarms) == np.sign(alarms[-1])
    first = len(changes) - 1
    while first > 0 and (is_same_alarm[first - 1] or changes[first - 1] / changes[first] > _SAME_SHIFT_SHARE):
        first -= 1
    first_alarm = first + int(np.argmax(is_same_alarm[first:]))
    if alarms[first_alarm] == RISE:
        return min(first, _start_of_rise(changes[: first_alarm + 1]))
    return first


def _start_of_rise(changes: Floats) -> int:
    """Return the index of the night from which a step upwards best explains the last few changes."""
    sums = np.nancumsum(changes[::-1][:DRIFT_NIGHTS])
    return len(changes) - 1 - int(np.argmax(sums / np.sqrt(np.arange(1, len(sums) + 1))))


def _came_as_step(changes: Floats, first: int, is_rise: bool) -> bool:
    """Whether most of a shift came at once on night `first`, and not as a drift. A rise is too small for one night."""
    if first == 0:
        return False
    before = changes[max(first - DRIFT_NIGHTS, 0) : first]
    if is_rise:
        jump = median(changes[first : first + RISE_NIGHTS]) - median(before)
        shift = np.nanmean(changes[-RISE_NIGHTS:])
    else:
        jump = changes[first] - median(before[-_NIGHTS_BEFORE_STEP:])
        shift = changes[-1]
    return bool(jump / shift > _STEP_SHARE)


def _changed_circumstances(before: Night, after: Night) -> Iterator[str]:
    """Yield a clause for each change of driver, VBIOS, power limit or host between two nights."""

    def as_text(night: Night, field: str) -> str | None:
        """Return a field of a night as text, with the unit of a power limit."""
        value = getattr(night, field)
        return f"{value:g} W" if isinstance(value, float) else value

    for field, label in _CIRCUMSTANCES.items():
        old = as_text(before, field)
        new = as_text(after, field)
        if old and new and old != new:
            yield f"with it the {label} changed from {old} to {new}"
