"""Estimates the time that a run of `llm` still needs. A trial's length is set by the server's pace, not by the plan."""

from collections.abc import Mapping

from powerbench.core.formats import minutes_and_seconds
from powerbench.core.plan import Plan
from powerbench.core.run import Trial
from powerbench.llm.cell import LlmOptions


def time_left(plan: Plan, options: LlmOptions, trials: Mapping[tuple[int, int, int], Trial], wanted_rounds: int) -> str:
    """Return the time left as text, from how long each cell's latest trial took.

    Until every cell has been timed, it is a lower bound.
    `trials` are the stored ones by their steps, and `wanted_rounds` is how many the stopping rule asks for.
    """
    took_s = {trial.cell: trial.own["took_s"] or 0.0 for trial in trials.values()}
    trial_s = [took_s.get(index, sum(plan.lengths_s(cell))) for index, cell in enumerate(plan.cells)]
    left_s = sum(trial_s[index] for _, index, _ in plan.steps() - trials.keys())
    if len(took_s) < len(plan.cells):
        return f"at least {minutes_and_seconds(left_s)} left"
    if not options.rounds:
        round_s = sum(seconds for seconds, cell in zip(trial_s, plan.cells, strict=True) if not cell.traits.rounds)
        rounds = min(wanted_rounds, options.max_s // round_s)
        left_s += max(rounds - plan.rounds, 0) * round_s
    return f"{minutes_and_seconds(left_s)} left"
