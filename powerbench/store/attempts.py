"""Sorts the parts of a job's run into its attempts, and tells what each attempt lacks and how it ended."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from powerbench.core.formats import listing
from powerbench.core.run import DeviceSpan
from powerbench.store.claims import Claim
from powerbench.store.stored_run import Missing, StoredRun

_MOST_ATTEMPTS = 2**16
"""Slurm counts restarts in 16 bits. A greater count is not believed, since listing it could fill the memory."""


@dataclass(frozen=True)
class Attempt:
    """One start of a job, with all that its tasks left in the run."""

    parts: Sequence[StoredRun] = ()
    claims: Sequence[Claim] = ()
    """One or more for each task that began to record, whether or not it stored anything."""

    @property
    def missing(self) -> Missing:
        """The nodes and tasks that stored no part."""
        if not self.claims:
            return Missing()
        tasks = [part.manifest.task for part in self.parts if part.manifest.task]
        stored_nodes = {task.node for task in tasks}
        stored_numbers = {task.number for task in tasks}
        absent_nodes = tuple(node for node in tasks[0].nodes if node not in stored_nodes) if tasks else ()
        lost_a_claim = any(claim.number not in stored_numbers for claim in self.claims)
        return Missing(
            nodes=absent_nodes,
            tasks=tuple(number for number in range(self.claims[0].tasks) if number not in stored_numbers),
            # A lone part that lacks no node may be all that was meant: the first rank often records for its node.
            expected=len(tasks) > 1 or bool(absent_nodes) or lost_a_claim,
        )

    @property
    def ending(self) -> str:
        """Why it ended, in words that follow "attempt 1"."""
        if not self.parts:
            return "has no readings in this run"
        if failed := [part for part in self.parts if part.manifest.failures]:
            # Once one task has failed, a launcher stops the others.
            first = min(failed, key=lambda part: part.span_ns[1] + part.manifest.stretches[0].wall_offset_ns)
            failure = first.manifest.failures[0]
            return f"failed in {first.task_label}, {failure.label}: {failure.reason}"
        if not all(part.whole for part in self.parts):
            return "was killed, or could store no more"
        missing = self.missing
        if missing.expected and missing.tasks:
            return f"has no part from task{'s' if len(missing.tasks) > 1 else ''} {listing(map(str, missing.tasks))}"
        return "was recorded to its end"


def attempts_of(parts: Sequence[StoredRun], claims: Sequence[Claim]) -> list[Attempt]:
    """Return a run's attempts in order, with an empty one for each that only the launcher's count tells of.

    A run that is no job's has one attempt.
    """
    claims = [*(Claim.of(part.manifest.task) for part in parts if part.manifest.task), *claims]
    attempts: list[Attempt] = []
    for number in sorted({claim.attempt for claim in claims}.union(map(_attempt_number, parts))):
        attempt = Attempt(
            parts=[part for part in parts if _attempt_number(part) == number],
            claims=[claim for claim in claims if claim.attempt == number],
        )
        earlier_count = max([number - 1, *(claim.requeues + claim.restarts for claim in attempt.claims)])
        attempts += [Attempt()] * (min(earlier_count, _MOST_ATTEMPTS) - len(attempts))
        attempts.append(attempt)
    if len(attempts) == 1 or all(map(_is_empty, parts)):
        return attempts
    return [
        replace(attempt, parts=[_with_own_damage(part, number) for part in attempt.parts if not _is_empty(part)])
        for number, attempt in enumerate(attempts, start=1)
    ]


def missing_at_end(attempts: Sequence[Attempt]) -> Missing:
    """Return what the last attempt lacks. If several tasks recorded in any attempt, all are expected in the last."""
    missing = attempts[-1].missing
    had_several_tasks = any(len({claim.number for claim in attempt.claims}) > 1 for attempt in attempts)
    return missing._replace(expected=missing.expected or had_several_tasks)


def _attempt_number(part: StoredRun) -> int:
    """Return the number that a part's attempt was given when it claimed its place."""
    return part.manifest.task.attempt if part.manifest.task else 1


def _is_empty(part: StoredRun) -> bool:
    """Whether a part was killed before its readings covered any time. It would leave its GPUs with no total."""
    start_ns, end_ns = part.span_ns
    return end_ns - start_ns <= 1 and not part.damage.notes


def _with_own_damage(part: StoredRun, attempt: int) -> StoredRun:
    """Return a part whose damage names its attempt, and does not reach into the time of other attempts."""
    if not part.damage.notes:
        return part
    start_ns, end_ns = part.span_ns
    lost = (
        DeviceSpan(span.device, max(span.start_ns, start_ns), min(span.end_ns, end_ns)) for span in part.damage.lost
    )
    notes = (f"in attempt {attempt}, {note}" for note in part.damage.notes)
    return replace(part, damage=replace(part.damage, notes=tuple(notes), lost=tuple(lost)))
