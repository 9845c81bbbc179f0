"""Finds what a GPU's latest check failed to show. A metric that was not measured cannot pass."""

from collections.abc import Iterator, Sequence

from powerbench.core.formats import day, listing
from powerbench.health.diagnosis.faults import why_unusable
from powerbench.health.history import GpuHistory
from powerbench.health.nights import Night
from powerbench.health.setup import work_key
from powerbench.health.verdicts import LEAST_RISE_C, METRICS, Diagnosis, Finding, Verdict


def missing_evidence(gpu: GpuHistory) -> Iterator[Finding]:
    """Yield a finding for each thing that earlier checks could read, and the last usable check could not."""
    if gpu.may_have_lost_a_fault:
        yield _not_checked("a damaged line of its history may have recorded a fault. Accept the GPU if it is well")
    nights = _nights_that_set_expectations(gpu)
    if not nights:
        return
    last = nights[-1]
    powered = [night for night in nights if _has_power(night)]
    if powered and not _has_power(last):
        evidence = f"its power was last readable on {day(powered[-1].at)}"
        warning = Finding(Diagnosis.STUCK_SENSOR, Verdict.WARN, evidence)
        yield warning if last is gpu.nights[-1] else warning.standing_since(last)
    elif not powered and gpu.accepted is None:
        yield _not_checked("it has no readable power sensor. Accept the GPU to have it judged by its speed alone")
    else:
        lacking = _lacking(last, nights)
        if lacking:
            yield _not_checked(f"its last check lacks the {listing(lacking)}, which earlier checks had")


def _nights_that_set_expectations(gpu: GpuHistory) -> list[Night]:
    """Return the usable nights, from the last one that was accepted."""
    usable = [night for night in gpu.nights if why_unusable(night) is None]
    accepted_count = sum(night.at <= gpu.accepted.at for night in usable) if gpu.accepted else 0
    return usable[max(accepted_count - 1, 0) :]


def _lacking(last: Night, nights: Sequence[Night]) -> list[str]:
    """Name the metrics and the memory error counters that some of `nights` have, and `last` does not."""
    setups = {night.setup for night in nights}
    same_work = {setup for setup in setups if work_key(setup) == work_key(last.setup)}
    metric_keys = set[str]().union(*(night.values for night in nights if night.setup in same_work))
    metric_keys -= last.values.keys()
    if _stayed_cool(last):
        metric_keys.discard("c_per_w")
    counters = set[str]().union(*(night.errors for night in nights)) - last.errors.keys()
    labels = [metric.label for metric in METRICS if metric.key in metric_keys]
    return labels + [f"memory counter '{counter}'" for counter in sorted(counters)]


def _has_power(night: Night) -> bool:
    """Whether the power sensor gave a reading for any of a night's values."""
    return any(value.power_w is not None for value in night.values.values())


def _stayed_cool(night: Night) -> bool:
    """Whether the load warmed the GPU too little for its rise in temperature to be measured."""
    temps_c = [value.temp_c for value in night.values.values() if value.temp_c is not None]
    # The rise is a mean over the loads, and the hottest of them may rise twice as far.
    return len(temps_c) > 1 and max(temps_c) - min(temps_c) < 2 * LEAST_RISE_C


def _not_checked(evidence: str) -> Finding:
    """Return an inconclusive `not-checked` finding with this evidence."""
    return Finding(Diagnosis.NOT_CHECKED, Verdict.INCONCLUSIVE, evidence)
