"""The metrics that a check measures, and the verdicts and findings that it can reach."""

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
        """Whether it is a warning or a failure."""
        return self in (Verdict.FAIL, Verdict.WARN)

    @property
    def status(self) -> int:
        """The exit status that monitoring plugins use for it."""
        return {"pass": 0, "warn": 1, "fail": 2, "inconclusive": 3}[self]


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the worst of some verdicts, or `pass` if there are none."""
    return min(verdicts, key=list(Verdict).index, default=Verdict.PASS)


class Diagnosis(StrEnum):
    """The kind of a finding. docs/nightly.md gives the evidence for each."""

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
        """What an admin should do about it, in a sentence or two."""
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


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A quantity that a check follows from night to night. Its noise and limits are shares of its value."""

    key: str
    label: str
    unit: str
    up: Diagnosis | None = None
    """What it means when the metric rises, if that is a fault."""
    down: Diagnosis | None = None
    """What it means when the metric falls, if that is a fault."""
    power_elasticity: float
    """d log(metric) / d log(power) as the card warms."""
    least_noise: float
    """The least standard deviation that a baseline is taken to have. Consecutive checks scatter less than nights do."""
    clear_change: float
    """A change that raises an alarm even against a short baseline, unless that baseline is noisy."""
    failing_change: float
    """The change from which an alarm is a failure, and no longer a warning."""
    between_cards: float
    """The least standard deviation that healthy cards of a model are taken to have."""

    def diagnosis_of(self, change: float) -> Diagnosis | None:
        """Return the fault that a change with this sign points to, or None if that direction is harmless."""
        return self.up if change > 0 else self.down

    def verdict_of(self, diagnosis: Diagnosis, size: float) -> Verdict:
        """Return whether an alarm of this size, as a share, fails the GPU or warns. Using less energy only warns."""
        fails = size >= self.failing_change and diagnosis is not Diagnosis.LESS_ENERGY
        return Verdict.FAIL if fails else Verdict.WARN

    def format(self, value: float) -> str:
        """Return a value of this metric as text, with its unit."""
        return f"{100 * value:.1f} °C per 100 W" if self.unit == "°C/W" else quantity(value, self.unit)

    def describe(self, value: float, change: float) -> str:
        """Return the start of a sentence on a value and its change, such as "idle power is 140 W, 12.0% above"."""
        return f"{self.label} is {self.format(value)}, {abs(change):.1%} {'above' if change > 0 else 'below'}"


def _energy_metric(*, key: str, label: str, between_cards: float) -> Metric:
    """Return the metric for the energy of one load. All such metrics have the same noise and limits."""
    return Metric(
        key=key,
        label=label,
        unit="J",
        up=Diagnosis.MORE_ENERGY,
        down=Diagnosis.LESS_ENERGY,
        power_elasticity=1.0,
        least_noise=0.004,
        clear_change=0.06,
        failing_change=0.15,
        between_cards=between_cards,
    )


METRICS = (
    # Two healthy H100s drew 558 and 582 W for the same work.
    _energy_metric(key="pi_j", label="energy of a Pi estimate", between_cards=0.035),
    _energy_metric(key="gemm_j", label="energy of a GEMM on a quarter of the chip", between_cards=0.035),
    # Two H200s that agree in every other metric are 16% apart in this one.
    _energy_metric(key="memory_j", label="energy of a pass over memory", between_cards=0.06),
    Metric(
        key="idle_w",
        label="idle power",
        unit="W",
        up=Diagnosis.HIGH_IDLE,
        power_elasticity=1.0,
        least_noise=0.01,
        clear_change=0.1,
        failing_change=0.3,
        between_cards=0.05,
    ),
    Metric(
        key="pi_per_s",
        label="speed of Pi",
        unit="points/s",
        down=Diagnosis.SLOW,
        power_elasticity=0.0,
        least_noise=0.004,
        clear_change=0.05,
        failing_change=0.1,
        between_cards=0.01,
    ),
    Metric(
        key="capped_flops",
        label="full GEMM speed",
        unit="flop/s",
        down=Diagnosis.SLOW_AT_CAP,
        power_elasticity=-0.5,
        least_noise=0.007,
        clear_change=0.06,
        failing_change=0.1,
        between_cards=0.025,
    ),
    Metric(
        key="bytes_per_s",
        label="memory bandwidth",
        unit="B/s",
        down=Diagnosis.LOST_BANDWIDTH,
        power_elasticity=0.0,
        least_noise=0.004,
        clear_change=0.05,
        failing_change=0.1,
        between_cards=0.01,
    ),
    Metric(
        key="c_per_w",
        label="rise in temperature",
        unit="°C/W",
        up=Diagnosis.RUNS_HOT,
        power_elasticity=0.0,
        least_noise=0.035,
        clear_change=0.2,
        failing_change=0.5,
        between_cards=0.12,
    ),
)
LEAST_NIGHTS = 5
"""How many nights a baseline needs before a night is judged by it."""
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
        """Return this finding, marked as one that an earlier night showed and no later one has cleared."""
        if self.seen_at is not None:
            return self
        evidence = f"{self.evidence} (seen on {day(night.at)}, and neither cleared nor accepted since)"
        return replace(self, evidence=evidence, seen_at=night.at)


@dataclass(frozen=True)
class Deviations:
    """How far a GPU's values were from its baseline, with nights in rows and METRICS in columns."""

    times_s: Floats
    """When each night was checked, in seconds since 1970."""
    change: Floats
    """The logarithm of each value over its baseline, without the effect of temperature. NaN where there is none."""
    alarm: Ints
    """0, or the sign of a change that counts. Its size is the kind of alarm, as alarms.py numbers them."""
    limit: Floats
    """The change that would have counted on the last night."""
    baseline_nights: int


@dataclass(frozen=True)
class MetricCheck:
    """One metric of a night against its reference. The field names are keys of --json."""

    value: float
    """The reference's value. It holds at `temp_c`, and is from `checks` checks of `cards` cards."""
    temp_c: float | None
    change: float
    """The share by which the night is above the reference, at equal temperature."""
    low: float | None
    high: float | None
    """The changes that are still normal. None on a side that shows no fault."""
    cards: int
    checks: int

    @property
    def is_normal(self) -> bool:
        """Whether the change is inside the normal range."""
        return (self.low is None or self.change >= self.low) and (self.high is None or self.change <= self.high)


@dataclass(frozen=True)
class ReferenceCheck:
    """A night against the reference for its model."""

    note: str
    """A sentence on what the reference is from, or on why there is none."""
    by_metric: Mapping[str, MetricCheck] = field(default_factory=dict)
    source: str | None = None
    cards: int | None = None
    checks: int | None = None

    @property
    def is_normal(self) -> bool | None:
        """Whether every metric is inside its normal range, or None if nothing was compared."""
        return all(check.is_normal for check in self.by_metric.values()) if self.by_metric else None


def describe_sample(cards: int, checks: int) -> str:
    """Say how much data a reference is from, such as "9 checks of 1 card"."""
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
        """Return a copy with those findings added that are new: another diagnosis or metric, or a worse verdict."""
        findings = list(self.findings)
        for new in more:
            alike = [old.verdict for old in findings if (old.diagnosis, old.metric) == (new.diagnosis, new.metric)]
            if worst([new.verdict, *alike]) not in alike:
                findings.append(new)
        return replace(self, findings=tuple(findings))

    @property
    def verdict(self) -> Verdict:
        """The worst verdict of its findings, or `pass` if it has none."""
        return worst(finding.verdict for finding in self.findings)

    @property
    def diagnoses(self) -> list[Diagnosis]:
        """The diagnoses of its findings, each once."""
        return list(dict.fromkeys(finding.diagnosis for finding in self.findings))

    @property
    def current_deviations(self) -> Deviations | None:
        """Its deviations if they include the latest night, or None, as when that night's values are unusable."""
        if self.deviations is None or self.deviations.times_s[-1] != self.night.at:
            return None
        return self.deviations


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
        """Whether any of the GPUs is simulated."""
        return any(gpu.night.simulated for gpu in self.gpus)

    @property
    def unchecked(self) -> list[NodeState]:
        """The nodes whose jobs did not finish."""
        return [node for node in self.nodes if node.state != "done"]

    @property
    def verdict(self) -> Verdict:
        """The worst GPU's verdict. It is at best inconclusive after an error, or with a node or all GPUs missing."""
        at_best = Verdict.INCONCLUSIVE if self.errors or self.unchecked or not self.gpus else Verdict.PASS
        return worst([at_best, *(gpu.verdict for gpu in self.gpus)])
