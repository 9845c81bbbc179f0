"""Tells whether an op's repeats are cheap because a first call changed its inputs, as a sort in place does."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from powerbench.benchmarking.variant import Variant
from powerbench.usercode import arrays
from powerbench.usercode.inputs import ArrayWatcher

_CHEAPER_FACTOR = 1.5
"""Repeats are far cheaper if the fastest fresh call takes this many times as long as the fastest repeat."""
_LEAST_PAIRS, _MOST_PAIRS = 2, 7
"""Pairs of a fresh call and a repeat are timed until they are alike. A pause of the host does not slow all seven."""
_MOST_SAVED_BYTES = 256 << 20
_SHORTEST_SAVED_LIST = 100


class ChangedInput(NamedTuple):
    """An array or a list that the ops' calls have changed."""

    key: object
    """An array's address, or a list's id."""
    write: Callable[[Any], None]
    fresh: Any
    """This is the input's content before any op was called."""
    settled: Any
    """This is the input's content after the ops were warmed up."""


class FreshInputs:
    """A copy of what some ops hold before any is called, with which a later call can be made as fresh as the first."""

    def __init__(self, variants: Sequence[Variant]) -> None:
        held = arrays.reachable(*(variant.op for variant in variants))
        self._lists = [(items, items.copy()) for items in _long_lists(held)]
        self._arrays: dict[object, tuple[Any, NDArray[Any]]] = {}
        room_bytes = _MOST_SAVED_BYTES
        for array in arrays.arrays_in(held):
            with suppress(*arrays.COPY_ERRORS):
                address, size_bytes = arrays.address(array), arrays.size_bytes(array)
                if address not in self._arrays and size_bytes <= room_bytes and arrays.is_writable(array):
                    self._arrays[address] = array, arrays.on_host(array)
                    room_bytes -= size_bytes

    def changed(self) -> list[ChangedInput]:
        """Return the inputs that have changed since the copy was made.

        Lists and integers count only if they were reordered. Otherwise they may be a cache, indices or locks that a
        first call sets, and the op could not safely run on what they held before.
        """
        changed = [
            ChangedInput(id(items), partial(items.__setitem__, slice(None)), fresh, items.copy())
            for items, fresh in self._lists
            if _is_reordered(np.array(list(map(id, fresh))), np.array(list(map(id, items))))
        ]
        for address, (array, fresh) in self._arrays.items():
            with suppress(*arrays.COPY_ERRORS):
                settled = arrays.on_host(array)
                if fresh.shape != settled.shape or arrays.has_same_bits(fresh, settled):
                    continue
                if fresh.dtype.kind not in "biu" or _is_reordered(fresh, settled):
                    changed.append(ChangedInput(address, partial(arrays.overwrite, array), fresh, settled))
        return changed


def repeats_are_cheaper(variant: Variant, changed: Sequence[ChangedInput]) -> bool:
    """Time a warm op on its fresh and its settled inputs in turn, and return whether the fresh ones take far longer.

    An op that has state is not timed, since its calls are no repeats, and earlier inputs could spoil that state.
    """
    keys = {*map(arrays.address, variant.held), *map(id, _long_lists(arrays.reachable(variant.op)))}
    its_inputs = [changed_input for changed_input in changed if changed_input.key in keys]
    if not its_inputs or _has_state(variant):
        return False

    def write(is_fresh: bool) -> None:
        """Give the inputs their fresh or their settled contents."""
        for changed_input in its_inputs:
            changed_input.write(changed_input.fresh if is_fresh else changed_input.settled)
        variant.job.wait()

    def call_ns(is_fresh: bool) -> int:
        """Return the time of one call, right after the inputs were written."""
        write(is_fresh)
        began_ns = variant.site.clock.now_ns()
        variant.call()
        return variant.site.clock.now_ns() - began_ns

    fresh_ns, repeat_ns = [], []
    for pairs in range(1, _MOST_PAIRS + 1):
        try:
            fresh_ns.append(call_ns(is_fresh=True))
        except Exception:
            # The op fills that array in its first call, and cannot run on what was there before.
            write(is_fresh=False)
            return False
        repeat_ns.append(call_ns(is_fresh=False))
        if pairs >= _LEAST_PAIRS and min(fresh_ns) <= _CHEAPER_FACTOR * min(repeat_ns):
            return False
    return True


def _has_state(variant: Variant) -> bool:
    """Whether a warm op still changes its arrays in each call."""
    watcher = ArrayWatcher(variant.held)
    variant.call()
    return bool(watcher.changed_addresses())


def _long_lists(values: Sequence[Any]) -> list[list[Any]]:
    """Return those of the values that are lists long enough to be an op's input."""
    return [value for value in values if type(value) is list and len(value) >= _SHORTEST_SAVED_LIST]


def _is_reordered(before: NDArray[Any], after: NDArray[Any]) -> bool:
    """Whether two arrays hold the same integers in different orders."""
    return not np.array_equal(before, after) and np.array_equal(np.sort(before, None), np.sort(after, None))
