"""Measure the power and energy of GPU work.

The whole Python API is what this module exports, and the callbacks in `huggingface` and `lightning`.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

# The clock takes hold of the real time as it is imported, which must be before a test freezes that.
from powerbench.core import clock as _clock  # noqa: F401
from powerbench.core.version import __version__ as __version__

if TYPE_CHECKING:
    from powerbench.api import Profile, Run, bench, load, profile, run
    from powerbench.core.energy import Energy
    from powerbench.core.errors import PowerbenchError
    from powerbench.core.flags import Flag
    from powerbench.meter.measurement import Measurement, measure
    from powerbench.meter.recording import recording
    from powerbench.meter.repeat import Repeated
    from powerbench.usercode.benchmarks import benchmark
    from powerbench.workloads.gemm.arrays import bit_metrics, pattern

__all__ = [
    "Energy",
    "Flag",
    "Measurement",
    "PowerbenchError",
    "Profile",
    "Repeated",
    "Run",
    "bench",
    "benchmark",
    "bit_metrics",
    "load",
    "measure",
    "pattern",
    "profile",
    "recording",
    "run",
]

_HOMES = {
    "Energy": "core.energy",
    "Flag": "core.flags",
    "Measurement": "meter.measurement",
    "PowerbenchError": "core.errors",
    "Profile": "api",
    "Repeated": "meter.repeat",
    "Run": "api",
    "bench": "api",
    "benchmark": "usercode.benchmarks",
    "bit_metrics": "workloads.gemm.arrays",
    "load": "api",
    "measure": "meter.measurement",
    "pattern": "workloads.gemm.arrays",
    "profile": "api",
    "recording": "meter.recording",
    "run": "api",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `powerbench --help` does not wait for NumPy and pandas.
    if name not in _HOMES:
        raise AttributeError(f"module 'powerbench' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"powerbench.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    # freezegun reads every attribute of every module. That would import pandas, which crashes under a frozen clock.
    if sys._getframe(1).f_globals.get("__name__") == "freezegun.api":
        return list(globals())
    return [*__all__, "__version__"]
