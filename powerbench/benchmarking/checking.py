"""Checks variants against their baseline, on calls like those that are measured.

A first call proves little: an autotuner runs every setting in it, into one output. So outputs are compared after the
warm-up, and with no right answer left in the memory that the op writes to.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.core.errors import WrongResultError
from powerbench.usercode import arrays
from powerbench.usercode.agreement import is_all_non_finite, require_agreement
from powerbench.usercode.outputs import Output, copy_output, parts_of

CheckedCall = Callable[[], object]
"""Calls an op as it is measured, waits for the device, and returns the output."""
_MOST_SAVED = 8
"""Of the arrays that an op holds and that could be its output, so many of the nearest are saved."""
_MOST_SPOILED = 4
"""So many free blocks of an output's size are overwritten. An op's temporaries may take the first few."""
_Contents = tuple[Any, NDArray[Any]]
"""An array of the user's, and values for it."""


@dataclass
class FirstCall:
    """What a variant's first call showed: whether its output was right, and which arrays it writes that to."""

    error: WrongResultError | None = None
    """How its output disagreed with the baseline's, if it did."""
    blank_outputs: list[_Contents] = field(default_factory=list)
    """The arrays that the op keeps and returns, each with values that hold no answer yet."""
    shares_output: bool = False
    """Whether it returns an array that the baseline returned too."""


class OutputCheck:
    """Compares the outputs of variants with that of one baseline. `output` is what the baseline first returned."""

    def __init__(self, baseline: str, output: object, tolerance: float | None) -> None:
        self._baseline = baseline
        self._tolerance = tolerance
        self._expected = copy_output(output)
        # While the baseline's output is held, no other op is given that memory with the answer in it.
        self._baseline_output = parts_of(output)
        self._baseline_changes = False

    def save_possible_outputs(self, held: Sequence[Any]) -> list[_Contents]:
        """Copy those of a variant's arrays that could be its output, before its first call writes to them."""
        sizes = {values.size for values in self._expected.values.values()}
        candidates = [array for array in held if arrays.is_writable(array) and arrays.length(array) in sizes]
        saved = []
        for array in candidates[:_MOST_SAVED]:
            with suppress(*arrays.COPY_ERRORS):
                saved.append((array, arrays.on_host(array)))
        return saved

    def inspect_first_call(self, output: object, saved: Sequence[_Contents], new_arrays: Sequence[Any]) -> FirstCall:
        """Compare a variant's first output with the baseline's, and find the arrays that it keeps and returns.

        `new_arrays` are those that the op has begun to hold in that call.
        """
        first = FirstCall(self._disagreement(copy_output(output)))
        saved_by_address = {arrays.address(array): (array, values) for array, values in saved}
        baseline_addresses = set(map(arrays.address, self._baseline_output))
        new_addresses = set(map(arrays.address, new_arrays))
        for part in filter(arrays.is_writable, parts_of(output)):
            address = arrays.address(part)
            if address in baseline_addresses:
                first.shares_output = True
                first.blank_outputs.append((part, _with_bits_flipped(arrays.on_host(part))))
            elif address in saved_by_address:
                first.blank_outputs.append(saved_by_address[address])
            elif address in new_addresses:
                first.blank_outputs.append((part, np.zeros_like(arrays.on_host(part))))
        return first

    def call_baseline_again(self, call: CheckedCall) -> None:
        """Call the baseline now that it is warm, and note whether it still gives the output that it first gave."""
        self._baseline_changes = self._disagreement(copy_output(call())) is not None

    def check(self, call: CheckedCall, first: FirstCall) -> list[str]:
        """Check a warm variant, and return what could not be checked. Raise WrongResultError if it is wrong."""
        output = call()
        actual = copy_output(output)
        allocators = [arrays.blank_like(part) for part in parts_of(output)]
        unchecked = [*self._expected.unreadable, *actual.unreadable]
        unchecked += [
            f"{place} (not finite)" for place, values in self._expected.values.items() if is_all_non_finite(values)
        ]
        del output
        if self._baseline_changes:
            # An op that changes its inputs gives another output each time, so only the first calls are comparable.
            if first.error:
                raise first.error
            return [*dict.fromkeys(unchecked), f"calls after the first, since the output of {self._baseline} changes"]
        if error := self._disagreement(actual):
            raise first.error or WrongResultError(f"it is right on its first call, but later {error}")
        self._check_from_blank(call, first, allocators)
        return list(dict.fromkeys(unchecked))

    def _check_from_blank(
        self, call: CheckedCall, first: FirstCall, allocators: Sequence[Callable[[], object]]
    ) -> None:
        """Raise WrongResultError if the op is right only by an answer that an earlier call left in memory."""
        to_restore = [(array, arrays.on_host(array)) for array, _ in first.blank_outputs]
        try:
            for array, values in first.blank_outputs:
                arrays.overwrite(array, values)
            for allocate in allocators:
                _fill_free_memory(allocate)
            error = self._disagreement(copy_output(call()))
        finally:
            for array, values in to_restore:
                arrays.overwrite(array, values)
        if error and first.shares_output:
            raise WrongResultError(
                f"it returns the same array as {self._baseline}, and either reads it or does not write all of it. "
                "Give it an array of its own."
            )
        if error:
            raise WrongResultError(f"it does not write all of its output: with no earlier answer in memory, {error}")

    def _disagreement(self, actual: Output) -> WrongResultError | None:
        """Return an error that says how an output differs from the baseline's, or None if the two agree."""
        try:
            require_agreement(self._expected, actual, self._tolerance, self._baseline)
        except WrongResultError as error:
            return error.with_traceback(None)
        return None


def _fill_free_memory(allocate: Callable[[], object]) -> None:
    """Allocate, overwrite and free the blocks that an allocator would hand out next, as far as there is room."""
    blocks = []
    with suppress(MemoryError, RuntimeError):
        for _ in range(_MOST_SPOILED):
            blocks.append(allocate())


def _with_bits_flipped(values: NDArray[Any]) -> NDArray[Any]:
    """Return a copy of an array with every bit flipped, so that each of its values is wrong."""
    flat = values.flatten()
    flipped = ~flat if flat.dtype == bool else (~flat.view(np.uint8)).view(flat.dtype)
    return flipped.reshape(values.shape)
