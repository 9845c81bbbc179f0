"""Runs a plan's trials in order, each by its own workload."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from powerbench.campaign.footprint import trials_ahead
from powerbench.campaign.inputs import inputs_ahead, work_of
from powerbench.campaign.order import Step, trial_order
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
    plan, pipeline = session.plan, Pipeline(session, rig)
    order = trial_order(plan)
    steps = [step for step in order if step.key not in session.done]
    inputs = session.keep_open(inputs_ahead(plan, steps, trials_ahead(plan) if pipeline.overlaps else 0))
    chores_left = iter(() if rig.is_small else chores)
    trials, is_prepared = plan.trials, False
    for done, (step, coming) in enumerate(zip(steps, inputs, strict=True), start=len(session.done)):
        cell = plan.cells[step.cell]
        pipeline.tell = partial(progress, done, trials)
        if cell.traits.stage is Stage.LOAD and not is_prepared:
            _prepare_workloads(pipeline)
            is_prepared = True
        if cell.traits.stage is Stage.HOT and step is steps[0]:
            # On resuming, the GPU has cooled. The load before this trial runs again, and is not stored.
            before = order[order.index(step) - 1]
            _run_trial(pipeline, before, work_of(plan, before), chores_left)
        if not rig.is_small:
            pipeline.keep_busy_until(coming.done)
        pipeline.tell(cell.label(), None)
        _run_trial(pipeline, step, coming.result(), chores_left)
    pipeline.pause()


def _prepare_workloads(pipeline: Pipeline) -> None:
    pipeline.store()
    cells = pipeline.plan.cells
    for tag in dict.fromkeys(cell.tag for cell in cells):
        workloads()[tag].prepare(pipeline, [cell for cell in cells if cell.tag == tag])


def _run_trial(pipeline: Pipeline, step: Step, work: Work[Any] | None, chores: Iterator[Callable[[], object]]) -> None:
    cell = pipeline.plan.cells[step.cell]
    pipeline.begin(step)
    if cell.traits.stage is Stage.LOAD:
        workloads()[cell.tag].trial(pipeline, step, work)
    else:
        pipeline.rest(step, work, next(chores, None) if cell.traits.stage is Stage.COLD else None)
