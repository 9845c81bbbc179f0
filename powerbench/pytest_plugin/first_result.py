"""Keeps what an op's first call returned, which its later calls may overwrite in place."""

import inspect
import io
import pickle
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class FirstResult(Generic[_T]):
    """A result, with a copy of its content in the host's memory. One that cannot be pickled has no copy."""

    def __init__(self, result: _T) -> None:
        self._result = result
        self._code: dict[int, object] = {}
        """The classes and functions in the result, by id. Pickle refuses those that a test defines."""
        self._content = self._pickled()

    def as_it_was(self) -> _T:
        """Return the result itself if it is unchanged, and else a copy of it as it was at first."""
        if self._content is None or self._pickled() == self._content:
            return self._result
        code = self._code

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: Any) -> object:
                return code[key]

        copy: _T = Unpickler(io.BytesIO(self._content)).load()
        return copy

    def _pickled(self) -> bytes | None:
        """Return the result's content as it is now, or None if it cannot be pickled."""
        code = self._code

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> int | None:
                if not (inspect.isclass(value) or inspect.isfunction(value) or inspect.ismodule(value)):
                    return None
                code[id(value)] = value
                return id(value)

        content = io.BytesIO()
        try:
            Pickler(content).dump(self._result)
        # Each library raises its own error for what it cannot pickle.
        except Exception:
            return None
        return content.getvalue()
