"""The verdicts of a history. They are worked out anew each time, from its nights alone."""

import math
import time
from collections.abc import Collection

import numpy as np

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import day, printable
from powerbench.health.diagnosis.peers import Peer, as_peer, with_peers
from powerbench.health.diagnosis.shifts import assess_each
from powerbench.health.history import GpuHistory, History, folder_name
from powerbench.health.nights import Accepted
from powerbench.health.reference.stored import References
from powerbench.health.verdicts import Assessment, Diagnosis, Finding, GpuHealth, Verdict

_AT_ONCE = 250


def assess(
    history: History,
    gpus: Collection[str] | None = None,
    max_age_days: float = math.inf,
    skipped_hosts: Collection[str] = (),
    references: References | None = None,
) -> Assessment:
    """Judges these GPUs, or all, and those of the hosts whose check could not be run.

    Of the others only the last nights are read, as peers.
    """
    folders, now = history.gpus(), history.as_of or time.time()
    skipped = {night.gpu for host in skipped_hosts for night in history.last_seen_on(host)}
    wanted = folders if gpus is None else sorted(set(map(folder_name, {*gpus, *skipped})))
    judged: list[GpuHealth] = []
    peers: list[Peer | None] = []
    errors = list(filter(None, (history.write_error, references.error if references else None)))
    for first in range(0, len(wanted), _AT_ONCE):
        read = {name: history.read(name) for name in wanted[first : first + _AT_ONCE]}
        lost = (name for name, gpu in read.items() if not gpu.nights and (gpu.end_is_lost or gpus is not None))
        errors += (printable(f"no check of {name} can be read in {history.path}") for name in lost)
        batch = [gpu for gpu in read.values() if gpu.nights and not gpu.retired]
        for gpu, health in zip(batch, assess_each(batch, references), strict=True):
            why = _why_outdated(gpu, now, max_age_days, health.night.gpu in skipped)
            judged.append(
                health.with_findings([Finding(Diagnosis.NOT_CHECKED, Verdict.INCONCLUSIVE, why)] if why else [])
            )
        peers += map(as_peer, batch)
    for name in set(folders).difference(wanted):
        peers.append(as_peer(GpuHistory(history.read(name, recent=True).nights)))
    found, order = with_peers(judged, list(filter(None, peers))), list(Verdict)
    worst_first = sorted(found, key=lambda each: (order.index(each.verdict), each.night.host, each.night.gpu))
    return Assessment(tuple(worst_first), tuple(history.damaged), errors=tuple(errors))


def _why_outdated(gpu: GpuHistory, now: float, max_age_days: float, skipped: bool) -> str | None:
    """The reason why a GPU's latest night may not tell how it is now."""
    at = next((night.at for night in reversed(gpu.nights) if night.at not in gpu.misdated), None)
    if gpu.end_is_lost:
        return "the end of its history cannot be read"
    if at is None:
        return "all its checks are stamped in the future. Set the clocks right"
    if skipped:
        return f"its node could not be checked this time, and its last check was on {day(at)}"
    if not (age_days := (now - at) / 86_400) <= max_age_days:
        return f"its last check was on {day(at)}, {age_days:,.1f} days ago, and --max-age-days is {max_age_days:g}"
    return None


def accept(history: History, names: Collection[str], note: str) -> list[str]:
    """Ends these GPUs' findings, and starts their baselines again where their alarms began. Says what it did."""
    if not note.strip() or len(note) > 1000:
        raise PowerbenchError("--note must say why, in at most 1,000 characters")
    latest = {gpu: nights[-1] for gpu in history.gpus() if (nights := history.read(gpu, recent=True).nights)}
    chosen: dict[str, None] = {}
    for name in names:
        by_host = [gpu for gpu, night in latest.items() if name in (night.host, night.gpu, "all")]
        start = name.removeprefix("GPU-")
        by_start = [gpu for gpu, night in latest.items() if name and night.gpu.removeprefix("GPU-").startswith(start)]
        if not by_host and len(by_start) != 1:
            problem = "starts several UUIDs" if by_start else "is no GPU or host"
            raise PowerbenchError(f"{name!r} {problem} in {history.path}. `powerbench history report` lists them.")
        chosen |= dict.fromkeys(by_host or by_start)
    done = []
    for health in assess(history, chosen).gpus:
        night = health.night
        if _leaves_baseline_valid(health):
            since, outcome = health.accepted.since if health.accepted else 0.0, "is accepted, and keeps its baseline"
        else:
            since = _start_of_alarm(health)
            outcome = "is retired" if night.status == "missing" else f"has a new baseline, from {day(since)}"
        history.append(night.gpu, Accepted(at=max(time.time(), night.at), since=since, note=printable(note)))
        done.append(f"{night.gpu} {outcome}.")
    return done


def _leaves_baseline_valid(health: GpuHealth) -> bool:
    """Whether all that there is to accept is wrong results or memory errors, which say nothing of speed or power."""
    bad = {finding.diagnosis for finding in health.findings if finding.verdict.is_bad}
    return bool(bad) and bad <= {Diagnosis.WRONG_RESULTS, Diagnosis.MEMORY_ERRORS}


def _start_of_alarm(health: GpuHealth) -> float:
    """Return the time of the night on which a GPU's current alarm began, or with no alarm, of its latest night."""
    deviations = health.deviations
    if deviations is None or not (health.current_deviations or deviations.alarm[-1].any()):
        return health.night.at
    quiet = np.flatnonzero(~deviations.alarm.any(axis=1))
    return float(deviations.at[min(quiet[-1] + 1, len(deviations.at) - 1)])
