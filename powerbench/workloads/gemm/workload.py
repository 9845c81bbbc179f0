"""GEMM as a workload."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from powerbench.core.cell import OpAxes
from powerbench.core.flags import Flag
from powerbench.workloads.gemm import planning, text
from powerbench.workloads.gemm.cell import GemmCell, GemmOp
from powerbench.workloads.gemm.entry import GemmEntry
from powerbench.workloads.gemm.experiments import EXPERIMENTS
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.regimes import cap_period_s, find_setting, regime_flags
from powerbench.workloads.gemm.work import Gemm
from powerbench.workloads.protocol import Summary, Varied, Workload

if TYPE_CHECKING:
    from powerbench.campaign.order import Step
    from powerbench.campaign.plan_schema import PlanFile
    from powerbench.campaign.rig import Rig
    from powerbench.campaign.runner import Runner
    from powerbench.core.run import Manifest
    from powerbench.report.figures.panels import Group
    from powerbench.results.loading import LoadedRun
    from powerbench.results.records import CellResult, RunResult, TrialResult


class GemmWorkload(Workload[GemmCell]):
    cell_type, entry_type, title, op_phrase = GemmCell, GemmEntry, "GEMM", "a GEMM of"

    def cells(self, entries: Sequence[GemmEntry], file: PlanFile, rig: Rig) -> Iterator[GemmCell]:
        return planning.distinct_extras(cell for entry in entries for cell in planning.gemm_cells(entry, rig))

    def controls(self, cells: Sequence[GemmCell], file: PlanFile) -> list[GemmCell]:
        baselines = planning.baselines(cells)
        return baselines + planning.references([*cells, *baselines], file.reference_every)

    def located(self, entry: GemmEntry, folder: Path) -> GemmEntry:
        start = "" if folder == Path() else folder
        a, b = (file and os.path.join(start, os.path.expanduser(file)) for file in (entry.a_file, entry.b_file))
        return replace(entry, a_file=a, b_file=b)

    def notes(self, cells: Sequence[GemmCell]) -> list[str]:
        files = (file for cell in cells for file in (cell.a_file, cell.b_file))
        return list(dict.fromkeys(file.conversion for file in files if file and file.conversion))

    def work(self, cell: GemmCell, seed: int) -> Gemm:
        return Gemm.of(cell, seed)

    def prepare(self, runner: Runner, cells: Sequence[GemmCell]) -> None:
        by_op: dict[GemmOp, list[GemmCell]] = {}
        for cell in cells:
            by_op.setdefault(cell.op, []).append(cell)
        for op, own in by_op.items():
            if (setting := op.setting(runner.writer.manifest.settings)) is None:
                runner.writer.add_setting(setting := find_setting(runner, own))
            (m, n, k), storage = op.shape, FORMATS[op.engine.dtype].storage
            blank = Gemm(np.zeros((m, k), storage), np.zeros((n, k), storage), op.engine, setting.sms)
            with closing(runner.backend.load(blank)) as job:
                blank.prove(job)

    def trial(self, runner: Runner, step: Step, work: Gemm) -> None:
        cell = runner.plan.cells[step.cell]
        assert isinstance(cell, GemmCell)
        setting = cell.op.setting(runner.writer.manifest.settings)
        assert setting is not None
        job = runner.load(step, dataclasses.replace(work, sms=setting.sms))
        period_s = cap_period_s(setting, runner.rig.device.power_limit_w)
        runner.play(step, work, job, period_s=period_s, phased=runner.plan.phases)

    def flags(self, trials: Sequence[TrialResult], manifest: Manifest) -> Iterator[tuple[TrialResult, Flag]]:
        return regime_flags(trials, manifest.settings)

    def may_differ(self, a: Sequence[CellResult], b: Sequence[CellResult]) -> list[set[str]]:
        steps, whole_op = [{"sms"}, {"sms", "regime"}], {each.name for each in fields(OpAxes)}
        if any(cell.m is None for cell in (*a, *b)):
            # An imported cell tells only its type.
            steps.append(whole_op - {"dtype", "unit"})
        if all(len({cell.op_axes for cell in cells}) == 1 for cells in (a, b)):
            # Two runs of one op each are there to set those ops against each other.
            steps.append(whole_op)
        return steps

    def varied(self, experiment: str) -> Varied | None:
        return EXPERIMENTS[experiment].varied if experiment in EXPERIMENTS else None

    def summary(self, result: RunResult, cells: Sequence[CellResult]) -> Summary:
        return text.summary(result, cells)

    def figures(self, runs: Sequence[LoadedRun]) -> list[Group]:
        from powerbench.report.figures.bits import bits_group
        from powerbench.report.figures.costs import size_group
        from powerbench.report.figures.sweeps import families, sweep_group

        found = families(runs, self)
        return [
            *sweep_group("patterns", "Input patterns", found, "GEMM"),
            *bits_group(found, "GEMM"),
            size_group(runs, "gemm", "GEMM", "side of the matrices", 2, lambda cell: cell.size),
        ]
