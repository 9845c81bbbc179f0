"""Judges a GPU by others of its model and limit, which finds one that was never well."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from powerbench.core.trace import Floats
from powerbench.health.diagnosis.baseline import median, own_slopes
from powerbench.health.diagnosis.faults import comparable, last_usable
from powerbench.health.diagnosis.shifts import expected_slopes, log_values
from powerbench.health.history import GpuHistory
from powerbench.health.nights import Night
from powerbench.health.setup import work_key
from powerbench.health.verdicts import METRICS, Finding, GpuHealth, Verdict

LEAST_PEERS = 3
_NIGHTS, _STALE_S, _FAR = 5, 30 * 86_400, 5.0


@dataclass(frozen=True)
class Peer:
    """A GPU's recent figures, as they are set against other GPUs'."""

    night: Night
    level: Floats
    """The logarithms of its last few nights' medians, at `temp_c`."""
    tonight: Floats
    temp_c: Floats
    slope: Floats
    """What a degree adds to each logarithm, by its own recent nights."""

    @property
    def kind(self) -> tuple[object, ...]:
        return self.night.name, self.night.limit_w, work_key(self.night.setup), self.night.simulated


def as_peer(gpu: GpuHistory) -> Peer | None:
    measured = gpu.nights[: last_usable(gpu.nights) + 1]
    nights = comparable(replace(gpu, nights=measured[-4 * _NIGHTS :]))
    if not (nights := [night for night in nights if night.limit_w == nights[-1].limit_w]):
        return None
    values, temps_c = log_values(nights)
    slope, temp_c = own_slopes(values, temps_c, expected_slopes(nights[-1])), median(temps_c[:, -_NIGHTS:])
    values -= slope[:, None] * np.nan_to_num(temps_c - temp_c[:, None])
    return Peer(nights[-1], median(values[:, -_NIGHTS:]), values[:, -1], temp_c, slope)


def _at_one_temperature(peers: Sequence[Peer]) -> list[Peer]:
    """GPUs of one kind at their median temperature, by their median slope."""
    slope, temp_c = (median(np.array([getattr(peer, name) for peer in peers]).T) for name in ("slope", "temp_c"))
    heat = (slope * np.nan_to_num(peer.temp_c - temp_c) for peer in peers)
    return [
        replace(peer, level=peer.level - each, tonight=peer.tonight - each, temp_c=temp_c)
        for peer, each in zip(peers, heat, strict=True)
    ]


def with_peers(judged: Iterable[GpuHealth], peers: Sequence[Peer]) -> Iterator[GpuHealth]:
    """Adds the findings that peers show. A GPU whose baseline was started again gets none."""
    kinds: dict[tuple[object, ...], list[Peer]] = {}
    for peer in peers:
        kinds.setdefault(peer.kind, []).append(peer)
    kinds = {kind: _at_one_temperature(each) for kind, each in kinds.items()}
    tables = {
        kind: (np.array([p.level for p in each]), np.array([p.night.at for p in each])) for kind, each in kinds.items()
    }
    places = {peer.night.gpu: (peer, at) for each in kinds.values() for at, peer in enumerate(each)}
    for health in judged:
        if not (health.accepted and health.accepted.since) and health.night.gpu in places:
            own, at = places[health.night.gpu]
            levels, times = tables[own.kind]
            others = levels[(times > own.night.at - _STALE_S) & (np.arange(len(times)) != at)].T
            known = {finding.metric for finding in health.findings}
            apart = [each for each in _apart(own, others) if each.metric not in known]
            if own.night is not health.night:
                apart = [each.standing_since(own.night) for each in apart]
            health = health.with_findings(apart)
        yield health


def _apart(own: Peer, others: Floats) -> Iterator[Finding]:
    if others.shape[1] < LEAST_PEERS:
        return
    centre = median(others)
    spreads, counts = 1.48 * median(np.abs(others - centre[:, None])), np.count_nonzero(~np.isnan(others), axis=1)
    for metric, usual, tonight, spread, count in zip(
        METRICS, own.level - centre, own.tonight - centre, spreads, counts, strict=True
    ):
        far = _FAR * max(spread, metric.between_cards)
        diagnosis = metric.up if tonight > 0 else metric.down
        if diagnosis and count >= LEAST_PEERS and abs(usual) > far and usual * tonight > far**2 / 2:
            said = metric.describe(own.night.values[metric.key].value, math.expm1(tonight))
            yield Finding(diagnosis, Verdict.WARN, f"{said} the median of {count} peers", metric.key)
