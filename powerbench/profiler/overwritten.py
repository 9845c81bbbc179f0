"""Finds the inputs that a kernel overwrites, and puts them back between the calls of its replay.

Repeated on its own output, a kernel soon computes on zeros or infinities, which cost less than the step's numbers did.
A position that it advances would soon index out of bounds.
"""

from collections.abc import Sequence
from typing import Any

import torch

from powerbench.profiler.kinds import COPY
from powerbench.profiler.operators import Operator, is_plain, tensors_in

_INTEGERS_BY_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _copy_bits(targets: Sequence[Any], originals: Sequence[Any]) -> None:
    """Copy tensors with a kernel each. `copy_` would make a node of another type in a CUDA graph."""
    for target, original in zip(targets, originals, strict=True):
        torch.add(_bits(original), 0, out=_bits(target))


RESTORE = Operator("restore", COPY, _copy_bits, writes=True, outputs=(0,))
"""Puts the values of a list of tensors back, from a second list."""


def overwritten_inputs(operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[int, ...]:
    """Make a call twice, and return the indices, among its tensors, of those that a replay must put back each time.

    Those are the inputs that the second call changes again, and any integers that the first one changes. ATen's own
    operators have none: most have an out-of-place form, and an optimizer's state stays realistic.
    """
    if not operator.writes or operator.name.startswith("aten."):
        return ()
    read_ids = set(map(id, operator.tensors_read(args, kwargs)))
    inputs = {
        index: tensor
        for index, tensor in enumerate(tensors_in(args, kwargs))
        if id(tensor) in read_ids and _can_restore(tensor)
    }

    def changed_by_call(candidates: dict[int, Any]) -> dict[int, Any]:
        """Make the call, and return the earlier values of those candidates that it changed."""
        earlier = {index: tensor.clone() for index, tensor in candidates.items()}
        operator.function(*args, **kwargs)
        return {index: values for index, values in earlier.items() if not _bits(values).equal(_bits(inputs[index]))}

    changed = changed_by_call(inputs)
    if not changed:
        return ()
    integers = {
        index: values for index, values in changed.items() if not (values.is_floating_point() or values.is_complex())
    }
    _copy_bits([inputs[index] for index in integers], list(integers.values()))
    changed = {index: inputs[index] for index in changed if index not in integers}
    indices = sorted({*integers, *changed_by_call(changed)})
    # A kernel may get one tensor as two arguments.
    return tuple({(inputs[index].data_ptr(), inputs[index].shape): index for index in indices}.values())


def _can_restore(tensor: Any) -> bool:
    """Whether a tensor's values can be put back. An expanded one cannot be written to."""
    if not is_plain(tensor) or tensor.element_size() not in _INTEGERS_BY_SIZE:
        return False
    return all(stride or size == 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def _bits(tensor: Any) -> Any:
    """View a tensor as integers, which every type of number can be copied and compared as, NaN included."""
    return tensor.view(_INTEGERS_BY_SIZE[tensor.element_size()])
