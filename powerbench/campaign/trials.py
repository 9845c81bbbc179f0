"""Carries out one trial: let it settle, count, and check the result."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from powerbench.backends.protocol import Backend
from powerbench.campaign.drive import keep_busy, size_batch
from powerbench.campaign.plans import Step
from powerbench.records.clock import NS, Clock
from powerbench.records.plan import GemmCell, PiCell, Plan
from powerbench.records.run import Trial
from powerbench.records.work import Span
from powerbench.workloads.gemm import Gemm
from powerbench.workloads.pi import Pi

_BATCH_S = 0.02
_PATIENCE_S = 4.0
"""How much longer than planned a trial waits to settle, before it is counted anyway and flagged."""


@dataclass(frozen=True)
class Bench:
    plan: Plan
    clock: Clock
    is_settled: Callable[[Step, int, int], bool]

    def idle(self, step: Step) -> Trial:
        clock, began_ns = self.clock, self.clock.now_ns()
        clock.sleep(self.plan.settle_s + self.plan.count_s)
        while True:
            end_ns = clock.now_ns()
            start_ns = end_ns - round(self.plan.count_s * NS)
            if self._ready(step, began_ns, start_ns, end_ns):
                return Trial(step.round, step.cell, step.seed, began_ns, start_ns, end_ns)
            clock.sleep(self.plan.count_s / 2)

    def load(self, step: Step, cell: PiCell | GemmCell, backend: Backend) -> Trial:
        workload = Pi(cell, step.seed) if isinstance(cell, PiCell) else Gemm(cell, step.seed)
        count_ns = round(self.plan.count_s * NS)
        with closing(workload.load(backend)) as job:
            ops, seconds = size_batch(job, _BATCH_S)
            spans: list[Span] = []
            due_ns = round(self.plan.settle_s * NS) + count_ns
            for span in keep_busy(job, ops, seconds):
                spans.append(span)
                if span.end_ns - spans[0].start_ns < due_ns:
                    continue
                first = bisect_left(spans, span.end_ns - count_ns, key=lambda span: span.start_ns)
                counted = spans[min(first, len(spans) - 1) :]
                if self._ready(step, spans[0].start_ns, counted[0].start_ns, span.end_ns):
                    break
                due_ns += count_ns // 2
            inside = workload.check(job.output())
        busy_ns = sum(span.end_ns - span.start_ns for span in counted)
        marks = spans[0].start_ns, counted[0].start_ns, counted[-1].end_ns
        return Trial(step.round, step.cell, step.seed, *marks, ops * len(counted), busy_ns, inside)

    def _ready(self, step: Step, began_ns: int, start_ns: int, end_ns: int) -> bool:
        out_of_patience = (start_ns - began_ns) / NS >= self.plan.settle_s + _PATIENCE_S
        return out_of_patience or self.is_settled(step, start_ns, end_ns)
