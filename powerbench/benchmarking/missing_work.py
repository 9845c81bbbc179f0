"""Finds ops whose repeats do not do the work that the user means to measure.

A slow first call proves nothing by itself, since honest ops compile, tune and allocate in it. So each test here needs
other evidence too, and takes a few more calls at most.
"""

import functools
import gc
import time
import timeit
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.benchmarking.fresh_inputs import ChangedInput, repeats_are_cheaper
from powerbench.benchmarking.variant import Variant
from powerbench.core.flags import Flag
from powerbench.usercode import arrays
from powerbench.usercode.deferred import holds_no_result
from powerbench.usercode.outputs import leaves_of, parts_of

_LEAST_LAUNCH_S = 1e-6
"""No launch of a kernel from Python is quicker. The quickest take about 2 µs."""
_WORK_S = 2e-4
"""A first call that takes the CPU for this long did more than run cold code. Making a lazy object takes less."""
_TIMED_CALLS = 200
_FUNCTOOLS_CACHE = type(functools.cache(int))


def flag_missing_work(variant: Variant, changed: Sequence[ChangedInput]) -> None:
    """Flag a warm op that worked only once, or shows no sign of any work."""
    launches_nothing = variant.cell.paced_by_host and variant.job.call_s < _LEAST_LAUNCH_S
    if _only_looks_up(variant) or _returns_stored_result(variant) or repeats_are_cheaper(variant, changed):
        variant.flag(Flag.WORKS_ONCE)
    elif launches_nothing or _returns_unknown_promise(variant):
        variant.flag(Flag.NO_WORK_SEEN)


def _only_looks_up(variant: Variant) -> bool:
    """Whether an op worked in its first call, or has a cache, and now returns nothing new in next to no time.

    That is less than NumPy takes to add two numbers, which is about three times what a cache takes to answer.
    """
    if not (variant.first_call_cpu_s > _WORK_S or _caches_of(variant)):
        return False
    number, total = np.zeros((2, 1))
    addition_s = _cpu_s(lambda: np.add(number, number, total))
    return _is_quicker_than(addition_s, variant) and _is_same(leaves_of(variant.call()), leaves_of(variant.call()))


def _returns_unknown_promise(variant: Variant) -> bool:
    """Whether an op quickly returns a new object with no result in it, while no GPU is seen to work for it."""
    if variant.site.is_on_gpu and not variant.cell.paced_by_host:
        return False
    output = variant.call()
    if not holds_no_result(output, variant.held):
        return False
    # Triton's launches return their kernel, which is the same each time.
    return not _is_same(leaves_of(output), leaves_of(variant.call())) and _is_quicker_than(_WORK_S, variant)


def _is_quicker_than(seconds: float, variant: Variant) -> bool:
    """Whether a call takes less time than this. The CPU's time settles close cases, since a busy host adds none."""
    if variant.job.call_s > 10 * seconds or variant.cell.timing == "graph":
        return False
    cpu_s = _cpu_s(variant.op)
    variant.site.wait(None)
    return cpu_s < seconds


def _cpu_s(call: Callable[[], object]) -> float:
    """Return the CPU's time for one call among many, in the quickest of three batches."""
    return min(timeit.repeat(call, timer=time.thread_time, repeat=3, number=_TIMED_CALLS)) / _TIMED_CALLS


def _is_same(parts: Sequence[object], others: Sequence[object]) -> bool:
    """Whether two outputs consist of the very same objects."""
    return list(map(id, parts)) == list(map(id, others))


def _caches_of(variant: Variant) -> list[Any]:
    """Return the functions under `functools.cache` or `lru_cache` that an op refers to."""
    return [value for value in arrays.reachable(variant.op) if type(value) is _FUNCTOOLS_CACHE]


def _returns_stored_result(variant: Variant) -> bool:
    """Whether all of an op's output is arrays that an earlier call made, or copies of those.

    The stored arrays are altered for one call. An op that only reuses their memory writes the right values again.
    """
    with suppress(*arrays.COPY_ERRORS):
        stored = _arrays_kept_from_calls(variant)
        parts = leaves_of(variant.call()) if stored else []
        sources = [next((array for array in stored if _is_equal(array, part)), None) for part in parts]
        if not sources or any(source is None for source in sources):
            return False
        if not all(map(arrays.is_writable, sources)):
            return _is_same(parts, sources)
        saved = list(map(arrays.on_host, sources))
        altered = list(map(_altered, saved))
        try:
            for source, values in zip(sources, altered, strict=True):
                arrays.overwrite(source, values)
            return all(map(_is_equal, altered, leaves_of(variant.call())))
        finally:
            for source, values in zip(sources, saved, strict=True):
                arrays.overwrite(source, values)
    return False


def _arrays_kept_from_calls(variant: Variant) -> list[Any]:
    """Return the arrays of its output's shapes that an op did not hold before its first call, and that it now keeps."""
    parts = parts_of(variant.call())
    shapes = {tuple(part.shape) for part in parts}
    references = list(map(weakref.ref, parts))
    del parts
    outlived_call = [reference() for reference in references]
    cached = [referent for cache in _caches_of(variant) for referent in gc.get_referents(cache)]
    kept = arrays.arrays_in(arrays.reachable(*outlived_call, variant.op, *cached))
    return [
        array for array in kept if tuple(array.shape) in shapes and arrays.address(array) not in variant.given_addresses
    ]


def _is_equal(array: Any, other: Any) -> bool:
    """Whether two values are arrays of one shape with the same bits."""
    if not arrays.library_of(other) or tuple(array.shape) != tuple(other.shape):
        return False
    return array is other or arrays.has_same_bits(arrays.on_host(array), arrays.on_host(other))


def _altered(values: NDArray[Any]) -> NDArray[Any]:
    """Return a copy in which every number differs but is as harmless: its lowest bit flips, and a float's sign too."""
    octets = arrays.octets(values).copy()
    octets[:, 0] ^= 1
    if values.dtype.kind not in "biu":
        octets[:, -1] ^= 0x80
    return octets.view(values.dtype).reshape(values.shape)
