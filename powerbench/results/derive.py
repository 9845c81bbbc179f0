"""Derives all of a stored run's results from its readings and marks."""

import logging
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from powerbench.core.cell import UnknownCell
from powerbench.core.clock import NS
from powerbench.core.formats import printable
from powerbench.core.plan import Plan
from powerbench.energy.estimator import Estimator
from powerbench.energy.windows import in_parallel
from powerbench.results.analysis import analyses_of, analysis_of
from powerbench.results.attempts import with_time_of_all_attempts
from powerbench.results.cells import summarize_cells
from powerbench.results.damage import recording_after_damage, trials_after_damage, undamaged_windows
from powerbench.results.experiments import compare_cells
from powerbench.results.imported import imported_recording, imported_trials
from powerbench.results.recordings import live_recording
from powerbench.results.records import ResultPart, RunResult
from powerbench.results.swings.reading import swings_of
from powerbench.results.trials import trial_results
from powerbench.store.stored_run import StoredRun

_LOG = logging.getLogger("powerbench")
_NEVER_NS = 2**63


def derive(stored: StoredRun, per: str | None = None) -> RunResult:
    """Return all results of a stored run. Where it counts the unit of work `per`, costs are judged by that unit.

    Damage is also logged, so that whatever uses the results tells of it.
    """
    plan = stored.manifest.plan
    damage = stored.damage
    for note in damage.notes:
        _LOG.warning("powerbench: in %s, %s", printable(str(stored.path)), note)
    if plan is None:
        result = recording_after_damage(damage, _derive_recording(stored))
        result = replace(result, find_swings=partial(swings_of, stored, [total.flags for total in result.totals]))
    else:
        result = _derive_plan(stored, plan, per)
    # A plan is complete if it has every trial. A resumed one has, even where its earlier readings are still damaged.
    is_judged_by_trials = plan is not None and not damage.in_manifest and not stored.manifest.imported
    complete = result.complete and (not damage.notes or is_judged_by_trials)
    by_node = groupby(zip(stored.nodes, result.totals, strict=False), key=itemgetter(0))
    nodes = {node: in_parallel([energy for _, energy in node_totals]) for node, node_totals in by_node}
    result = replace(result, complete=complete, damage=damage.notes, nodes=nodes, per=per)
    return with_time_of_all_attempts(stored, result)


def _derive_plan(stored: StoredRun, plan: Plan, per: str | None) -> RunResult:
    """Return the results of a run of a plan: its trials, cells and experiments, and what each workload adds."""
    manifest = stored.manifest
    if manifest.imported is None:
        estimators = list(map(Estimator, stored.traces(), manifest.models, manifest.devices))
        failed_cells = {failure.cell for failure in manifest.failures}
        marks = [trial for trial in stored.trials if trial.cell not in failed_cells]
        trials = trial_results(estimators, manifest, plan, marks)
    else:
        trials = imported_trials(stored, plan, manifest.imported)
    compared = compare_cells(manifest.settings, trials_after_damage(stored.damage, trials))
    cells = summarize_cells(manifest.settings, compared.trials, compared.effects)
    details: dict[str, Any] = {}
    parts: list[ResultPart] = []
    for analysis in analyses_of(plan.cells):
        workload_trials = [trial for trial in compared.trials if analysis_of(trial.cell) is analysis]
        workload_cells = {index: result for index, result in cells.items() if analysis_of(result.cell) is analysis}
        derived = analysis.derive(list(workload_cells.values()), workload_trials, manifest, per)
        cells |= zip(workload_cells, derived.cells, strict=True)
        details |= derived.details
        parts += derived.parts
    return RunResult(
        path=stored.path,
        manifest=manifest,
        wall_s=None if manifest.imported else _running_s(stored),
        complete=manifest.imported is not None or _has_every_trial(stored, plan),
        cells=cells,
        experiments=tuple(compared.experiments),
        references=tuple(compared.references),
        details=details,
        parts=tuple(parts),
        trials=tuple(compared.trials),
    )


def _running_s(stored: StoredRun) -> float:
    """Return the seconds for which a plan ran, without the pauses before it was resumed."""
    starts_ns = [stretch.start_ns for stretch in stored.manifest.stretches]
    running_ns = 0
    for start_ns, next_start_ns in zip(starts_ns, [*starts_ns[1:], _NEVER_NS], strict=True):
        ends_ns = [trial.end_ns for trial in stored.trials if start_ns < trial.end_ns < next_start_ns]
        running_ns += max(ends_ns, default=start_ns) - start_ns
    return running_ns / NS


def _has_every_trial(stored: StoredRun, plan: Plan) -> bool:
    """Whether a run holds every trial of its plan undamaged, apart from those of cells that failed.

    An unknown workload may have fewer rounds than the plan, so one trial of each of its cells is enough.
    """
    due = {step for step in plan.steps() if step[0] == 0 or not isinstance(plan.cells[step[1]], UnknownCell)}
    failed_cells = {failure.cell for failure in stored.manifest.failures}
    due = {step for step in due if step[1] not in failed_cells}
    return due <= {trial.step for trial in stored.trials if not stored.damage.touches_any(trial.start_ns, trial.end_ns)}


def _derive_recording(stored: StoredRun) -> RunResult:
    """Return the totals and windows of a run with no plan. If it lost readings, its undamaged spans are windows."""
    # A window is measured on every device, and a restarted job's devices may not all have been recorded at its time.
    if stored.damage.lost and not stored.joins_attempts:
        stored = replace(stored, windows=(*stored.windows, *undamaged_windows(stored)))
    imported = stored.manifest.imported
    return live_recording(stored) if imported is None else imported_recording(stored, imported)
