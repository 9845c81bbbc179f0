"""What the works of all resources share, and what they cost on the simulated GPU."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from powerbench.backends.sim import SMS, SimJob
from powerbench.campaign.work import Work
from powerbench.core.bits import Bits
from powerbench.core.clock import Clock
from powerbench.core.errors import PowerbenchError
from powerbench.sim.gpu import SimGpu
from powerbench.workloads.costs.cell import ResourceLoad
from powerbench.workloads.costs.resources import Resource, kind_of

NEEDS_KERNELS = "the cpu backend has no kernels to price a byte or a flop with. Use --backend opencl, or --device sim."


class SimResource(NamedTuple):
    """A resource of the whole simulated GPU: its bytes or flops in a second, and the power that it adds on zeros."""

    per_s: float
    zeros_w: float

    def added_w(self, toggle_share: float) -> float:
        """Return the power that it adds on other data, which is twice as much where half of the bits toggle."""
        return self.zeros_w * (1 + 2 * toggle_share)


SIM_RESOURCES: dict[Resource, SimResource] = {
    "memory-read": SimResource(per_s=2e10, zeros_w=100.0),
    "memory-write": SimResource(per_s=2e10, zeros_w=90.0),
    "l2-read": SimResource(per_s=5e10, zeros_w=80.0),
    "l2-write": SimResource(per_s=4e10, zeros_w=85.0),
    "shared-read": SimResource(per_s=1.6e11, zeros_w=110.0),
    "shared-write": SimResource(per_s=1.5e11, zeros_w=120.0),
    "vector-fp64": SimResource(per_s=5e10, zeros_w=210.0),
    "vector-fp32": SimResource(per_s=1e11, zeros_w=200.0),
    "vector-fp16": SimResource(per_s=2e11, zeros_w=190.0),
    "vector-bf16": SimResource(per_s=2e11, zeros_w=180.0),
    "tensor-fp64": SimResource(per_s=1e11, zeros_w=360.0),
    "tensor-tf32": SimResource(per_s=4e11, zeros_w=360.0),
    "tensor-fp16": SimResource(per_s=8e11, zeros_w=380.0),
    "tensor-bf16": SimResource(per_s=8e11, zeros_w=370.0),
    "tensor-fp8": SimResource(per_s=1.2e12, zeros_w=360.0),
    "tensor-int8": SimResource(per_s=1.2e12, zeros_w=350.0),
}
"""These are made up. Memory and fp32 are as fast as in a simulated profile, and the tensor cores reach the cap."""
SIM_MEMORY_SHARE = 0.4
"""The simulated memory draws this share of the power that reading or writing it adds."""


@dataclass(frozen=True)
class ResourceWork(Work[Any]):
    """The work of one trial that keeps a resource busy."""

    load: ResourceLoad
    bits: Bits

    @abstractmethod
    def expected_output(self) -> NDArray[Any]:
        """Return what a right kernel leaves in the output, as the host computes it."""

    @abstractmethod
    def refill_device(self, job: Any) -> None:
        """Put these inputs in a finished job of the same op on a real device."""

    def on_host(self, clock: Clock) -> Any:
        raise PowerbenchError(NEEDS_KERNELS)

    def on_sim(self, gpu: SimGpu) -> Any:
        return _SimLoad(gpu, self)

    def refill(self, job: Any) -> None:
        if isinstance(job, _SimLoad):
            job.take(self)
        else:
            self.refill_device(job)


class _SimLoad(SimJob):
    """A resource's job on the simulated GPU. Its rate and its power follow its share of the chip."""

    def __init__(self, gpu: SimGpu, work: ResourceWork) -> None:
        load = work.load
        self._resource = SIM_RESOURCES[load.resource]
        self._chip_share = (load.sms or SMS) / SMS
        self.memory_share = SIM_MEMORY_SHARE if kind_of(load.resource) == "memory" else 0.0
        op_s = load.count / self._resource.per_s / self._chip_share
        super().__init__(gpu, op_s, dynamic_w=0.0, output=np.empty(0))
        self.take(work)

    def take(self, work: ResourceWork) -> None:
        """Take the output and the power of other inputs."""
        self._output = work.expected_output()
        self._dynamic_w = self._chip_share * self._resource.added_w(work.bits.pooled()["toggle_k"] or 0.0)
