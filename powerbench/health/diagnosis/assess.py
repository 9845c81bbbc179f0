"""Judges the GPUs of a history, and accepts them. Verdicts are worked out anew each time, from the nights alone."""

import math
import time
from collections.abc import Collection, Mapping

import numpy as np

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import day, printable
from powerbench.health.diagnosis.peers import Peer, as_peer, with_peers
from powerbench.health.diagnosis.shifts import assess_each
from powerbench.health.history import GpuHistory, History, folder_name
from powerbench.health.nights import DAY_S, Accepted, Night
from powerbench.health.reference.stored import References
from powerbench.health.verdicts import Assessment, Diagnosis, Finding, GpuHealth, Verdict

_GPUS_AT_ONCE = 250
"""How many GPUs are replayed together. More are quicker, but their whole histories are in memory at once."""
_LONGEST_NOTE = 1000


def assess(
    history: History,
    gpus: Collection[str] | None = None,
    max_age_days: float = math.inf,
    skipped_hosts: Collection[str] = (),
    references: References | None = None,
) -> Assessment:
    """Judge the GPUs of a history by their own nights, their peers and their references, and list the worst first.

    Args:
        gpus: The GPUs to judge, or None for all. Of the others, only the last nights are read, as peers.
        max_age_days: A GPU whose last check is older is `not-checked`.
        skipped_hosts: Hosts whose check could not be run. Their GPUs are judged too, and are `not-checked`.
    """
    all_names = history.gpus()
    now = history.as_of or time.time()
    skipped = {night.gpu for host in skipped_hosts for night in history.last_seen_on(host)}
    wanted = all_names if gpus is None else sorted(set(map(folder_name, {*gpus, *skipped})))
    errors = [error for error in (history.write_error, references.error if references else None) if error]
    judged: list[GpuHealth] = []
    peers: list[Peer | None] = []
    for first in range(0, len(wanted), _GPUS_AT_ONCE):
        batch = []
        for name in wanted[first : first + _GPUS_AT_ONCE]:
            gpu = history.read(name)
            if gpu.nights and not gpu.retired:
                batch.append(gpu)
            elif not gpu.nights and (gpu.end_is_lost or gpus is not None):
                errors.append(printable(f"no check of {name} can be read in {history.path}"))
        for gpu, health in zip(batch, assess_each(batch, references), strict=True):
            outdated = _why_outdated(gpu, now, max_age_days, skipped=health.night.gpu in skipped)
            if outdated:
                health = health.with_findings([Finding(Diagnosis.NOT_CHECKED, Verdict.INCONCLUSIVE, outdated)])
            judged.append(health)
        peers += map(as_peer, batch)
    for name in set(all_names).difference(wanted):
        peers.append(as_peer(GpuHistory(history.read(name, recent=True).nights)))
    worst_first = sorted(
        with_peers(judged, [peer for peer in peers if peer]),
        key=lambda health: (list(Verdict).index(health.verdict), health.night.host, health.night.gpu),
    )
    return Assessment(gpus=tuple(worst_first), damaged=tuple(history.damaged), errors=tuple(errors))


def _why_outdated(gpu: GpuHistory, now: float, max_age_days: float, skipped: bool) -> str | None:
    """Return the reason why a GPU's latest night may not tell how it is now, or None if it does."""
    checked_at = next((night.at for night in reversed(gpu.nights) if night.at not in gpu.misdated), None)
    if gpu.end_is_lost:
        return "the end of its history cannot be read"
    if checked_at is None:
        return "all its checks are stamped in the future. Set the clocks right"
    if skipped:
        return f"its node could not be checked this time, and its last check was on {day(checked_at)}"
    age_days = (now - checked_at) / DAY_S
    if age_days <= max_age_days:
        return None
    return f"its last check was on {day(checked_at)}, {age_days:,.1f} days ago, and --max-age-days is {max_age_days:g}"


def accept(history: History, names: Collection[str], note: str) -> list[str]:
    """End these GPUs' findings, and start their baselines again where their alarms began. Return a line on each.

    A name is a UUID or its start, a host, or `all`. `note` says why, and is stored.
    """
    if not note.strip() or len(note) > _LONGEST_NOTE:
        raise PowerbenchError(f"--note must say why, in at most {_LONGEST_NOTE:,} characters")
    recent = {gpu: history.read(gpu, recent=True).nights for gpu in history.gpus()}
    latest = {gpu: nights[-1] for gpu, nights in recent.items() if nights}
    chosen = {gpu for name in names for gpu in _gpus_named(name, latest, history)}
    lines = []
    for health in assess(history, chosen).gpus:
        night = health.night
        if _leaves_baseline_valid(health):
            since = health.accepted.since if health.accepted else 0.0
            outcome = "is accepted, and keeps its baseline"
        else:
            since = _start_of_alarm(health)
            outcome = "is retired" if night.status == "missing" else f"has a new baseline, from {day(since)}"
        history.append(night.gpu, Accepted(at=max(time.time(), night.at), since=since, note=printable(note)))
        lines.append(f"{night.gpu} {outcome}.")
    return lines


def _gpus_named(name: str, latest: Mapping[str, Night], history: History) -> list[str]:
    """Return the GPUs, among the keys of `latest`, that a host, `all`, a UUID or the start of just one stands for."""
    exact = [gpu for gpu, night in latest.items() if name in (night.host, night.gpu, "all")]
    if exact:
        return exact
    start = name.removeprefix("GPU-")
    by_start = [gpu for gpu, night in latest.items() if name and night.gpu.removeprefix("GPU-").startswith(start)]
    if len(by_start) != 1:
        problem = "starts several UUIDs" if by_start else "is no GPU or host"
        raise PowerbenchError(f"{name!r} {problem} in {history.path}. `powerbench history report` lists them.")
    return by_start


def _leaves_baseline_valid(health: GpuHealth) -> bool:
    """Whether all that there is to accept is wrong results or memory errors, which say nothing of speed or power."""
    bad = {finding.diagnosis for finding in health.findings if finding.verdict.is_bad}
    return bool(bad) and bad <= {Diagnosis.WRONG_RESULTS, Diagnosis.MEMORY_ERRORS}


def _start_of_alarm(health: GpuHealth) -> float:
    """Return the time of the night on which a GPU's current alarm began, or with no alarm, of its latest night."""
    deviations = health.deviations
    if deviations is None or not (health.current_deviations or deviations.alarm[-1].any()):
        return health.night.at
    last_quiet = np.flatnonzero(~deviations.alarm.any(axis=1))[-1]
    return float(deviations.times_s[min(last_quiet + 1, len(deviations.times_s) - 1)])
