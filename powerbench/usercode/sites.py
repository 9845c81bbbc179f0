"""Finds where an op runs, and how to wait for it."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from powerbench.core.clock import Clock, HostClock
from powerbench.core.device import Device
from powerbench.core.errors import PowerbenchError
from powerbench.usercode.arrays import arrays_in, library_of, of_type
from powerbench.usercode.cuda_context import CudaContext, context_handle, l2_bytes

_STREAMS = {
    "torch.cuda:Stream": "cuda_stream",
    "cupy.cuda:Stream": "ptr",
    "cupy.cuda:ExternalStream": "ptr",
    "pycuda.driver:Stream": "handle",
}


@dataclass(frozen=True)
class Site:
    """Where an op runs. The default is the host."""

    clock: Clock
    backend: str = "cpu"
    device: Device | None = None
    """None on the host, and where the library does not tell."""
    wait: Callable[[object], object] = lambda _: None
    """Waits for all that the op has queued, given its last output."""
    cache_bytes: int = 0
    """The size of a GPU's L2."""
    context: CudaContext | None = None
    streams: tuple[int, ...] = ()
    """The context's streams that the op may use, likeliest first."""

    @property
    def is_on_gpu(self) -> bool:
        return self.backend != "cpu" and (self.device is None or self.device.kind != "cpu")


class Sites:
    """The sites of one run's ops, which share their contexts."""

    def __init__(self) -> None:
        self.clock = HostClock()
        self._contexts: dict[int, CudaContext] = {}

    def of(self, held: Sequence[Any]) -> Site:
        """The site of an op that has been called. `held` is what it and its output refer to."""
        arrays = arrays_in(held)
        if queues := _opencl_queues(held):
            return _opencl_site(queues, self.clock)
        if of_type(held, "pyopencl:Kernel", "pyopencl:Buffer"):
            raise PowerbenchError("its OpenCL queue was not found. Have the op return the event of its last kernel.")
        places = {_place(each) for each in arrays} - {None}
        if len(places) > 1:
            raise PowerbenchError("its arrays are on several GPUs, and bench reads one. Use `measure().repeat()`.")
        kind, ordinal = next(iter(places), None) or ("cuda", None)
        handle = context_handle(ordinal) if kind == "cuda" else None
        if handle is not None and handle not in self._contexts:
            self._contexts[handle] = CudaContext(handle, self.clock)
        context = None if handle is None else self._contexts[handle]
        device = None if context is None else Device(context.uuid, "gpu", context.uuid)
        site = partial(Site, self.clock)
        if any(library_of(each) == "jax" for each in arrays):
            # JAX launches from threads of its own.
            on_host = sys.modules["jax"].default_backend() == "cpu"
            return site("cpu" if on_host else "jax", None if on_host else device, sys.modules["jax"].block_until_ready)
        if context is not None:
            wait = context.wait
            return site("cuda", device, lambda _: wait(), context.cache_bytes, context, _streams(held, context.ordinal))
        if places:
            return site(kind, None, partial(_wait_for_library, kind, ordinal))
        return site()

    def wait(self) -> None:
        """Waits for every CUDA context in use. Raises DeviceError if a kernel has broken one."""
        if not self._contexts and (handle := context_handle(None)) is not None:
            self._contexts[handle] = CudaContext(handle, self.clock)
        for context in self._contexts.values():
            context.wait()

    def close(self) -> None:
        for context in self._contexts.values():
            context.close()


def _place(array: Any) -> tuple[str, int | None] | None:
    """The kind and the ordinal of an array's GPU, where its library tells them."""
    library = library_of(array)
    if library == "cupy":
        return "hip" if sys.modules["cupy"].cuda.runtime.is_hip else "cuda", array.device.id
    if library == "torch" and array.device.type not in ("cpu", "meta"):
        return "hip" if sys.modules["torch"].version.hip else array.device.type, array.device.index
    return None


def _wait_for_library(kind: str, ordinal: int | None, _output: object) -> None:
    if (torch := sys.modules.get("torch")) is not None and torch.accelerator.is_available():
        torch.accelerator.synchronize(ordinal)
    elif kind == "hip":
        sys.modules["cupy"].cuda.Device(ordinal).synchronize()


def _streams(held: Sequence[Any], ordinal: int) -> tuple[int, ...]:
    found = [getattr(x, handle) for name, handle in _STREAMS.items() for x in of_type(held, name)]
    if (torch := sys.modules.get("torch")) is not None and torch.cuda.is_initialized():
        found.append(torch.cuda.current_stream(ordinal).cuda_stream)
    if (cupy := sys.modules.get("cupy")) is not None:
        found.append(cupy.cuda.get_current_stream(ordinal).ptr)
    return tuple(dict.fromkeys([*map(int, found[-4:]), 0]))


def _opencl_queues(held: Sequence[Any]) -> list[Any]:
    queues = of_type(held, "pyopencl:CommandQueue")
    queues += [each.command_queue for each in of_type(held, "pyopencl:Event")]
    queues += [each.queue for each in of_type(held, "pyopencl.array:Array")]
    return list({queue.int_ptr: queue for queue in queues if queue is not None}.values())


def _opencl_site(queues: Sequence[Any], clock: Clock) -> Site:
    from powerbench.backends.opencl_devices import opencl_devices

    handle = queues[0].device
    if any(queue.device != handle for queue in queues):
        raise PowerbenchError("its queues are on several devices, and bench reads one. Use `measure().repeat()`.")
    device = next((found for found, each in opencl_devices().items() if each == handle), None)
    cache_bytes = handle.global_mem_cache_size if device and device.kind != "cpu" else 0
    if device and device.is_nvidia and device.pci:
        # NVIDIA's OpenCL gives the size of the L1 caches.
        cache_bytes = l2_bytes(device.pci) or cache_bytes
    return Site(clock, "opencl", device, lambda _: [queue.finish() for queue in queues], cache_bytes)
