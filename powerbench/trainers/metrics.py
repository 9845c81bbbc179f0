"""Turns the job's intervals into the numbers that a trainer logs, and keeps the totals that a checkpoint carries."""

from dataclasses import dataclass, replace

from powerbench.core.energy import Z95
from powerbench.trainers.intervals import StepInterval, TrainerPhase
from powerbench.trainers.work import STEPS


@dataclass(frozen=True)
class TrainingTotals:
    """What a job has used since its first step, over all the times that it was resumed."""

    measured_j: float = 0.0
    measured_s: float = 0.0
    unmeasured_s: float = 0.0
    """The seconds that have no joules, such as the last ones before a checkpoint that the job was resumed from."""
    evaluation_j: float = 0.0
    checkpoint_j: float = 0.0

    def plus(self, interval: StepInterval) -> "TrainingTotals":
        """Return the totals after one more interval."""
        if not interval.is_measured:
            return replace(self, unmeasured_s=self.unmeasured_s + interval.duration_s)
        joules = {phase: energy.energy_j or 0.0 for phase in TrainerPhase if (energy := interval.energy(phase))}
        return replace(
            self,
            measured_j=self.measured_j + sum(joules.values()),
            measured_s=self.measured_s + interval.duration_s,
            evaluation_j=self.evaluation_j + joules.get(TrainerPhase.EVALUATION, 0.0),
            checkpoint_j=self.checkpoint_j + joules.get(TrainerPhase.CHECKPOINT, 0.0),
        )


def logged_metrics(interval: StepInterval, totals: TrainingTotals, simulated: bool) -> dict[str, float]:
    """Return what to log of a measured interval and of the totals at its end. docs/trainers.md lists the keys."""
    metrics: dict[str, float] = {}
    training = interval.energy(TrainerPhase.TRAIN)
    if training is not None and training.energy_j:
        amounts = {**interval.work.amounts, STEPS: interval.work.steps}
        metrics |= {f"j_per_{unit}": training.energy_j / amount for unit, amount in amounts.items() if amount > 0}
        metrics["power_w"] = interval.power_w(TrainerPhase.TRAIN)
        if training.sigma_j is not None:
            metrics["relative_ci"] = Z95 * training.sigma_j / training.energy_j
        metrics |= {f"flag_{flag.name.lower()}": 1.0 for flag in training.flags}
    estimated_j = totals.unmeasured_s * totals.measured_j / totals.measured_s
    metrics["total_j"] = totals.measured_j + estimated_j
    where_there_is_any = {
        "evaluation_j": totals.evaluation_j,
        "checkpoint_j": totals.checkpoint_j,
        "estimated_j": estimated_j,
        "simulated": simulated,
    }
    metrics |= {key: value for key, value in where_there_is_any.items() if value}
    return {f"energy/{key}": float(value) for key, value in metrics.items()}
