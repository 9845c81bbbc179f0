"""The faults that nights show without a baseline."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from powerbench.core.flags import Flag
from powerbench.health.history import GpuHistory
from powerbench.health.nights import Night, Status
from powerbench.health.setup import work_key
from powerbench.health.verdicts import Diagnosis, Finding, Verdict

_ENDINGS: dict[Status, tuple[Diagnosis, Verdict]] = {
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
_RISES = {
    _UNCORRECTED: ("uncorrected ECC errors", 1, Verdict.FAIL),
    "remapped_rows": ("remapped rows", 1, Verdict.WARN),
    "corrected": ("corrected ECC errors", 1000, Verdict.WARN),
}
_STATES = {
    "remap_failed": ("a row could not be remapped", Verdict.FAIL),
    "remap_pending": ("a row waits to be remapped", Verdict.WARN),
}
_LEAST_RISE = 1.05


def why_unusable(night: Night) -> Finding | None:
    """The reason why a night's figures say nothing of the GPU. None if they can be used."""
    if night.status != "measured":
        return Finding(*_ENDINGS[night.status], night.detail or night.status)
    if Flag.FOREIGN_PROCESS in night.flags:
        return Finding(Diagnosis.BUSY, Verdict.INCONCLUSIVE, "another process used it during the check")
    for flag, evidence in _SENSOR_FAULTS.items() if night.flags else ():
        if flag in night.flags:
            return Finding(Diagnosis.STUCK_SENSOR, Verdict.WARN, evidence)
    idle, load = night.values.get("idle_w"), night.values.get("capped_flops")
    if idle and load and (load.power_w or 0.0) < _LEAST_RISE * idle.value:
        under_load = "nothing" if load.power_w is None else f"{load.power_w:.0f} W"
        evidence = f"it reads {idle.value:.0f} W at idle and {under_load} under load"
        return Finding(Diagnosis.STUCK_SENSOR, Verdict.WARN, evidence)
    return None


def comparable(gpu: GpuHistory) -> list[Night]:
    """The usable nights since the baseline began, of the latest work."""
    since = gpu.accepted.since if gpu.accepted else 0.0
    usable = [night for night in gpu.nights if night.at >= since and why_unusable(night) is None]
    return [night for night in usable if work_key(night.setup) == work_key(usable[-1].setup)]


def last_usable(nights: Sequence[Night]) -> int:
    """The index of the last night whose figures can be used, or -1."""
    return next((index for index in reversed(range(len(nights))) if why_unusable(nights[index]) is None), -1)


def faults(gpu: GpuHistory) -> list[Finding]:
    """Return the latest night's faults, and those of earlier nights that still stand.

    Wrong results and uncorrected memory errors come and go on a failing card, so they stand until they are accepted.
    Any other fault is also cleared by a later usable night.
    """
    nights, latest = gpu.nights, gpu.nights[-1]
    accepted_at = gpu.accepted.at if gpu.accepted else -1.0
    cleared_at = nights[max(last_usable(nights), 0)].at
    findings: dict[object, Finding] = {}

    def add(key: object, finding: Finding, night: Night) -> None:
        if night is latest or finding.verdict.is_bad:
            findings.setdefault(key, finding if night is latest else finding.standing_since(night))

    for night in reversed(nights):
        stands = night.at > accepted_at and (night.at >= cleared_at or night.status == "wrong-results")
        if stands and (fault := _fault(night)):
            add(fault.diagnosis, fault, night)
    if latest.at <= accepted_at and why_unusable(latest):
        evidence = "it was accepted, and not measured since"
        findings[None] = Finding(Diagnosis.NOT_CHECKED, Verdict.INCONCLUSIVE, evidence)
    for key, (evidence, verdict) in _STATES.items():
        # A state lasts until the GPU says otherwise.
        told = next((night for night in reversed(nights) if key in night.errors), None)
        if told and told.errors[key] and (told is latest or told.at > accepted_at):
            add(key, Finding(Diagnosis.MEMORY_ERRORS, verdict, evidence), told)
    for key in _RISES:
        for night, finding in reversed(list(_new_errors(nights, key))):
            if night.at > accepted_at and (night.at >= cleared_at or key == _UNCORRECTED):
                add(key, finding, night)
    return list(findings.values())


def _new_errors(nights: Sequence[Night], key: str) -> Iterator[tuple[Night, Finding]]:
    """Yield each night on which one counter of memory errors showed new ones, oldest first."""
    what, least_rise, verdict = _RISES[key]
    counted = [night for night in nights if key in night.errors]
    if key == _UNCORRECTED and counted and counted[0].errors[key]:
        evidence = f"it had {counted[0].errors[key]:,} {what}, of unknown age, when they were first counted"
        yield counted[0], Finding(Diagnosis.MEMORY_ERRORS, Verdict.WARN, evidence)
    for earlier, night in pairwise(counted):
        now = night.errors[key]
        # A counter that fell was reset, so all that it holds is new.
        before = earlier.errors[key] if earlier.errors[key] <= now else 0
        if now - before >= least_rise:
            yield night, Finding(Diagnosis.MEMORY_ERRORS, verdict, f"{what} rose from {before:,} to {now:,}")


def _fault(night: Night) -> Finding | None:
    if (found := why_unusable(night)) is None and Flag.THERMALLY_THROTTLED in night.flags:
        return Finding(Diagnosis.RUNS_HOT, Verdict.WARN, "it slowed down for heat or a power brake in most trials")
    return found
