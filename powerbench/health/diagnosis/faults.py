"""Finds the faults that nights show without a baseline, such as wrong results, a stuck sensor or memory errors."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from powerbench.core.flags import Flag
from powerbench.health.history import GpuHistory
from powerbench.health.nights import Night, Status
from powerbench.health.setup import work_key
from powerbench.health.verdicts import Diagnosis, Finding, Verdict


class _ErrorCounter(NamedTuple):
    """A counter of memory errors, with the least rise between two nights that is a finding, and that one's verdict."""

    label: str
    least_rise: int
    verdict: Verdict


_UNMEASURED: dict[Status, tuple[Diagnosis, Verdict]] = {
    "busy": (Diagnosis.BUSY, Verdict.INCONCLUSIVE),
    "not-run": (Diagnosis.NOT_CHECKED, Verdict.INCONCLUSIVE),
    "hung": (Diagnosis.HUNG, Verdict.FAIL),
    "gpu-error": (Diagnosis.GPU_ERROR, Verdict.FAIL),
    "wrong-results": (Diagnosis.WRONG_RESULTS, Verdict.FAIL),
    "sensor-lost": (Diagnosis.STUCK_SENSOR, Verdict.WARN),
    "missing": (Diagnosis.GPU_MISSING, Verdict.FAIL),
}
_SENSOR_FAULTS = {
    Flag.FROZEN_SENSOR: "a source of power stopped changing",
    Flag.IMPOSSIBLE_READING: "its sensor gave readings that cannot be true",
    Flag.SOURCES_DISAGREE: "its energy counter and its power differ by over 5%",
    Flag.SAMPLER_DIED: "its sensor stopped answering",
}
_UNCORRECTED = "uncorrected"
_ERROR_COUNTERS = {
    _UNCORRECTED: _ErrorCounter("uncorrected ECC errors", least_rise=1, verdict=Verdict.FAIL),
    "remapped_rows": _ErrorCounter("remapped rows", least_rise=1, verdict=Verdict.WARN),
    "corrected": _ErrorCounter("corrected ECC errors", least_rise=1000, verdict=Verdict.WARN),
}
_REMAP_STATES = {
    "remap_failed": Finding(Diagnosis.MEMORY_ERRORS, Verdict.FAIL, "a row could not be remapped"),
    "remap_pending": Finding(Diagnosis.MEMORY_ERRORS, Verdict.WARN, "a row waits to be remapped"),
}
_LEAST_LOAD_OVER_IDLE = 1.05
"""A sensor that reads less than this multiple of idle power under the full GEMM does not follow the load."""


def why_unusable(night: Night) -> Finding | None:
    """Return the reason why a night's values say nothing of the GPU, as a finding, or None if they can be used."""
    if night.status != "measured":
        diagnosis, verdict = _UNMEASURED[night.status]
        return Finding(diagnosis, verdict, night.detail or night.status)
    if night.flags:
        if Flag.FOREIGN_PROCESS in night.flags:
            return Finding(Diagnosis.BUSY, Verdict.INCONCLUSIVE, "another process used it during the check")
        for flag, evidence in _SENSOR_FAULTS.items():
            if flag in night.flags:
                return Finding(Diagnosis.STUCK_SENSOR, Verdict.WARN, evidence)
    idle = night.values.get("idle_w")
    load = night.values.get("capped_flops")
    if idle and load and (load.power_w or 0.0) < _LEAST_LOAD_OVER_IDLE * idle.value:
        under_load = "nothing" if load.power_w is None else f"{load.power_w:.0f} W"
        evidence = f"it reads {idle.value:.0f} W at idle and {under_load} under load"
        return Finding(Diagnosis.STUCK_SENSOR, Verdict.WARN, evidence)
    return None


def comparable_nights(gpu: GpuHistory) -> list[Night]:
    """Return a GPU's usable nights since its baseline began that did the same work as the latest of them."""
    since = gpu.accepted.since if gpu.accepted else 0.0
    usable = [night for night in gpu.nights if night.at >= since and why_unusable(night) is None]
    return [night for night in usable if work_key(night.setup) == work_key(usable[-1].setup)]


def last_usable(nights: Sequence[Night]) -> int:
    """Return the index of the last night whose values can be used, or -1."""
    return next((index for index in reversed(range(len(nights))) if why_unusable(nights[index]) is None), -1)


def standing_faults(gpu: GpuHistory) -> list[Finding]:
    """Return the latest night's faults, and those of earlier nights that still stand.

    Wrong results and uncorrected memory errors come and go on a failing card, so they stand until they are accepted.
    Any other fault is also cleared by a later usable night.
    """
    nights = gpu.nights
    latest = nights[-1]
    accepted_at = gpu.accepted.at if gpu.accepted else -1.0
    cleared_at = nights[max(last_usable(nights), 0)].at
    findings: dict[object, Finding] = {}

    def add(key: object, finding: Finding, night: Night) -> None:
        """Keep the first finding under each key. Of an earlier night, only a warning or a failure is kept."""
        if night is latest:
            findings.setdefault(key, finding)
        elif finding.verdict.is_bad:
            findings.setdefault(key, finding.standing_since(night))

    for night in reversed(nights):
        stands = night.at > accepted_at and (night.at >= cleared_at or night.status == "wrong-results")
        fault = _fault_of(night) if stands else None
        if fault:
            add(fault.diagnosis, fault, night)
    if latest.at <= accepted_at and why_unusable(latest):
        evidence = "it was accepted, and not measured since"
        findings["accepted"] = Finding(Diagnosis.NOT_CHECKED, Verdict.INCONCLUSIVE, evidence)
    for key, finding in _REMAP_STATES.items():
        # A state lasts until the GPU says otherwise.
        last_told = next((night for night in reversed(nights) if key in night.errors), None)
        if last_told and last_told.errors[key] and (last_told is latest or last_told.at > accepted_at):
            add(key, finding, last_told)
    for key in _ERROR_COUNTERS:
        for night, finding in reversed(list(_new_errors(nights, key))):
            if night.at > accepted_at and (night.at >= cleared_at or key == _UNCORRECTED):
                add(key, finding, night)
    return list(findings.values())


def _new_errors(nights: Sequence[Night], key: str) -> Iterator[tuple[Night, Finding]]:
    """Yield each night on which one counter of memory errors showed new ones, oldest first, with its finding."""
    label, least_rise, verdict = _ERROR_COUNTERS[key]
    counted = [night for night in nights if key in night.errors]
    if key == _UNCORRECTED and counted and counted[0].errors[key]:
        evidence = f"it had {counted[0].errors[key]:,} {label}, of unknown age, when they were first counted"
        yield counted[0], Finding(Diagnosis.MEMORY_ERRORS, Verdict.WARN, evidence)
    for earlier, night in pairwise(counted):
        now = night.errors[key]
        # A counter that fell was reset, so all that it holds is new.
        before = earlier.errors[key] if earlier.errors[key] <= now else 0
        if now - before >= least_rise:
            yield night, Finding(Diagnosis.MEMORY_ERRORS, verdict, f"{label} rose from {before:,} to {now:,}")


def _fault_of(night: Night) -> Finding | None:
    """Return what one night shows by itself: why it is unusable, or that the GPU was throttled. None if neither."""
    unusable = why_unusable(night)
    if unusable is None and Flag.THERMALLY_THROTTLED in night.flags:
        return Finding(Diagnosis.RUNS_HOT, Verdict.WARN, "it slowed down for heat or a power brake in most trials")
    return unusable
