"""Decides whether a task belongs to a run's latest attempt, begins the next one, or has nothing to do with the run.

Slurm tells every task how often its job was requeued. torchrun tells less: each node's agent counts only the restarts
that its own workers caused, and none for a node that came or went. So a task is judged by the claims that are there.
"""

from collections.abc import Callable, Sequence

from powerbench.store.claims import Claim

_DEFAULT_RUN_ID = "none"
"""The id that torchrun gives a job with no `--rdzv-id`, so that unrelated jobs share it."""


def choose_attempt(task: Claim, claims: Sequence[Claim], has_finished: Callable[[int], bool]) -> int | None:
    """Return the number of the attempt that a task belongs to, or None if the run that has these claims is another's.

    `has_finished` tells whether the attempt with some number ran to its end without a failure.
    """
    if not claims:
        return 1
    next_number = max(claim.attempt for claim in claims) + 1
    # A task may still be starting on a slow node when its job has been requeued.
    claims = [claim for claim in claims if not _was_requeued(earlier=task, later=claim)]
    if not claims:
        return None
    latest_number = max(claim.attempt for claim in claims)
    latest = [claim for claim in claims if claim.attempt == latest_number]
    if all(are_peers(task, claim) and task.number != claim.number for claim in latest):
        return latest_number
    if _is_first_since_requeue(task, claims):
        return next_number
    if task.job != latest[0].job:
        return None
    if by_same_agent := [claim for claim in claims if (claim.agent, claim.requeues) == (task.agent, task.requeues)]:
        is_restart = all(_was_restarted(earlier=claim, later=task, latest=latest[0]) for claim in by_same_agent)
    else:
        is_restart = _may_be_new_node(task, latest[0]) and not has_finished(latest_number)
    return next_number if is_restart else None


def are_peers(one: Claim, other: Claim) -> bool:
    """Whether two tasks may have been started together, as parts of one attempt."""
    if (one.job, one.tasks) != (other.job, other.tasks):
        return False
    if one.slurm_job == other.slurm_job and one.requeues != other.requeues:
        return False
    return one.restarts == other.restarts if one.agent == other.agent else one.agents > 1


def _was_requeued(earlier: Claim, later: Claim) -> bool:
    """Whether two tasks are of one Slurm job, which was requeued between them."""
    return bool(later.slurm_job) and later.slurm_job == earlier.slurm_job and later.requeues > earlier.requeues


def _is_first_since_requeue(task: Claim, claims: Sequence[Claim]) -> bool:
    """Whether a task's Slurm job has claims in the run, and was requeued after all of them."""
    of_same_job = [claim for claim in claims if claim.slurm_job == task.slurm_job]
    return bool(of_same_job) and all(_was_requeued(earlier=claim, later=task) for claim in of_same_job)


def _was_restarted(earlier: Claim, later: Claim, latest: Claim) -> bool:
    """Whether the agent that started two tasks has restarted its workers between them.

    `latest` is any claim of the run's latest attempt.
    """
    if not later.agent:
        return False
    if later.restarts != earlier.restarts:
        return later.restarts > earlier.restarts
    # The agent has not counted the restart, so another node must have caused it.
    return _has_other_nodes(later, latest) and later.pid != earlier.pid


def _may_be_new_node(task: Claim, latest: Claim) -> bool:
    """Whether a task whose agent has no claim yet may be on a node that has joined the elastic job of `latest`."""
    is_in_same_step = (task.slurm_job, task.slurm_step) == (latest.slurm_job, latest.slurm_step)
    return task.job != _DEFAULT_RUN_ID and is_in_same_step and _has_other_nodes(task, latest)


def _has_other_nodes(task: Claim, latest: Claim) -> bool:
    """Whether a job has several agents now, or had them in its latest attempt."""
    return task.agents > 1 or latest.agents > 1
