"""Shows `check`'s false alarms and misses on simulated histories, and the time that it takes to judge a large one.

Usage: python scripts/benchmarks/bench_nightly.py [GPUS]
"""

import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from bench_import import cost
from scipy.signal import lfilter

from powerbench.core.formats import day
from powerbench.core.trace import Bools, Floats
from powerbench.health.diagnosis.alarms import replay
from powerbench.health.diagnosis.peers import as_peer, with_peers
from powerbench.health.diagnosis.shifts import assess_each, expected_slopes
from powerbench.health.history import GpuHistory
from powerbench.health.nights import Night, Value
from powerbench.health.verdicts import LEAST_NIGHTS, METRICS

SEED = 1_000_000
"""The tests and the tuning of the limits use seeds below this."""
DAY_S = 86_400
KEYS = [metric.key for metric in METRICS]
STATES = {"idle": (123, 36), "pi": (490, 55), "gemm": (440, 52), "memory": (420, 47), "capped": (700, 63)}
"""An H100's watts and °C."""
FIGURES: dict[str, tuple[str, Callable[[Floats], Floats | float]]] = {
    "pi_j": ("pi", lambda watts: watts * 4.2e-4),
    "gemm_j": ("gemm", lambda watts: watts * 8.6e-5),
    "memory_j": ("memory", lambda watts: watts * 7e-4),
    "idle_w": ("idle", lambda watts: watts),
    "pi_per_s": ("pi", lambda _: 2.5e12),
    "capped_flops": ("capped", lambda watts: 5.7e14 * (700 / watts) ** 0.5),
    "bytes_per_s": ("memory", lambda _: 2.9e12),
    "c_per_w": ("gemm", lambda _: 0.047),
}
"""The state that each figure is measured in, and its true value."""
Gain = Callable[[int], float]


@dataclass(frozen=True)
class Site:
    """How a site's nights differ. Its cards differ by 4%."""

    noise: float
    outliers: float = 0.0
    """The share of figures whose error is four times as large."""
    carried: float = 0.0
    """The correlation of one night's errors with the next's."""
    uneven: float = 1.0
    """The noise of the GEMM's energy, over that of the other figures."""
    w_per_c: float = 1.2
    swing_c: float = 3.0
    """The inlet's: half from night to night, and half with the season."""


def simulate(seed: int, count: int, site: Site, gain: Gain, changed: str) -> tuple[Floats, Floats, Floats]:
    """One GPU's values, temperatures and watts, by metric and night."""
    chance = np.random.default_rng(seed)
    card, season = np.exp(chance.normal(0, 0.04)), chance.uniform(0, 365)
    inlet_c = site.swing_c / 2 * (np.sin(2 * np.pi * (np.arange(count) + season) / 365) + chance.uniform(-1, 1, count))
    errors = chance.normal(size=(len(KEYS), count))
    if site.carried:
        errors[:, 1:] *= np.sqrt(1 - site.carried**2)
        errors = lfilter([1], [1, -site.carried], errors)
    errors[chance.random(errors.shape) < site.outliers] *= 4
    errors[KEYS.index("gemm_j")] *= site.uneven
    usual_w, usual_c = np.array([STATES[FIGURES[key][0]] for key in KEYS]).T[..., None]
    watts, values = card * usual_w + site.w_per_c * inlet_c, 1 + site.noise * errors
    for row, key in enumerate(KEYS):
        values[row] *= FIGURES[key][1](watts[row])
    values[KEYS.index(changed)] *= list(map(gain, range(count)))
    return values, np.round(usual_c + inlet_c), watts


def steady(_night: int) -> float:
    return 1.0


def step(after: int) -> Gain:
    return lambda night: 1 + 0.03 * (night >= after)


def drift(after: int) -> Gain:
    return lambda night: 1 + 0.002 * max(night + 1 - after, 0)


def nights(seed: int, count: int, site: Site | float, gain: Gain = steady, changed: str = "gemm_j") -> list[Night]:
    """One GPU's history. A number stands for a site with that noise."""
    return _as_nights(seed, simulate(seed, count, site if isinstance(site, Site) else Site(site), gain, changed))


def _as_nights(seed: int, figures: Sequence[Floats]) -> list[Night]:
    named = {"gpu": f"SIM-{seed}", "name": "Simulated GPU", "host": f"node{seed // 8}", "simulated": True}
    found = [{key: Value(*each) for key, each in zip(KEYS, own, strict=True)} for own in np.array(figures).T.tolist()]
    return [
        Night(at=1.7e9 + DAY_S * night, status="measured", limit_w=700.0, values=values, **named)
        for night, values in enumerate(found)
    ]


def alarms(seeds: range, count: int, site: Site, gain: Gain = steady) -> Bools:
    """Whether any figure raised an alarm, by GPU and night."""
    found = []
    for first in range(0, len(seeds), 250):
        gpus = np.array([simulate(seed, count, site, gain, "gemm_j") for seed in seeds[first : first + 250]])
        slopes = np.array([expected_slopes(_as_nights(0, gpu[..., :1])[0]) for gpu in gpus])
        found.append(replay(np.log(gpus[:, 0]), gpus[:, 1], slopes, np.full(len(gpus), count)).alarm.any(axis=1))
    return np.concatenate(found)


SITES = {
    "0.5% noise": Site(0.005),
    "1% noise": Site(0.01),
    "2% noise": Site(0.02),
    "1% noise, and 1 figure in 100 four times as far off": Site(0.01, outliers=0.01),
    "1% noise, correlated by 0.5 with the night before": Site(0.01, carried=0.5),
    "1% noise in one energy, and 0.7% in the others": Site(0.007, uneven=1 / 0.7),
    "0.5% noise, ±8 °C, and no effect of heat": Site(0.005, w_per_c=0.0, swing_c=8),
    "0.5% noise, ±8 °C, and 3.6 W a degree": Site(0.005, w_per_c=3.6, swing_c=8),
}


def print_rates(seeds: range, site: Site) -> None:
    false = alarms(seeds, 365, site)[:, LEAST_NIGHTS:]
    print(f"  false alarms: {false.mean():.3%} of {false.size:,} GPU-nights;", end=" ")
    print(f"{false[:, :25].mean():.3%} in the first month")
    for before in (10, 30, 60):
        found = alarms(seeds, before + 30, site, step(before))[:, before:]
        caught = f"{found[:, 0].mean():.1%} on its first night, {found[:, :3].any(axis=1).mean():.1%} within three"
        print(f"  a 3% step after {before} nights: {caught}; alarms on {found[:, 3:].mean():.1%} of the next 27")
    for before in (0, 30):
        found = alarms(seeds, before + 20, site, drift(before))[:, before:]
        print(f"  a drift of 0.2% a night after {before} nights: {found.any(axis=1).mean():.1%} within 20")


def print_set_apart(seeds: range, site: Site) -> None:
    subjects = [GpuHistory(nights(seed, 6, site), None) for seed in seeds]
    eights = (subjects[at : at + 8] for at in range(0, len(seeds), 8))
    judged = (gpu for some in eights for gpu in with_peers(assess_each(some), list(map(as_peer, some))))
    apart = sum("peers" in str(gpu.findings) for gpu in judged)
    print(f"  healthy GPUs set apart from seven peers: {apart} of {len(seeds)}")


def print_cost(seeds: range) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for seed in seeds:
            own = nights(seed, 365, 0.005, lambda night, ill=seed % 50 == 0: 1 + 0.05 * (ill and night > 20))
            (path := Path(folder, own[0].gpu, f"{own[0].host}.jsonl")).parent.mkdir()
            path.write_bytes(msgspec.json.Encoder().encode_lines(own))
        page, metrics = Path(folder, "page.html"), Path(folder, "gpu.prom")
        options = ("--as-of", day(own[-1].at), "--html", page, "--prometheus", metrics)
        took = cost("-m", "powerbench", "history", "report", folder, *options, status=1)
        size_mb = page.stat().st_size / 1e6
        print(f"`history report` on {len(seeds)} GPUs of 365 nights, with a page of {size_mb:.1f} MB: {took}")


def main(gpus: int = 4000) -> None:
    seeds = range(SEED, SEED + gpus)
    print(f"SIMULATED: {gpus} GPUs. Steps and drifts are in one energy.")
    for name, site in SITES.items():
        print(name, flush=True)
        print_rates(seeds, site)
        print_set_apart(seeds[:1000], site)
    print_cost(seeds[:1000])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
