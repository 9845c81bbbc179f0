"""Runs a plan's trials in order, each by its own workload."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from powerbench.campaign.footprint import trials_ahead
from powerbench.campaign.inputs import inputs_ahead, work_of
from powerbench.campaign.order import PlannedTrial, trial_order
from powerbench.campaign.pipeline import Pipeline
from powerbench.campaign.rig import Rig
from powerbench.campaign.session import Progress, Session
from powerbench.campaign.work import Work
from powerbench.campaign.workload import workloads
from powerbench.core.cell import Stage

Chores = Iterable[Callable[[], object]]
"""Work for the host, of which one piece is done in each idle trial before the first load. Some may be left."""


def run_plan(session: Session, rig: Rig, progress: Progress, chores: Chores = ()) -> None:
    """Measure every trial of the session's plan that its run does not have yet."""
    plan = session.plan
    pipeline = Pipeline(session, rig)
    order = trial_order(plan)
    remaining = [planned for planned in order if planned.key not in session.done]
    ahead = trials_ahead(plan) if pipeline.overlaps else 0
    inputs = session.keep_open(inputs_ahead(plan, remaining, ahead))
    chores_left = iter(() if rig.is_small else chores)
    total_trials = plan.trials
    is_prepared = False
    for done, (planned, coming_work) in enumerate(zip(remaining, inputs, strict=True), start=len(session.done)):
        cell = plan.cells[planned.cell]
        pipeline.tell = partial(progress, done, total_trials)
        if cell.traits.stage in (Stage.LOAD, Stage.HOT) and not is_prepared:
            _prepare_workloads(pipeline)
            is_prepared = True
        if cell.traits.stage is Stage.HOT and planned is remaining[0]:
            # On resuming, the GPU has cooled. The load before this trial runs again, and is not stored.
            before = order[order.index(planned) - 1]
            _run_trial(pipeline, before, work_of(plan, before), chores_left)
        if not rig.is_small:
            pipeline.keep_busy_until(coming_work.done)
        pipeline.tell(cell.label(), None)
        _run_trial(pipeline, planned, coming_work.result(), chores_left)
    pipeline.pause()
    for tag in dict.fromkeys(cell.tag for cell in plan.cells):
        workloads()[tag].conclude(pipeline)


def _prepare_workloads(pipeline: Pipeline) -> None:
    """Store the trials so far, and let each of the plan's workloads do what must come before the first load."""
    pipeline.store()
    cells = pipeline.plan.cells
    for tag in dict.fromkeys(cell.tag for cell in cells):
        workloads()[tag].prepare(pipeline, [cell for cell in cells if cell.tag == tag])


def _run_trial(
    pipeline: Pipeline, planned: PlannedTrial, work: Work[Any] | None, chores: Iterator[Callable[[], object]]
) -> None:
    """Have a trial under load begun by its workload, or measure one at rest. Cold idle does the next of the chores."""
    cell = pipeline.plan.cells[planned.cell]
    pipeline.begin(planned)
    if cell.traits.stage is Stage.LOAD:
        workloads()[cell.tag].trial(pipeline, planned, work)
    else:
        chore = next(chores, None) if cell.traits.stage is Stage.COLD else None
        pipeline.rest(planned, work, chore)
