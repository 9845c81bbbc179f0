"""Loads the copied arguments of a group of calls, so that the calls can be made again."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from operator import itemgetter
from typing import Any

import numpy as np

from powerbench.profiler.capture import CallGroup
from powerbench.profiler.operators import is_plain, tensors_in
from powerbench.profiler.overwritten import RESTORE, overwritten_inputs
from powerbench.usercode.arrays import sampled
from powerbench.usercode.benchmarks import Op

_MOST_DRIFT = 0.1
"""A tensor has drifted if its share of zeros and non-finite values has moved by more than this."""
_MOST_SAMPLED = 8
"""So many of a call's largest tensors have their values sampled."""
Arguments = tuple[Sequence[Any], dict[str, Any]]


class Replay:
    """Calls that stand for those of a group. `calls` has a function for each entry of `arguments`."""

    def __init__(self, group: CallGroup, function: Callable[..., object], arguments: Sequence[Arguments]) -> None:
        self.group = group
        self.arguments = arguments
        self.calls: list[Op] = [partial(function, *args, **kwargs) for args, kwargs in arguments]
        self.restores: Replay | None = None
        """If each call begins by putting back some of its inputs: a replay of that alone."""

    def calls_in_step(self, number: int) -> list[Op]:
        """Return the group's calls for the step of this number. Each step goes on through the copies from the last."""
        return list(islice(cycle(self.calls), number * self.group.count, (number + 1) * self.group.count))


class GroupReplay(Replay):
    """A group's calls, ready to be made again on each of the copies of their arguments, in each of its sets."""

    def __init__(self, group: CallGroup) -> None:
        operator = group.operator
        arguments = [
            copy.loaded(fresh=operator.writes or set_number > 0)
            for set_number in range(group.sets)
            for copy in group.copies
        ]
        function = operator.function
        if operator.out_of_place is not None and _outputs_match_targets(operator.out_of_place, *arguments[0]):
            function = operator.out_of_place
        super().__init__(group, function, arguments)
        if group.restored is None:
            group.restored = overwritten_inputs(operator, *arguments[0])
        if group.restored:
            self._restore_before_calls(group.restored)
        self._watched: list[Any] = []
        if operator.writes and function is not operator.out_of_place:
            # Its first call fills its outputs, which is no change of inputs.
            self.calls[0]()
            self._watched = _largest(tensors_in(arguments[0]))
        self._initial_shares = list(map(_zero_or_non_finite_share, self._watched))

    def has_drifted(self) -> bool:
        """Whether repeating the calls has turned their tensors into zeros, infinities or NaNs, or out of them."""
        if self.restores is not None:
            # Its inputs may have been put back last, and the first shares are those after a call.
            self.calls[0]()
        return any(
            abs(_zero_or_non_finite_share(tensor) - share) > _MOST_DRIFT
            for tensor, share in zip(self._watched, self._initial_shares, strict=True)
        )

    def uniform_share(self) -> float:
        """Make one call, and return the share of its tensors' bytes that hold their tensor's commonest number."""
        tensors = _largest(list(filter(is_plain, tensors_in(self.calls[0](), self.arguments[0]))))
        all_bytes = sum(tensor.nbytes for tensor in tensors)
        return float(sum(tensor.nbytes * _commonest_share(tensor) for tensor in tensors) / (all_bytes or 1))

    def _restore_before_calls(self, restored: Sequence[int]) -> None:
        """Have each call begin by putting back its tensors of these indices, from the group's untouched copies."""

        def chosen(arguments: object) -> list[Any]:
            """Return the tensors to put back, from among one call's arguments."""
            tensors = tensors_in(arguments)
            return [tensors[index] for index in restored]

        group = self.group
        originals = [chosen(copy.loaded(fresh=False)) for copy in group.copies]
        pairs: list[Arguments] = [((chosen(now), first), {}) for now, first in zip(self.arguments, cycle(originals))]
        of_restores = replace(group, operator=RESTORE, time_s=group.restore_s, restored=(), restore_s=0.0)
        self.restores = Replay(of_restores, RESTORE.function, pairs)
        self.calls = [partial(_call_after, *pair) for pair in zip(self.restores.calls, self.calls, strict=True)]


def steps_of(replays: Sequence[Replay]) -> list[list[tuple[CallGroup, Op]]]:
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


def _call_after(restore: Op, call: Op) -> object:
    """Put a call's inputs back, and then make the call."""
    restore()
    return call()


def _largest(tensors: list[Any]) -> list[Any]:
    """Return the few largest of some tensors."""
    return sorted(tensors, key=lambda tensor: -tensor.numel())[:_MOST_SAMPLED]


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


def _commonest_share(tensor: Any) -> float:
    """Return the share of a sample of a tensor's values that repeat the commonest of them."""
    values = sampled(tensor)
    if values is None or values.size < 2:
        return 0.0
    _, counts = np.unique(values, return_counts=True)
    return float((counts.max() - 1) / (values.size - 1))
