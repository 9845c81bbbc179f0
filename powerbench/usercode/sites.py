"""Finds where an op runs, and how to wait for it."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from powerbench.core.clock import Clock, HostClock
from powerbench.core.device import Device
from powerbench.core.errors import PowerbenchError
from powerbench.usercode.arrays import arrays_in, library_of, of_type
from powerbench.usercode.cuda_context import CudaContext, context_handle, l2_bytes
from powerbench.usercode.jax_queue import has_jax_started, jax_fence

_STREAM_HANDLES = {
    "torch.cuda:Stream": "cuda_stream",
    "cupy.cuda:Stream": "ptr",
    "cupy.cuda:ExternalStream": "ptr",
    "pycuda.driver:Stream": "handle",
}
"""This gives the attribute that holds the driver's handle, for each library's class of CUDA streams."""
_MOST_STREAMS = 4
"""So many streams are tried for timing an op, besides the default stream."""


@dataclass(frozen=True)
class Site:
    """The execution context of an op: the device that it runs on, and how to wait for it. The default is the host."""

    clock: Clock
    backend: str = "cpu"
    device: Device | None = None
    """This is None on the host, and where the library does not tell."""
    wait: Callable[[object], object] = lambda _: None
    """Waits for all that the op has queued, given its last output."""
    cache_bytes: int = 0
    """The size of a GPU's L2."""
    context: CudaContext | None = None
    streams: tuple[int, ...] = ()
    """The context's streams that the op may use, likeliest first."""

    @property
    def is_on_gpu(self) -> bool:
        """Whether the op runs on a GPU or an accelerator, and not on the CPU, as it may even through OpenCL."""
        return self.backend != "cpu" and (self.device is None or self.device.kind != "cpu")


class _ArrayGpu(NamedTuple):
    """The GPU that holds an array, as the array's library names it."""

    kind: str
    """This is `cuda`, `hip`, or another of PyTorch's types of device."""
    ordinal: int | None


class Sites:
    """Finds the execution context of each of a run's ops, and holds the CUDA contexts that they share."""

    def __init__(self) -> None:
        self.clock = HostClock()
        self._contexts: dict[int, CudaContext] = {}

    def of(self, held: Sequence[Any]) -> Site:
        """Return where an op runs, judged by the objects that it and its output refer to. It must have been called."""
        arrays = arrays_in(held)
        if queues := _opencl_queues(held):
            return _opencl_site(queues, self.clock)
        if of_type(held, "pyopencl:Kernel", "pyopencl:Buffer"):
            raise PowerbenchError("its OpenCL queue was not found. Have the op return the event of its last kernel.")
        gpus = {_gpu_of(array) for array in arrays} - {None}
        if len(gpus) > 1:
            raise PowerbenchError("its arrays are on several GPUs, and bench reads one. Use `measure().repeat()`.")
        # An op with no array on a GPU may still use this thread's CUDA context.
        gpu = next(iter(gpus), None) or _ArrayGpu("cuda", ordinal=None)
        context = self._context(gpu.ordinal) if gpu.kind == "cuda" else None
        if any(library_of(array) == "jax" for array in arrays):
            return _jax_site(context, self.clock)
        if context is not None:
            return _cuda_site(context, held, self.clock)
        if gpus:
            return Site(self.clock, backend=gpu.kind, wait=partial(_wait_through_library, gpu))
        # An op may keep all its arrays out of sight, and still use JAX.
        return _jax_site(None, self.clock) if has_jax_started() else Site(self.clock)

    def wait(self) -> None:
        """Wait for every CUDA context in use. Raise DeviceError if a kernel has broken one."""
        if not self._contexts:
            self._context(ordinal=None)
        for context in self._contexts.values():
            context.wait()

    def close(self) -> None:
        """Free what was made for timing in each CUDA context. The contexts are the user's, and stay open."""
        for context in self._contexts.values():
            context.close()

    def _context(self, ordinal: int | None) -> CudaContext | None:
        """Return and keep the CUDA context of a device, or with None of this thread. Return None if there is none."""
        handle = context_handle(ordinal)
        if handle is None:
            return None
        if handle not in self._contexts:
            self._contexts[handle] = CudaContext(handle, self.clock)
        return self._contexts[handle]


def _gpu_of(array: Any) -> _ArrayGpu | None:
    """Return the GPU that holds an array of PyTorch's or CuPy's, or None for any other array."""
    library = library_of(array)
    if library == "cupy":
        kind = "hip" if sys.modules["cupy"].cuda.runtime.is_hip else "cuda"
        return _ArrayGpu(kind, array.device.id)
    if library == "torch" and array.device.type not in ("cpu", "meta"):
        kind = "hip" if sys.modules["torch"].version.hip else array.device.type
        return _ArrayGpu(kind, array.device.index)
    return None


def _wait_through_library(gpu: _ArrayGpu, _output: object) -> None:
    """Wait for all the work on a GPU that has no CUDA context, through PyTorch or CuPy."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.accelerator.is_available():
        torch.accelerator.synchronize(gpu.ordinal)
    elif gpu.kind == "hip":
        sys.modules["cupy"].cuda.Device(gpu.ordinal).synchronize()


def _card_of(context: CudaContext) -> Device:
    """Return the GPU of a CUDA context, described by its UUID alone."""
    return Device(name=context.uuid, kind="gpu", uuid=context.uuid)


def _jax_site(context: CudaContext | None, clock: Clock) -> Site:
    """Return the site of an op of JAX's. The host times it, since JAX launches on streams of its own."""
    jax = sys.modules["jax"]
    is_on_cpu = jax.default_backend() == "cpu"
    wait_for_device = jax_fence() if is_on_cpu or context is None else context.wait

    def wait(output: object) -> None:
        """Wait for the output, which raises if its computation failed, and then for all other work."""
        jax.block_until_ready(output)
        wait_for_device()

    if is_on_cpu:
        return Site(clock, wait=wait)
    return Site(clock, backend="jax", device=None if context is None else _card_of(context), wait=wait)


def _cuda_site(context: CudaContext, held: Sequence[Any], clock: Clock) -> Site:
    """Return the site of an op that runs in a CUDA context, and refers to the objects `held`."""
    return Site(
        clock,
        backend="cuda",
        device=_card_of(context),
        wait=lambda _output: context.wait(),
        cache_bytes=context.cache_bytes,
        context=context,
        streams=_candidate_streams(held, context.ordinal),
    )


def _candidate_streams(held: Sequence[Any], ordinal: int) -> tuple[int, ...]:
    """Return the handles of the CUDA streams that an op may use: its own, its libraries' current, and the default."""
    handles = []
    for class_name, attribute in _STREAM_HANDLES.items():
        handles += [getattr(stream, attribute) for stream in of_type(held, class_name)]
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        handles.append(torch.cuda.current_stream(ordinal).cuda_stream)
    cupy = sys.modules.get("cupy")
    if cupy is not None:
        handles.append(cupy.cuda.get_current_stream(ordinal).ptr)
    default_stream = 0
    return tuple(dict.fromkeys([*map(int, handles[-_MOST_STREAMS:]), default_stream]))


def _opencl_queues(held: Sequence[Any]) -> list[Any]:
    """Return the distinct OpenCL queues among an op's objects, with those of its OpenCL events and arrays."""
    queues = of_type(held, "pyopencl:CommandQueue")
    queues += [event.command_queue for event in of_type(held, "pyopencl:Event")]
    queues += [array.queue for array in of_type(held, "pyopencl.array:Array")]
    return list({queue.int_ptr: queue for queue in queues if queue is not None}.values())


def _opencl_site(queues: Sequence[Any], clock: Clock) -> Site:
    """Return the site of an op that uses these OpenCL queues. Raise PowerbenchError if they are on several devices."""
    from powerbench.backends.opencl_devices import opencl_devices

    handle = queues[0].device
    if any(queue.device != handle for queue in queues):
        raise PowerbenchError("its queues are on several devices, and bench reads one. Use `measure().repeat()`.")
    device = next((listed for listed, its_handle in opencl_devices().items() if its_handle == handle), None)
    cache_bytes = handle.global_mem_cache_size if device and device.kind != "cpu" else 0
    if device and device.is_nvidia and device.pci:
        # NVIDIA's OpenCL gives the size of the L1 caches.
        cache_bytes = l2_bytes(device.pci) or cache_bytes
    return Site(
        clock,
        backend="opencl",
        device=device,
        wait=lambda _output: [queue.finish() for queue in queues],
        cache_bytes=cache_bytes,
    )
