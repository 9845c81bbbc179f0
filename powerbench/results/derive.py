"""Every figure of a stored run, from its readings and marks."""

import logging
from dataclasses import replace
from itertools import groupby
from typing import Any

from powerbench.core.cell import UnknownCell
from powerbench.core.clock import NS
from powerbench.core.formats import printable
from powerbench.core.plan import Plan
from powerbench.energy.estimator import Estimator
from powerbench.energy.windows import in_parallel
from powerbench.results.analysis import analyses_of, analysis_of
from powerbench.results.cells import summarize_cells
from powerbench.results.damage import sound_recording, sound_trials, spared_windows
from powerbench.results.experiments import study
from powerbench.results.imported import imported_recording, imported_trials
from powerbench.results.recordings import live_recording
from powerbench.results.records import ResultPart, RunResult
from powerbench.results.trials import trial_results
from powerbench.store.stored_run import StoredRun

_LOG = logging.getLogger("powerbench")


def derive(stored: StoredRun, per: str | None = None) -> RunResult:
    """Work out every figure of a run. Where it counts the unit `per`, figures are judged by that one.

    Damage is also logged, so that whatever uses the figures tells of it.
    """
    plan, damage = stored.manifest.plan, stored.damage
    for note in damage.notes:
        _LOG.warning("powerbench: in %s, %s", printable(str(stored.path)), note)
    result = sound_recording(damage, _recording(stored)) if plan is None else _planned(stored, plan, per)
    # A plan is complete if it has every trial. A resumed one has, even where its earlier readings are still damaged.
    whole = not damage.notes or (plan is not None and not damage.in_manifest and not stored.manifest.imported)
    by_node = groupby(zip(stored.nodes, result.totals, strict=False), key=lambda each: each[0])
    nodes = {node: in_parallel([energy for _, energy in own]) for node, own in by_node}
    return replace(result, complete=result.complete and whole, damage=damage.notes, nodes=nodes, per=per)


def _planned(stored: StoredRun, plan: Plan, per: str | None) -> RunResult:
    manifest = stored.manifest
    if manifest.imported is None:
        (trace,), failed = stored.traces(), {each.cell for each in manifest.failures}
        marks = [trial for trial in stored.trials if trial.cell not in failed]
        trials = trial_results(Estimator(trace, manifest.models[0], manifest.devices[0]), manifest, plan, marks)
    else:
        trials = imported_trials(stored, plan, manifest.imported)
    found = study(manifest.settings, sound_trials(stored.damage, trials))
    cells = summarize_cells(manifest.settings, found.trials, found.effects)
    details: dict[str, Any] = {}
    parts: list[ResultPart] = []
    for analysis in analyses_of(plan.cells):
        own_trials = [trial for trial in found.trials if analysis_of(trial.cell) is analysis]
        own_cells = {index: result for index, result in cells.items() if analysis_of(result.cell) is analysis}
        derived = analysis.derive(list(own_cells.values()), own_trials, manifest, per)
        cells |= zip(own_cells, derived.cells, strict=True)
        details |= derived.details
        parts += derived.parts
    starts_ns = [stretch.start_ns for stretch in manifest.stretches]
    wall_ns = sum(
        max((trial.end_ns for trial in stored.trials if start_ns < trial.end_ns < next_ns), default=start_ns) - start_ns
        for start_ns, next_ns in zip(starts_ns, [*starts_ns[1:], 2**63], strict=True)
    )
    return RunResult(
        stored.path,
        manifest,
        None if manifest.imported else wall_ns / NS,
        complete=manifest.imported is not None or _is_complete(stored, plan),
        cells=cells,
        experiments=tuple(found.experiments),
        references=tuple(found.references),
        details=details,
        parts=tuple(parts),
        trials=tuple(found.trials),
    )


def _is_complete(stored: StoredRun, plan: Plan) -> bool:
    """An unknown workload may have fewer rounds than the plan, so one trial of each of its cells is enough."""
    due = {step for step in plan.steps() if step[0] == 0 or not isinstance(plan.cells[step[1]], UnknownCell)}
    failed = {each.cell for each in stored.manifest.failures}
    due = {step for step in due if step[1] not in failed}
    return due <= {trial.step for trial in stored.trials if not stored.damage.touches(0, trial.start_ns, trial.end_ns)}


def _recording(stored: StoredRun) -> RunResult:
    if stored.damage.lost:
        stored = replace(stored, windows=(*stored.windows, *spared_windows(stored)))
    imported = stored.manifest.imported
    return live_recording(stored) if imported is None else imported_recording(stored, imported)
