"""Judges a GPU by others of its model and limit, which finds one that was never well."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from powerbench.core.trace import Floats
from powerbench.health.diagnosis.baseline import fitted_slopes
from powerbench.health.diagnosis.faults import comparable_nights, last_usable
from powerbench.health.diagnosis.robust import median, robust_sd
from powerbench.health.diagnosis.shifts import expected_slopes, log_values
from powerbench.health.history import GpuHistory
from powerbench.health.nights import DAY_S, Night
from powerbench.health.reference.stored import Kind, kind_of
from powerbench.health.verdicts import METRICS, Finding, GpuHealth, Verdict

LEAST_PEERS = 3
"""With fewer, one faulty peer would move their median."""
_LEVEL_NIGHTS = 5
"""A GPU's level is the median of this many of its latest nights, so that one odd night does not set it apart."""
_SLOPE_NIGHTS = 20
"""Its slope with temperature is fitted to this many of its latest nights."""
_STALE_S = 30 * DAY_S
"""A GPU whose last check is this much older than another's is not that one's peer."""
_APART_SDS = 5.0
"""The robust standard deviations from its peers' median at which a GPU is set apart.

In bench_nightly.py, that sets none of 1,000 healthy GPUs apart from seven peers.
"""


@dataclass(frozen=True)
class Peer:
    """A GPU's recent values, as they are set against other GPUs'. Arrays are by metric, and values are logarithms."""

    night: Night
    """Its latest usable night."""
    level: Floats
    """The median of its last few nights, at `temp_c`."""
    tonight: Floats
    """The latest usable night's values, at `temp_c`."""
    temp_c: Floats
    slope: Floats
    """What a degree adds, by its own recent nights."""


class _PeerGroup:
    """The GPUs of one model, limit and work, brought to one temperature."""

    def __init__(self, peers: Sequence[Peer]) -> None:
        self.peers = _at_one_temperature(peers)
        self._levels = np.array([peer.level for peer in self.peers])
        self._times_s = np.array([peer.night.at for peer in self.peers])

    def levels_of_others(self, index: int) -> Floats:
        """Return the levels, by metric and GPU, of all but one GPU, without those whose last check is far older."""
        is_recent = self._times_s > self._times_s[index] - _STALE_S
        is_other = np.arange(len(self.peers)) != index
        return np.asarray(self._levels[is_recent & is_other].T)


def as_peer(gpu: GpuHistory) -> Peer | None:
    """Summarize a GPU's recent nights at its present power limit, or return None if it has no usable one."""
    until_last_usable = gpu.nights[: last_usable(gpu.nights) + 1]
    recent = comparable_nights(replace(gpu, nights=until_last_usable[-_SLOPE_NIGHTS:]))
    if not recent:
        return None
    nights = [night for night in recent if night.limit_w == recent[-1].limit_w]
    values, temps_c = log_values(nights)
    slope = fitted_slopes(values, temps_c, expected_slopes(nights[-1]))
    temp_c = median(temps_c[:, -_LEVEL_NIGHTS:])
    values -= slope[:, None] * np.nan_to_num(temps_c - temp_c[:, None])
    level = median(values[:, -_LEVEL_NIGHTS:])
    return Peer(night=nights[-1], level=level, tonight=values[:, -1], temp_c=temp_c, slope=slope)


def _at_one_temperature(peers: Sequence[Peer]) -> list[Peer]:
    """Return GPUs of one kind as they would be at their median temperature, going by their median slope."""
    slope = median(np.array([peer.slope for peer in peers]).T)
    temp_c = median(np.array([peer.temp_c for peer in peers]).T)
    corrected = []
    for peer in peers:
        heat = slope * np.nan_to_num(peer.temp_c - temp_c)
        corrected.append(replace(peer, level=peer.level - heat, tonight=peer.tonight - heat, temp_c=temp_c))
    return corrected


def with_peers(judged: Iterable[GpuHealth], peers: Sequence[Peer]) -> Iterator[GpuHealth]:
    """Yield each GPU with the findings that its peers show added. One whose baseline was started again gets none."""
    by_kind: dict[Kind, list[Peer]] = {}
    for peer in peers:
        by_kind.setdefault(kind_of(peer.night), []).append(peer)
    groups = map(_PeerGroup, by_kind.values())
    places = {peer.night.gpu: (group, index) for group in groups for index, peer in enumerate(group.peers)}
    for health in judged:
        has_new_baseline = health.accepted and health.accepted.since
        if has_new_baseline or health.night.gpu not in places:
            yield health
            continue
        group, index = places[health.night.gpu]
        gpu = group.peers[index]
        already_named = {finding.metric for finding in health.findings}
        yield health.with_findings(
            finding if gpu.night is health.night else finding.standing_since(gpu.night)
            for finding in _peer_findings(gpu, group.levels_of_others(index))
            if finding.metric not in already_named
        )


def _peer_findings(gpu: Peer, others: Floats) -> Iterator[Finding]:
    """Yield a warning for each metric in which a GPU is far from its peers' levels, both lately and tonight."""
    if others.shape[1] < LEAST_PEERS:
        return
    centres = median(others)
    spreads = robust_sd(others)
    peer_counts = np.count_nonzero(~np.isnan(others), axis=1)
    for row, metric in enumerate(METRICS):
        lately = gpu.level[row] - centres[row]
        tonight = gpu.tonight[row] - centres[row]
        limit = _APART_SDS * max(spreads[row], metric.between_cards)
        # Tonight must be off to the same side: by half the limit, if the level is just past it.
        is_apart = abs(lately) > limit and lately * tonight > limit**2 / 2
        diagnosis = metric.diagnosis_of(tonight)
        if diagnosis and peer_counts[row] >= LEAST_PEERS and is_apart:
            change = metric.describe(gpu.night.values[metric.key].value, math.expm1(tonight))
            evidence = f"{change} the median of {peer_counts[row]} peers"
            yield Finding(diagnosis, Verdict.WARN, evidence, metric=metric.key)
