"""Tells whether any thread is capturing a CUDA graph, which a mark or a wait on the whole GPU would break.

The driver tells that only for a stream that is named to it. So the calls with which PyTorch, CuPy and NVIDIA's bindings
begin a capture are wrapped, to learn their streams. Nothing else about those calls changes.
"""

import functools
import gc
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from ctypes import byref, c_int, c_void_p
from typing import Any

_BINDINGS = {
    "cuda.bindings.driver": (("cuStreamBeginCapture", "cuStreamBeginCaptureToGraph"), "cuStreamEndCapture"),
    "cuda.bindings.runtime": (("cudaStreamBeginCapture", "cudaStreamBeginCaptureToGraph"), "cudaStreamEndCapture"),
}
"""For each module, the functions that begin a capture and the one that ends it. Each takes the stream first."""


class Captures:
    """The streams of a process on which a capture may be under way. `lock` is held while one begins."""

    def __init__(self, driver: Any, lock: AbstractContextManager[object]) -> None:
        self._driver = driver
        self._lock = lock
        self._streams: dict[int, object] = {}
        """Each handle with its library's object, which keeps the stream from being destroyed."""
        self._begun_by_bindings: set[int] = set()
        self._unwatched: dict[str, Callable[[Any], None]] = {
            "torch": self._watch_torch,
            "cupy": self._watch_cupy,
            **dict.fromkeys(_BINDINGS, self._watch_bindings),
        }

    def are_under_way(self) -> bool:
        """Return whether a capture is under way. While the caller holds the lock, none begins."""
        for name in self._unwatched.keys() & sys.modules.keys():
            # A module that is still being imported lacks its attributes, and is tried again later.
            with suppress(AttributeError):
                self._unwatched[name](sys.modules[name])
                del self._unwatched[name]
        if self._streams:
            self._streams = {handle: stream for handle, stream in self._streams.items() if self._is_capturing(handle)}
        return bool(self._streams or self._begun_by_bindings)

    def _is_capturing(self, handle: int) -> bool:
        """Ask the driver whether a stream is capturing, or has a broken capture that was not ended yet."""
        status = c_int()
        return not self._driver.cuStreamIsCapturing(c_void_p(handle), byref(status)) and bool(status.value)

    def _watch_torch(self, torch: Any) -> None:
        """Learn of PyTorch's captures, which take the current stream."""

        def note(*_: object, **__: object) -> None:
            stream = torch.cuda.current_stream()
            self._streams[stream.cuda_stream] = stream

        self._streams |= {stream.cuda_stream: stream for stream in _instances(torch.cuda.Stream)}
        self._wrap(torch.cuda.CUDAGraph, "capture_begin", note)

    def _watch_cupy(self, cupy: Any) -> None:
        """Learn of CuPy's captures, which are begun on a stream's object."""

        def note(stream: Any, *_: object, **__: object) -> None:
            self._streams[stream.ptr] = stream

        self._streams |= {stream.ptr: stream for stream in _instances(cupy.cuda.Stream) if hasattr(stream, "ptr")}
        for stream_type in (cupy.cuda.Stream, cupy.cuda.ExternalStream):
            self._wrap(stream_type, "begin_capture", note)

    def _watch_bindings(self, module: Any) -> None:
        """Learn of captures through NVIDIA's bindings. Their streams can be destroyed, so the ends are followed too."""
        begin_names, end_name = _BINDINGS[module.__name__]

        def handle_of(*args: Any, **kwargs: Any) -> int:
            return int(args[0] if args else kwargs.get("hStream", kwargs.get("stream", 0)))

        def begun(result: Any, *args: object, **kwargs: object) -> None:
            if not int(result[0]):
                self._begun_by_bindings.add(handle_of(*args, **kwargs))

        def ended(_: Any, *args: object, **kwargs: object) -> None:
            self._begun_by_bindings.discard(handle_of(*args, **kwargs))

        self._wrap(module, end_name, after=ended)
        for name in begin_names:
            self._wrap(module, name, after=begun)

    def _wrap(
        self, owner: Any, name: str, before: Callable[..., None] | None = None, after: Callable[..., None] | None = None
    ) -> None:
        """Have a library's function run under the lock, with a call before it or one that gets its result."""
        function = getattr(owner, name)

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with self._lock:
                if before is not None:
                    with suppress(Exception):
                        before(*args, **kwargs)
                result = function(*args, **kwargs)
                if after is not None:
                    with suppress(Exception):
                        after(result, *args, **kwargs)
                return result

        # A type that is compiled cannot be changed.
        with suppress(TypeError):
            setattr(owner, name, wrapper)


def _instances(stream_type: type) -> list[Any]:
    """Return a library's existing streams, since a capture may have begun before the first window."""
    return [referrer for referrer in gc.get_referrers(stream_type) if type(referrer) is stream_type]
