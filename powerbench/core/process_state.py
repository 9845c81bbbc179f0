"""Keeps powerbench's own command line and working directory apart from those of the user's code that it runs."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType


def _working_directory() -> Path:
    """Return the working directory, or `.` if it has been deleted."""
    with suppress(FileNotFoundError):
        return Path.cwd()
    return Path()


@dataclass
class ProcessState:
    """Holds a script's command line, working directory and main module. A new one has the process's own."""

    argv: list[str] = field(default_factory=lambda: sys.argv)
    directory: Path = field(default_factory=_working_directory)
    main: ModuleType = field(default_factory=lambda: sys.modules["__main__"])

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Give the process this state for a block of the user's code, and keep for the next block what it changes."""
        _set_aside.append(ProcessState())
        try:
            self._apply()
            yield
        finally:
            vars(self).update(vars(ProcessState()))
            _set_aside.pop()._apply()

    def _apply(self) -> None:
        """Give the process this state."""
        sys.argv = self.argv
        sys.modules["__main__"] = self.main
        with suppress(FileNotFoundError):
            os.chdir(self.directory)


_set_aside: list[ProcessState] = []
"""The states that the process had before each open block of the user's code, outermost first."""


def own_state() -> ProcessState:
    """Return powerbench's own state, which the user's code may be hiding."""
    return _set_aside[0] if _set_aside else ProcessState()


def own_path(path: Path) -> Path:
    """Return a path that leads where `path` did before the user's code changed the working directory."""
    directory = own_state().directory
    return path if directory == _working_directory() else directory / path
