"""Wraps a method of one trainer for the length of a training, where the trainer has no hook that would serve."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class _WrappedMethod:
    """Calls `wrapper` with the original method and the call's arguments."""

    def __init__(self, original: Callable[..., Any], wrapper: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original, updated=())
        self._original = original
        self._wrapper = wrapper

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._wrapper(self._original, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """Travel as the original. A data loader's worker gets a pickle of the trainer if its dataset refers to it."""
        return functools.partial, (self._original,)


@contextmanager
def wrapped(trainer: object, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Inside this, a call of the trainer's method goes to `wrapper`, with the method as its first argument."""
    attributes = vars(trainer)
    earlier = attributes.get(name)
    attributes[name] = method = _WrappedMethod(getattr(trainer, name), wrapper)
    try:
        yield
    finally:
        if attributes.get(name) is method:
            if earlier is None:
                del attributes[name]
            else:
                attributes[name] = earlier
