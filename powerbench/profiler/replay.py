"""A group's copies, loaded and ready to be called."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from powerbench.profiler.capture import Group
from powerbench.profiler.operators import is_plain, tensors_in
from powerbench.usercode.arrays import sampled
from powerbench.usercode.benchmarks import Op

_MOVED, _MOST_WATCHED = 0.1, 8


class Replay:
    """`calls` has a function for each of a group's copies, in each of its sets."""

    def __init__(self, group: Group) -> None:
        self.group, operator = group, group.operator
        self.arguments = [x.loaded(fresh=operator.writes or at > 0) for at in range(group.sets) for x in group.copies]
        function = operator.function
        if operator.twin is not None and _gives_the_same(operator.twin, *self.arguments[0]):
            function = operator.twin
        self.calls: list[Op] = [partial(function, *args, **kwargs) for args, kwargs in self.arguments]
        if operator.writes and not operator.name.startswith("aten."):
            self.calls = list(map(_with_integers_kept, self.calls, self.arguments))
        self._watched: list[Any] = []
        if operator.writes and function is not operator.twin:
            # Its first call fills its outputs, which is no change of inputs.
            self.calls[0]()
            self._watched = sorted(tensors_in(self.arguments[0]), key=lambda each: -each.numel())[:_MOST_WATCHED]
        self._before = list(map(_blank_share, self._watched))

    def in_step(self, number: int) -> list[Op]:
        """As many calls as a step makes. Each step goes on through the copies from where the last one stopped."""
        return list(islice(cycle(self.calls), number * self.group.count, (number + 1) * self.group.count))

    def has_drifted(self) -> bool:
        """Whether repeats have turned its values into zeros, infinities or NaNs, or out of them."""
        return any(
            abs(_blank_share(x) - before) > _MOVED for x, before in zip(self._watched, self._before, strict=True)
        )


def steps_of(replays: Sequence[Replay]) -> list[list[tuple[Group, Op]]]:
    """Their calls in as many steps as use every copy.

    Each group's calls are spread over a step. One group after another, power would beat against the sensor's samples.
    """
    steps = []
    for number in range(max(math.ceil(len(each.calls) / each.group.count) for each in replays)):
        placed = [
            ((at + (rank + 0.5) / len(replays)) / each.group.count, each.group, call)
            for rank, each in enumerate(replays)
            for at, call in enumerate(each.in_step(number))
        ]
        steps.append([(group, call) for _, group, call in sorted(placed, key=lambda each: each[0])])
    return steps


def _with_integers_kept(call: Op, arguments: object) -> Op:
    """Puts back the integers that a call changes. A position that it advances would soon index out of bounds."""
    integers = [x for x in tensors_in(arguments) if is_plain(x) and not (x.is_floating_point() or x.is_complex())]
    pairs = [(each, each.clone()) for each in integers]
    call()
    changed = [(each, before) for each, before in pairs if not each.equal(before)]

    def restored() -> object:
        for each, before in changed:
            each.copy_(before)
        return call()

    return restored


def _gives_the_same(twin: Callable[..., object], args: Any, kwargs: Any) -> bool:
    """Whether its results have the types and shapes of the tensors that it would have been written to."""
    try:
        made = tensors_in(twin(*args, **kwargs))
    except (RuntimeError, TypeError):
        return False
    return [(each.dtype, each.shape) for each in made] == [(each.dtype, each.shape) for each in tensors_in(args[0])]


def _blank_share(tensor: Any) -> float:
    values = sampled(tensor)
    return 0.0 if values is None or not values.size else float(np.mean((values == 0) | ~np.isfinite(values)))
