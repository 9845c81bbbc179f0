"""The backend of the simulated GPU, which computes each op once with NumPy and charges the GPU for its repeats."""

import threading
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from powerbench.backends.program import Program
from powerbench.backends.protocol import AnyJob
from powerbench.core.clock import Span
from powerbench.core.errors import DeviceError
from powerbench.sim.gpu import SimGpu

SMS = 132
"""The simulated GPU has as many multiprocessors as an H100."""
_SM_STEP = 8
_COMPILE_S = 0.05
_LEAST_OP_S = 2e-5
_LEAST_COPY_S = 1e-4
_COPY_BYTES_PER_S = 1e9
_WRONG_RESULT_OFFSET = 1000


class SimJob:
    """A simulated job, whose op takes `op_s` at full clock and adds `dynamic_w` to the idle power."""

    compile_s = _COMPILE_S
    memory_share = 0.0
    """The share of its added power that the memory draws."""

    def __init__(self, gpu: SimGpu, op_s: float, dynamic_w: float, output: NDArray[Any]) -> None:
        self._gpu = gpu
        self._op_s = op_s
        self._dynamic_w = dynamic_w
        self._output = output

    def submit(self, ops: int) -> Callable[[], Span]:
        """Queue `ops` repeats on the simulated GPU, and return a function that waits and tells when they ran."""
        gpu = self._gpu
        start_s, end_s = gpu.work(ops * max(self._op_s, _LEAST_OP_S), self._dynamic_w, self.memory_share)

        def wait() -> Span:
            gpu.clock.sleep(end_s - gpu.now_s())
            if gpu.spec.hangs:
                threading.Event().wait()
            if gpu.spec.gpu_error_s is not None and end_s >= gpu.spec.gpu_error_s:
                raise DeviceError("the simulated GPU failed")
            return Span(gpu.to_ns(start_s), gpu.to_ns(end_s))

        return wait

    def output(self) -> NDArray[Any]:
        """Return the op's output, spoiled if the GPU is set to give wrong results."""
        return self._output + _WRONG_RESULT_OFFSET if self._gpu.spec.wrong_results else self._output

    def transfer(self) -> None:
        """Wait for as long as copying the data to the device and back would take."""
        self._gpu.clock.sleep(_LEAST_COPY_S + 2 * self._output.nbytes / _COPY_BYTES_PER_S)

    def close(self) -> None:
        """Do nothing, since the job holds nothing on a device."""


class SimBackend:
    """An open context on the simulated GPU, which raises its idle power until it is closed."""

    multiprocessors = SMS

    def __init__(self, gpu: SimGpu) -> None:
        self._gpu = gpu
        gpu.hold_contexts(1)

    def load(self, program: Program[AnyJob]) -> AnyJob:
        """Load a program as a job on the simulated GPU."""
        return program.on_sim(self._gpu)

    def granted_sms(self, sms: int) -> int | None:
        """Return the multiprocessors that an op gets which asks for `sms`: as on an H100, the next multiple of 8."""
        return min(sms + -sms % _SM_STEP, SMS)

    def clear_kernels(self) -> None:
        """Do nothing, since this backend compiles nothing."""

    def close(self) -> None:
        """Release the context, so that the simulated GPU goes back to sleep."""
        self._gpu.hold_contexts(0)
