"""Recognizes outputs that stand for work which has not run yet."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from concurrent.futures import Future
from enum import Enum
from functools import partial
from numbers import Number
from threading import Thread
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

from powerbench.core.errors import PowerbenchError
from powerbench.usercode.arrays import address, arrays_in, library_of, of_type, reachable
from powerbench.usercode.outputs import leaves_of

_LIBRARIES_FUTURES = (
    "multiprocessing.pool:AsyncResult",
    "multiprocessing.process:BaseProcess",
    "subprocess:Popen",
    "torch:Future",
)
_EVENTS = ("pyopencl:Event", "torch:Event", "torch.cuda:Event", "cupy.cuda:Event", "pycuda.driver:Event")
"""These stand for work that is in a device's queue, and so is waited for."""
_DATA = (Number, str, bytes, bytearray, Enum, set, frozenset, list, tuple)


def refuse_deferred_work(output: object) -> None:
    """Raise PowerbenchError if an op returned a function, or if any part of its output is known to be lazy."""
    if isinstance(output, FunctionType | MethodType | BuiltinMethodType | partial):
        raise PowerbenchError("it returns a function. If it sets that op up, put @powerbench.benchmark above it.")
    lazy_parts = list(filter(_is_lazy, leaves_of(output)))
    for coroutine in filter(inspect.iscoroutine, lazy_parts):
        # Python would warn that it was never awaited.
        coroutine.close()
    if lazy_parts:
        raise PowerbenchError(
            f"it returns a lazy {type(lazy_parts[0]).__name__}, whose work has not run. Have the op finish that work "
            "and return the result, as `list(…)`, `asyncio.run(…)` or `.result()` does."
        )


def holds_no_result(output: object, held: Sequence[Any]) -> bool:
    """Whether an output is only of unknown objects, in which there is no array but those that its op `held`.

    A lazy object of any class looks like this.
    """
    parts = leaves_of(output)
    if not parts or of_type(parts, *_EVENTS) or any(map(_is_data, parts)):
        return False
    return set(map(address, arrays_in(reachable(*parts)))) <= set(map(address, held))


def _is_lazy(part: Any) -> bool:
    """Whether a value is an iterator, an awaitable, a future, a graph of Dask's, or a tensor that has only a shape."""
    if library_of(part):
        return library_of(part) == "torch" and part.is_meta
    if isinstance(part, Iterator | AsyncIterator | Awaitable | Future | Thread):
        return True
    return bool(of_type([part], *_LIBRARIES_FUTURES)) or hasattr(type(part), "__dask_graph__")


def _is_data(part: object) -> bool:
    """Whether a value is plain data, or offers its numbers to NumPy."""
    protocols = ("__array__", "__array_interface__", "__cuda_array_interface__", "__dlpack__")
    return bool(library_of(part)) or isinstance(part, _DATA) or any(hasattr(type(part), name) for name in protocols)
