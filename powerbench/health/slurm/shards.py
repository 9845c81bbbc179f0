"""A plan's rounds, shared among GPUs. A round is never split between two cards."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path

from powerbench.campaign.plan_check import plan_from
from powerbench.campaign.prepare import prepare_on
from powerbench.campaign.rig import choose_rig
from powerbench.core.errors import PowerbenchError
from powerbench.core.plan import Plan
from powerbench.health.slurm.fleet import Fleet, Task
from powerbench.starting import prepare
from powerbench.store.files import MANIFEST
from powerbench.store.reader import open_run
from powerbench.store.stored_run import StoredRun


def shard_tasks(rounds: int, shards: int) -> list[Task]:
    shards = min(shards, rounds)
    cuts = [rounds * at // shards for at in range(shards + 1)]
    return [Task(name=f"shard-{at}", rounds=span) for at, span in enumerate(pairwise(cuts), 1)]


def runs_of(folder: Path, task: Task) -> Iterator[StoredRun]:
    """A shard's runs: one for each card that it has run on, with only the rounds that it finished there."""
    for attempt in count(1):
        if not (path := _path(folder, task, attempt)).exists():
            return
        if (path / MANIFEST).exists() and (plan := (run := open_run(path)).manifest.plan):
            whole = _whole_rounds(run, plan)
            yield replace(run, trials=tuple(trial for trial in run.trials if trial.round < whole))


def run_shard(folder: Path, fleet: Fleet, task: Task) -> None:
    assert fleet.plan is not None
    assert task.rounds is not None
    (first, end), device = task.rounds, next(iter(fleet.devices), None)
    rig = choose_rig(device, fleet.backend)
    if rig.device.kind == "cpu" and device is None:
        raise PowerbenchError("this job has no GPU. Run `powerbench doctor` on its node.")
    if earlier := list(runs_of(folder, task)):
        last, resumed = earlier[-1], None
        with suppress(PowerbenchError):
            # It refuses another card, or a changed one.
            resumed = prepare(None, device, fleet.backend, last.path, resume=True)
        if resumed is not None:
            resumed.carry_out(last.path)
            return
        assert last.manifest.plan is not None
        first = last.manifest.plan.first_round + _whole_rounds(last, last.manifest.plan)
    if first < end:
        path = next(path for attempt in count(1) if not (path := _path(folder, task, attempt)).exists())
        prepared = prepare_on(rig, fleet.plan_name, plan_from(fleet.plan | {"rounds": end - first}), path, first)
        prepared.carry_out(prepared.directory())


def _path(folder: Path, task: Task, attempt: int) -> Path:
    return folder / (task.name if attempt == 1 else f"{task.name}-{attempt}")


def _whole_rounds(run: StoredRun, plan: Plan) -> int:
    due, done = Counter(step[0] for step in plan.steps()), Counter(trial.round for trial in run.trials)
    return next((number for number in range(plan.rounds) if done[number] < due[number]), plan.rounds)
