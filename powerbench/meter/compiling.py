"""Keeps `torch.compile` out of the meter's own code, and tells when it is tracing the user's."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")


def is_being_compiled() -> bool:
    """Return whether `torch.compile` is tracing the caller."""
    return "torch._dynamo" in sys.modules and bool(sys.modules["torch"].compiler.is_dynamo_compiling())


def never_compiled(function: Callable[_Arguments, _Returned]) -> Callable[_Arguments, _Returned]:
    """Have `torch.compile` end its graph at a call of this function, and run that call as plain Python.

    `torch.compiler.disable` does that, but PyTorch may be imported later than we are, or never.
    """
    disabled: list[Any] = []

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Returned:
        if not disabled:
            # A module that is still being imported lacks its attributes.
            if not hasattr(sys.modules.get("torch._dynamo"), "disable"):
                return function(*args, **kwargs)
            disabled.append(sys.modules["torch"].compiler.disable(function))
        returned: _Returned = disabled[0](*args, **kwargs)
        return returned

    return call
