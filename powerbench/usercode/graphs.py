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
    """Capture `count` calls of an op in a CUDA graph, and return a function that replays it, with the last output.

    The graph replays on the current stream. `arrays` are the op's, and tell which library captures it.
    """
    libraries = {library_of(array) for array in arrays if not is_on_host(array)}
    if libraries not in ({"torch"}, {"cupy"}):
        raise PowerbenchError("a CUDA graph takes an op whose arrays are all PyTorch's, or all CuPy's")
    capture = _capture_with_torch if libraries == {"torch"} else _capture_with_cupy
    replay, output, nodes = capture(calls, count, ordinal)
    if nodes < count:
        raise PowerbenchError("its kernels are not on the library's current stream, so a CUDA graph misses them")
    return replay, output


def _capture_with_torch(calls: Calls, count: int, ordinal: int) -> tuple[Op, object, int]:
    """Capture calls in a graph of PyTorch's, and return its replay function, the last output and its count of nodes."""
    cuda = sys.modules["torch"].cuda
    graph = cuda.CUDAGraph()
    stream = cuda.Stream(ordinal)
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
    """Make PyTorch raise at any call that waits for the GPU, for the length of a `with` block.

    An op that waits then fails here, and not in a capture, whose failure PyTorch may not recover from.
    """
    mode_before = cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):
        cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            cuda.set_sync_debug_mode(mode_before)


def _capture_with_cupy(calls: Calls, count: int, ordinal: int) -> tuple[Op, object, int]:
    """Capture calls in a graph of CuPy's, and return its replay function, the last output and its count of nodes."""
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
    current_stream = cuda.get_current_stream(ordinal)
    # CuPy pools memory by stream, so the graph's temporaries are its own for as long as that stream lives.
    return lambda _kept_alive=stream: graph.launch(current_stream), output, nodes
