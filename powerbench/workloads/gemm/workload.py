"""GEMM as a workload."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import cast

import numpy as np

from powerbench.campaign.order import PlannedTrial
from powerbench.campaign.pipeline import Pipeline
from powerbench.campaign.plan_schema import PlanFile
from powerbench.campaign.rig import Rig
from powerbench.campaign.workload import Control, Workload
from powerbench.core.errors import PowerbenchError
from powerbench.workloads.gemm import planning
from powerbench.workloads.gemm.cell import GemmCell, GemmOp
from powerbench.workloads.gemm.entry import GemmEntry
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.regimes import cap_period_s, find_setting
from powerbench.workloads.gemm.work import Gemm


class GemmWorkload(Workload[GemmCell]):
    """Multiplies matrices of chosen patterns, as a plan's [[gemm]] tables ask."""

    entry_type = GemmEntry

    def cells(self, entries: Sequence[GemmEntry], file: PlanFile, rig: Rig) -> Iterator[GemmCell | Control]:
        asked = []
        table_cells = (cell for entry in entries for cell in planning.gemm_cells(entry, rig))
        # They are yielded one by one, so that a plan with too many is refused before all are made.
        for cell in planning.without_redundant_extras(table_cells):
            asked.append(cell)
            yield cell
        baselines = planning.missing_baselines(asked)
        yield from map(Control, baselines + planning.reference_cells(asked + baselines, file.reference_every))

    def work(self, cell: GemmCell, seed: int) -> Gemm:
        return Gemm.of(cell, seed)

    def prepare(self, pipeline: Pipeline, cells: Sequence[GemmCell]) -> None:
        """Find each op's share of the chip, and prove that its kernel multiplies rightly there."""
        writer = pipeline.session.writer
        by_op: dict[GemmOp, list[GemmCell]] = {}
        for cell in cells:
            if cell.kernel_revision != cell.op.engine.kernel_revision:
                raise PowerbenchError("the tiled kernel has changed since the run began. Start a new run.")
            by_op.setdefault(cell.op, []).append(cell)
        for op, op_cells in by_op.items():
            setting = op.setting(writer.manifest.settings)
            if setting is None:
                setting = find_setting(pipeline, op_cells)
                writer.add_setting(setting)
            m, n, k = op.shape
            storage = FORMATS[op.engine.dtype].storage
            blank = Gemm(
                np.zeros((m, k), storage), np.zeros((n, k), storage), op.engine, setting.sms or setting.sms_hint
            )
            with closing(pipeline.backend.load(blank)) as job:
                blank.prove(job)

    def trial(self, pipeline: Pipeline, planned: PlannedTrial, work: Gemm) -> None:
        cell = cast(GemmCell, pipeline.plan.cells[planned.cell])
        setting = cell.op.setting(pipeline.session.writer.manifest.settings)
        assert setting is not None
        job = pipeline.load(planned, replace(work, sms=setting.sms or setting.sms_hint))
        period_s = cap_period_s(setting, pipeline.rig.device.power_limit_w)
        pipeline.play(planned, work, job, period_s=period_s, phased=pipeline.plan.phases)
