"""Captures calls of an op in a CUDA graph, by its own library, whose allocator must know of the capture."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from powerbench.core.errors import PowerbenchError
from powerbench.usercode.arrays import is_on_host, library_of
from powerbench.usercode.benchmarks import Op
from powerbench.usercode.cuda_context import captured_nodes

Calls = Callable[[int], object]
"""Calls an op so many times, and returns the last output."""


def captured(calls: Calls, count: int, arrays: Sequence[Any], ordinal: int) -> tuple[Op, object]:
    """Return a function that replays `count` calls on the current stream, and the output that the last one writes."""
    libraries = {library_of(each) for each in arrays if not is_on_host(each)}
    if libraries not in ({"torch"}, {"cupy"}):
        raise PowerbenchError("a CUDA graph takes an op whose arrays are all PyTorch's, or all CuPy's")
    replay, output, nodes = (_by_torch if libraries == {"torch"} else _by_cupy)(calls, count, ordinal)
    if nodes < count:
        raise PowerbenchError("its kernels are not on the library's current stream, so a CUDA graph misses them")
    return replay, output


def _by_torch(calls: Calls, count: int, ordinal: int) -> tuple[Op, object, int]:
    cuda = sys.modules["torch"].cuda
    graph, stream = cuda.CUDAGraph(), cuda.Stream(ordinal)
    # The outer block restores the stream where a failed capture does not.
    with cuda.device(ordinal), cuda.stream(stream):
        # Libraries make their workspaces for each stream, which they cannot do during a capture.
        calls(count)
        with _refusing_to_wait(cuda):
            calls(count)
        with cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = calls(count)
            nodes = captured_nodes(stream.cuda_stream)
    return graph.replay, output, nodes


@contextmanager
def _refusing_to_wait(cuda: Any) -> Iterator[None]:
    """An op that waits for the GPU raises here, and not in a capture, whose failure PyTorch may not recover from."""
    before = cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):
        cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            cuda.set_sync_debug_mode(before)


def _by_cupy(calls: Calls, count: int, ordinal: int) -> tuple[Op, object, int]:
    cuda = sys.modules["cupy"].cuda
    with cuda.Device(ordinal), cuda.Stream(non_blocking=True) as stream:
        calls(count)
        stream.synchronize()
        stream.begin_capture()
        try:
            output = calls(count)
            nodes = captured_nodes(stream.ptr)
        finally:
            graph = stream.end_capture()
    current = cuda.get_current_stream(ordinal)
    # CuPy pools memory by stream, so the graph's temporaries are its own for as long as that stream lives.
    return lambda _kept=stream: graph.launch(current), output, nodes
