"""Puts a steady load of any length on a GPU. The benchmarks import this module."""

from collections.abc import Callable

from powerbench.backends.program import Backend
from powerbench.campaign.drive import size_batch
from powerbench.workloads.gemm.cell import GemmCell
from powerbench.workloads.gemm.work import Gemm
from powerbench.workloads.pi.cell import PiCell
from powerbench.workloads.pi.work import Pi

UNCAPPED_SMS = 48
"""So much of an H100 stays under its power cap on random inputs."""
_BATCH_S = 0.01


class Load:
    def __init__(self, name: str, backend: Backend) -> None:
        """`name` is pi, gemm or zeros."""
        if name == "pi":
            workload: Pi | Gemm = Pi(PiCell(samples=2**30, groups=4096, group_size=256), 1)
        else:
            experiment, parameter = ("baseline", None) if name == "gemm" else ("11-sparsity", 1.0)
            cell = GemmCell(
                experiment=experiment, parameter=parameter, dtype="fp16", unit="tensor", size=2048, sms=UNCAPPED_SMS
            )
            workload = Gemm.of(cell, 1)
        self.job = backend.load(workload)
        self.ops, self.batch_s = size_batch(self.job, _BATCH_S, within=0.0)
        workload.check(self.job.output())

    def queue(self, seconds: float) -> Callable[[], None]:
        """Starts about so much work, and at least one batch, and returns the way to wait for it."""
        waits = [self.job.submit(self.ops) for _ in range(max(round(seconds / self.batch_s), 1))]

        def wait() -> None:
            for each in waits:
                each()

        return wait
