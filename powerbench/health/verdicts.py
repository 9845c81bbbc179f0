"""What a check measures, and what it can conclude."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from powerbench.core.formats import day, quantity
from powerbench.core.trace import Floats, Ints
from powerbench.health.nights import Accepted, Night


class Verdict(StrEnum):
    """How well a GPU is, worst first."""

    FAIL = "fail"
    WARN = "warn"
    INCONCLUSIVE = "inconclusive"
    PASS = "pass"

    @property
    def is_bad(self) -> bool:
        return self in (Verdict.FAIL, Verdict.WARN)

    @property
    def status(self) -> int:
        """The exit status that monitoring plugins use for it."""
        return {"pass": 0, "warn": 1, "fail": 2, "inconclusive": 3}[self]


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=list(Verdict).index, default=Verdict.PASS)


class Diagnosis(StrEnum):
    WRONG_RESULTS = "wrong-results"
    GPU_MISSING = "gpu-missing"
    HUNG = "hung"
    GPU_ERROR = "gpu-error"
    MEMORY_ERRORS = "memory-errors"
    STUCK_SENSOR = "stuck-sensor"
    RUNS_HOT = "runs-hot"
    LOST_BANDWIDTH = "lost-bandwidth"
    SLOW = "slow"
    SLOW_AT_CAP = "slow-at-cap"
    HIGH_IDLE = "high-idle"
    MORE_ENERGY = "more-energy"
    LESS_ENERGY = "less-energy"
    BUSY = "busy"
    NOT_CHECKED = "not-checked"
    TOO_LITTLE_HISTORY = "too-little-history"

    @property
    def advice(self) -> str:
        return _ADVICE[self]


_ADVICE = {
    Diagnosis.WRONG_RESULTS: "Drain the node, and replace the card if a reset does not cure it. This stands until "
    "`history accept`.",
    Diagnosis.GPU_MISSING: "Look for Xid 79 in the kernel's log. If it was removed, `history accept` retires it.",
    Diagnosis.HUNG: "Look for an Xid in the kernel's log, and reset the GPU or the node.",
    Diagnosis.GPU_ERROR: "It could not run the work. Run `powerbench doctor`, and look for an Xid in the kernel's log.",
    Diagnosis.MEMORY_ERRORS: "See `nvidia-smi -q -d ECC,ROW_REMAPPER`. A pending remap needs a reset. Uncorrected "
    "errors stand until `history accept`.",
    Diagnosis.STUCK_SENSOR: "Its power cannot be judged. A driver reload often cures it.",
    Diagnosis.RUNS_HOT: "It warms more for each watt. Check its fans or coolant, its airflow and its thermal paste.",
    Diagnosis.LOST_BANDWIDTH: "Check its memory clock, the temperature of its memory, and its ECC mode.",
    Diagnosis.SLOW: "It is slow, though below its power limit. Check for locked clocks and for a power brake.",
    Diagnosis.SLOW_AT_CAP: "It does less at its power limit. Check the limit, its cooling and its supply.",
    Diagnosis.HIGH_IDLE: "Check for locked clocks, and for a process that NVML cannot see.",
    Diagnosis.MORE_ENERGY: "The same work costs more. If the cause is known and harmless, use `history accept`.",
    Diagnosis.LESS_ENERGY: "The same work costs less, or the sensor reads low. If expected, use `history accept`.",
    Diagnosis.BUSY: "Check it when it is free.",
    Diagnosis.NOT_CHECKED: "Its figures are missing or out of date. See that its nightly check runs in full.",
    Diagnosis.TOO_LITTLE_HISTORY: "Run more checks. Faults that need no history are found already.",
}


@dataclass(frozen=True)
class Metric:
    """A figure that a check follows from night to night. Its noise and limits are shares of its value."""

    key: str
    label: str
    unit: str
    up: Diagnosis | None
    down: Diagnosis | None
    leakage: float
    """How its logarithm follows that of power, when heat adds to power."""
    least_noise: float
    """Consecutive checks scatter less than nights do, so no baseline is believed to be steadier than this."""
    plain: float
    """A change that counts even against a short baseline, unless that is noisy."""
    fails: float
    between_cards: float
    """The least standard deviation that healthy cards of a model are taken to have."""

    def format(self, value: float) -> str:
        return f"{100 * value:.1f} °C per 100 W" if self.unit == "°C/W" else quantity(value, self.unit)

    def describe(self, value: float, change: float) -> str:
        """The start of a sentence, such as "idle power is 140 W, 12.0% above"."""
        return f"{self.label} is {self.format(value)}, {abs(change):.1%} {'above' if change > 0 else 'below'}"


def _energy(key: str, label: str, between_cards: float) -> Metric:
    return Metric(key, label, "J", Diagnosis.MORE_ENERGY, Diagnosis.LESS_ENERGY, 1.0, 0.004, 0.06, 0.15, between_cards)


METRICS = (
    _energy("pi_j", "energy of a Pi estimate", 0.035),
    _energy("gemm_j", "energy of a GEMM on a quarter of the chip", 0.035),
    # Two H200s that agree in every other figure are 16% apart in this one.
    _energy("memory_j", "energy of a pass over memory", 0.06),
    Metric("idle_w", "idle power", "W", Diagnosis.HIGH_IDLE, None, 1.0, 0.01, 0.1, 0.3, 0.05),
    Metric("pi_per_s", "speed of Pi", "points/s", None, Diagnosis.SLOW, 0.0, 0.004, 0.05, 0.1, 0.01),
    Metric("capped_flops", "full GEMM speed", "flop/s", None, Diagnosis.SLOW_AT_CAP, -0.5, 0.007, 0.06, 0.1, 0.025),
    Metric("bytes_per_s", "memory bandwidth", "B/s", None, Diagnosis.LOST_BANDWIDTH, 0.0, 0.004, 0.05, 0.1, 0.01),
    Metric("c_per_w", "rise in temperature", "°C/W", Diagnosis.RUNS_HOT, None, 0.0, 0.035, 0.2, 0.5, 0.12),
)
LEAST_NIGHTS = 5
LEAST_RISE_C = 5.0
"""A smaller rise in temperature under load is not kept as a metric, since temperatures come in whole degrees."""


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with a GPU, or that keeps it from being judged."""

    diagnosis: Diagnosis
    verdict: Verdict
    evidence: str
    metric: str | None = None
    seen_at: float | None = None
    """The time of the check that showed it, if that is not the latest."""

    def standing_since(self, night: Night) -> "Finding":
        """The same finding, as one that an earlier check showed and no later one has cleared."""
        if self.seen_at is not None:
            return self
        evidence = f"{self.evidence} (seen on {day(night.at)}, and neither cleared nor accepted since)"
        return replace(self, evidence=evidence, seen_at=night.at)


@dataclass(frozen=True)
class Deviations:
    """How far a GPU's figures were from its baseline, with nights in rows and METRICS in columns."""

    at: Floats
    change: Floats
    """The logarithm of each value over its baseline, without the effect of temperature. NaN where there is none."""
    alarm: Ints
    """0, or the sign of a change that counts. Its size is the kind of alarm, as baseline.py numbers them."""
    limit: Floats
    """The change that would have counted on the last night."""
    baseline_nights: int


@dataclass(frozen=True)
class FigureCheck:
    """A figure against its reference, whose value holds at `temp_c` and is from so many cards and checks."""

    value: float
    temp_c: float | None
    change: float
    """The share by which the figure is above the reference, at equal temperature."""
    low: float | None
    high: float | None
    """The changes that are still normal. None on a side that shows no fault."""
    cards: int
    checks: int

    @property
    def is_normal(self) -> bool:
        return (self.low is None or self.change >= self.low) and (self.high is None or self.change <= self.high)


@dataclass(frozen=True)
class ReferenceCheck:
    """A night against the reference for its model."""

    note: str
    """A sentence on what the reference is from, or on why there is none."""
    figures: Mapping[str, FigureCheck] = field(default_factory=dict)
    source: str | None = None
    cards: int | None = None
    checks: int | None = None

    @property
    def is_normal(self) -> bool | None:
        """None if nothing was compared."""
        return all(each.is_normal for each in self.figures.values()) if self.figures else None


def sample(cards: int, checks: int) -> str:
    """What a reference is from, such as "9 checks of 1 card"."""
    return f"{checks:,} check{'' if checks == 1 else 's'} of {cards:,} card{'' if cards == 1 else 's'}"


@dataclass(frozen=True)
class GpuHealth:
    """A GPU's latest night, and what its history says of it."""

    night: Night
    findings: tuple[Finding, ...]
    deviations: Deviations | None = None
    accepted: Accepted | None = None
    comparison: ReferenceCheck | None = None

    def with_findings(self, more: Iterable[Finding]) -> "GpuHealth":
        """Adds those that say more than it has: another diagnosis or metric, or a worse verdict."""
        findings = list(self.findings)
        for new in more:
            alike = [old.verdict for old in findings if (old.diagnosis, old.metric) == (new.diagnosis, new.metric)]
            if worst([new.verdict, *alike]) not in alike:
                findings.append(new)
        return replace(self, findings=tuple(findings))

    @property
    def verdict(self) -> Verdict:
        return worst(finding.verdict for finding in self.findings)

    @property
    def diagnoses(self) -> list[Diagnosis]:
        return list(dict.fromkeys(finding.diagnosis for finding in self.findings))

    @property
    def current_deviations(self) -> Deviations | None:
        """Its deviations, if they reach the latest night. They do not if its figures are unusable."""
        return self.deviations if self.deviations is not None and self.deviations.at[-1] == self.night.at else None


@dataclass(frozen=True)
class NodeState:
    """What became of a job of `fleet`."""

    name: str
    state: str
    detail: str | None = None


@dataclass(frozen=True)
class Assessment:
    """The verdict on several GPUs, with the damaged entries and the Slurm jobs behind it."""

    gpus: tuple[GpuHealth, ...]
    damaged: tuple[str, ...] = ()
    nodes: tuple[NodeState, ...] = ()
    errors: tuple[str, ...] = ()
    """What went wrong in powerbench's own work. With any, the verdict is no `pass`."""

    @property
    def simulated(self) -> bool:
        return any(gpu.night.simulated for gpu in self.gpus)

    @property
    def unchecked(self) -> list[NodeState]:
        return [node for node in self.nodes if node.state != "done"]

    @property
    def verdict(self) -> Verdict:
        at_best = Verdict.INCONCLUSIVE if self.errors or self.unchecked or not self.gpus else Verdict.PASS
        return worst([at_best, *(gpu.verdict for gpu in self.gpus)])
