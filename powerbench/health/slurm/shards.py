"""Shares a plan's rounds among GPUs. A round is never split between two cards."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count, pairwise, takewhile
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
    """Divide a plan's rounds evenly among at most `shards` tasks."""
    shards = min(shards, rounds)
    cuts = [rounds * index // shards for index in range(shards + 1)]
    return [Task(name=f"shard-{number}", rounds=span) for number, span in enumerate(pairwise(cuts), start=1)]


def runs_of(folder: Path, task: Task) -> Iterator[StoredRun]:
    """Yield a shard's run on each card that it has run on, with only the rounds that it finished there."""
    for path in takewhile(Path.exists, _attempt_paths(folder, task)):
        if not (path / MANIFEST).exists():
            continue
        run = open_run(path)
        if run.manifest.plan:
            finished = _finished_rounds(run, run.manifest.plan)
            yield replace(run, trials=tuple(trial for trial in run.trials if trial.round < finished))


def run_shard(folder: Path, fleet: Fleet, task: Task) -> None:
    """Measure a shard's rounds on this job's GPU. Its last run is resumed if that was on the same card."""
    assert fleet.plan is not None
    assert task.rounds is not None
    first_round, end_round = task.rounds
    device = fleet.devices[0] if fleet.devices else None
    rig = choose_rig(device, fleet.backend)
    if rig.device.kind == "cpu" and device is None:
        raise PowerbenchError("this job has no GPU. Run `powerbench doctor` on its node.")
    earlier = list(runs_of(folder, task))
    if earlier:
        last = earlier[-1]
        resumed = None
        with suppress(PowerbenchError):
            # It refuses another card, or a changed one.
            resumed = prepare(None, device, fleet.backend, last.path, resume=True)
        if resumed is not None:
            resumed.carry_out(last.path)
            return
        assert last.manifest.plan is not None
        first_round = last.manifest.plan.first_round + _finished_rounds(last, last.manifest.plan)
    if first_round < end_round:
        path = next(path for path in _attempt_paths(folder, task) if not path.exists())
        plan_file = plan_from(fleet.plan | {"rounds": end_round - first_round})
        prepared = prepare_on(rig, fleet.plan_name, plan_file, path, first_round)
        prepared.carry_out(prepared.directory())


def _attempt_paths(folder: Path, task: Task) -> Iterator[Path]:
    """Yield without end the folders for a shard's runs, in the order that they are used: shard-1, shard-1-2, ..."""
    yield folder / task.name
    for attempt in count(2):
        yield folder / f"{task.name}-{attempt}"


def _finished_rounds(run: StoredRun, plan: Plan) -> int:
    """Return how many of a plan's rounds, from the first on, have all their trials in a run."""
    planned = Counter(round_number for round_number, _, _ in plan.steps())
    stored = Counter(trial.round for trial in run.trials)
    return next((number for number in range(plan.rounds) if stored[number] < planned[number]), plan.rounds)
