"""Refuses what the installed version of PyTorch cannot profile. docs/profile.md states the range."""

import torch

from powerbench.core.errors import PowerbenchError

_OLDEST = (2, 6)
_OLDEST_FOR_COMPILED_STEPS = (2, 9)
"""Before this version, compiled code that meets a dispatch mode runs uncompiled, then and ever after."""


def require_supported_version() -> None:
    """Raise PowerbenchError if PyTorch is too old to profile any step."""
    if _installed() < _OLDEST:
        raise PowerbenchError(f"{_needs(_OLDEST)}. Upgrade it, or use `bench` or `measure` for the step as a whole.")


def require_watchable_step() -> None:
    """Raise PowerbenchError if the step may run compiled code, and watching it would turn that code off.

    PyTorch does not tell which functions a step will call, so any use of `torch.compile` in the process counts.
    """
    # The adapter can be imported only on a supported version.
    from powerbench.profiler.torch_internals import has_used_compile

    if _installed() < _OLDEST_FOR_COMPILED_STEPS and has_used_compile():
        raise PowerbenchError(
            f"this process uses torch.compile, for which {_needs(_OLDEST_FOR_COMPILED_STEPS)}. Upgrade it, profile in "
            "a process that compiles nothing, or use `bench` or `measure` for the step as a whole."
        )


def _installed() -> tuple[int, int]:
    """Return PyTorch's major and minor version. A nightly or a vendor's build counts as the release that it names."""
    major, minor, *_ = str(torch.__version__).split(".")
    return int(major), int(minor)


def _needs(version: tuple[int, int]) -> str:
    """Write the clause that sets a needed version against the installed one."""
    major, minor = version
    return f"profile needs PyTorch {major}.{minor} or newer, and this is {torch.__version__}"
