"""Every figure of a stored run, from its readings and marks."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from powerbench.core.cell import UnknownCell
from powerbench.core.clock import NS
from powerbench.core.formats import printable
from powerbench.core.plan import Plan
from powerbench.core.run import WHOLE_RECORDING
from powerbench.energy.estimator import Estimator
from powerbench.energy.windows import Accumulator, in_parallel
from powerbench.results.cells import summarize_cells
from powerbench.results.damage import sound_recording, sound_trials, spared_windows
from powerbench.results.experiments import study
from powerbench.results.imported import imported_recording, imported_trials
from powerbench.results.records import RunResult, WindowResult
from powerbench.results.trials import trial_results
from powerbench.results.window_sums import WindowSums
from powerbench.store.stored_run import StoredRun
from powerbench.workloads.table import by_workload, workload_of

_LOG = logging.getLogger("powerbench")


def derive(stored: StoredRun) -> RunResult:
    """Every figure that is sound. Damage is also logged, so that whatever uses the figures tells of it."""
    plan, damage = stored.manifest.plan, stored.damage
    for note in damage.notes:
        _LOG.warning("powerbench: in %s, %s", printable(str(stored.path)), note)
    result = sound_recording(damage, _recording(stored)) if plan is None else _planned(stored, plan)
    # A plan is complete if it has every trial. A resumed one has, even where its earlier readings are still damaged.
    whole = not damage.notes or (plan is not None and not damage.in_manifest and not stored.manifest.imported)
    by_node = groupby(zip(stored.nodes, result.totals, strict=False), key=lambda each: each[0])
    nodes = {node: in_parallel([energy for _, energy in own]) for node, own in by_node}
    return replace(result, complete=result.complete and whole, damage=damage.notes, nodes=nodes)


def _planned(stored: StoredRun, plan: Plan) -> RunResult:
    manifest = stored.manifest
    if manifest.imported is None:
        (trace,), failed = stored.traces(), {each.cell for each in manifest.failures}
        marks = [trial for trial in stored.trials if trial.cell not in failed]
        trials = trial_results(Estimator(trace, manifest.models[0], manifest.devices[0]), manifest, plan, marks)
    else:
        trials = imported_trials(stored, plan, manifest.imported)
    found = study(manifest.settings, sound_trials(stored.damage, trials))
    analyses: dict[str, Sequence[Any]] = {}
    cells = summarize_cells(manifest.settings, found.trials, found.effects)
    for workload in by_workload(plan.cells):
        own_trials = [each for each in found.trials if workload_of(each.cell) is workload]
        own = {at: each for at, each in cells.items() if workload_of(each.cell) is workload}
        cells |= zip(own, workload.compared(list(own.values()), own_trials), strict=True)
        analyses |= workload.analyses(own_trials)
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
        analyses=analyses,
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
    return _live_recording(stored) if imported is None else imported_recording(stored, imported)


def _live_recording(stored: StoredRun) -> RunResult:
    """Reads in chunks, so that a recording of any length opens in the same memory."""
    manifest, start_ns = stored.manifest, stored.manifest.stretches[0].start_ns
    accumulators = [Accumulator(device, model) for device, model in zip(manifest.devices, manifest.models, strict=True)]
    windows = [window for window in stored.windows if window.name != WHOLE_RECORDING]
    marked = [[each.open(window.start_ns, window.end_ns) for each in accumulators] for window in windows]
    whole = stored.whole
    if stored.wholes:
        totals = [accumulators[device].open(*span) for device, *span in stored.wholes]
    else:
        totals = [each.open(whole.start_ns, whole.end_ns) if whole else each.open(start_ns) for each in accumulators]
    sums = WindowSums(stored, accumulators)
    end_ns = max((window.end_ns for window in stored.windows), default=start_ns + 1)
    for chunk in stored.chunks():
        for each, trace in zip(accumulators, chunk, strict=True):
            each.add(trace)
            end_ns = max(end_ns, trace.end_ns or 0)
    # The last readings of a writer that was killed do not reach quite to its end.
    energies = tuple(
        each.energy(total, max(end_ns - NS // 2, start_ns + 1))
        for each, total in zip(accumulators, totals, strict=True)
    )
    return RunResult(
        stored.path,
        manifest,
        max(each.duration_s for each in energies),
        complete=whole is not None and not (stored.missing.expected and stored.missing.tasks),
        measured=sums.result(energies),
        missing=stored.missing,
        totals=energies,
        windows=tuple(
            WindowResult(window, tuple(map(Accumulator.energy, accumulators, marked_totals)))
            for window, marked_totals in zip(windows, marked, strict=True)
        ),
    )
