"""Loads the copied arguments of a group of calls, so that the calls can be made again."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice
from operator import itemgetter
from typing import Any

import numpy as np

from powerbench.profiler.capture import CallGroup
from powerbench.profiler.operators import is_plain, tensors_in
from powerbench.usercode.arrays import sampled
from powerbench.usercode.benchmarks import Op

_MOST_DRIFT = 0.1
"""A tensor has drifted if its share of zeros and non-finite values has moved by more than this."""
_MOST_WATCHED = 8
"""So many of a call's largest tensors are watched for drift."""


class GroupReplay:
    """A group's calls, ready to be made again on copies of their arguments.

    `calls` has a function for each of the group's copies, in each of its sets.
    """

    def __init__(self, group: CallGroup) -> None:
        self.group = group
        operator = group.operator
        self.arguments = [
            copy.loaded(fresh=operator.writes or set_number > 0)
            for set_number in range(group.sets)
            for copy in group.copies
        ]
        function = operator.function
        if operator.out_of_place is not None and _outputs_match_targets(operator.out_of_place, *self.arguments[0]):
            function = operator.out_of_place
        self.calls: list[Op] = [partial(function, *args, **kwargs) for args, kwargs in self.arguments]
        if operator.writes and not operator.name.startswith("aten."):
            self.calls = list(map(_restoring_integers, self.calls, self.arguments))
        self._watched: list[Any] = []
        if operator.writes and function is not operator.out_of_place:
            # Its first call fills its outputs, which is no change of inputs.
            self.calls[0]()
            largest_first = sorted(tensors_in(self.arguments[0]), key=lambda tensor: -tensor.numel())
            self._watched = largest_first[:_MOST_WATCHED]
        self._initial_shares = list(map(_zero_or_non_finite_share, self._watched))

    def calls_in_step(self, number: int) -> list[Op]:
        """Return the group's calls for the step of this number. Each step goes on through the copies from the last."""
        return list(islice(cycle(self.calls), number * self.group.count, (number + 1) * self.group.count))

    def has_drifted(self) -> bool:
        """Whether repeating the calls has turned their tensors into zeros, infinities or NaNs, or out of them."""
        return any(
            abs(_zero_or_non_finite_share(tensor) - share) > _MOST_DRIFT
            for tensor, share in zip(self._watched, self._initial_shares, strict=True)
        )


def steps_of(replays: Sequence[GroupReplay]) -> list[list[tuple[CallGroup, Op]]]:
    """Interleave some replays' calls into as many steps as use every copy. Each call comes with its group.

    Each group's calls are spread over a step. One group after another, power would alias against the sensor's samples.
    """
    step_count = max(math.ceil(len(replay.calls) / replay.group.count) for replay in replays)
    steps = []
    for step_number in range(step_count):
        placed = []
        for rank, replay in enumerate(replays):
            offset = (rank + 0.5) / len(replays)
            for index, call in enumerate(replay.calls_in_step(step_number)):
                position = (index + offset) / replay.group.count
                placed.append((position, replay.group, call))
        placed.sort(key=itemgetter(0))
        steps.append([(group, call) for _, group, call in placed])
    return steps


def _restoring_integers(call: Op, arguments: object) -> Op:
    """Wrap a call so that it first puts back the integer tensors that it changes. It is called once, to find those.

    A position that it advances would otherwise soon index out of bounds.
    """
    integers = [
        tensor
        for tensor in tensors_in(arguments)
        if is_plain(tensor) and not (tensor.is_floating_point() or tensor.is_complex())
    ]
    originals = [(tensor, tensor.clone()) for tensor in integers]
    call()
    changed = [(tensor, before) for tensor, before in originals if not tensor.equal(before)]

    def restore_and_call() -> object:
        """Put the integers back to their first values, and make the call."""
        for tensor, before in changed:
            tensor.copy_(before)
        return call()

    return restore_and_call


def _outputs_match_targets(out_of_place: Callable[..., object], args: Any, kwargs: Any) -> bool:
    """Whether an in-place operator's out-of-place form gives the types and shapes of the tensors it would write to."""
    try:
        outputs = tensors_in(out_of_place(*args, **kwargs))
    except (RuntimeError, TypeError):
        return False
    targets = tensors_in(args[0])
    return [(tensor.dtype, tensor.shape) for tensor in outputs] == [(tensor.dtype, tensor.shape) for tensor in targets]


def _zero_or_non_finite_share(tensor: Any) -> float:
    """Return the share of a sample of a tensor's values that are zero, infinite or NaN."""
    values = sampled(tensor)
    return 0.0 if values is None or not values.size else float(np.mean((values == 0) | ~np.isfinite(values)))
