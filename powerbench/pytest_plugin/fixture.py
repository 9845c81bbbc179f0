"""The `energy_benchmark` fixture, which measures one call in a test."""

from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, TypeVar

import pytest

from powerbench.api import Run, bench
from powerbench.core.counts import with_first
from powerbench.core.errors import PowerbenchError
from powerbench.pytest_plugin.results import Results
from powerbench.usercode.benchmarks import checked_ops

_T = TypeVar("_T")
_Variant = Callable[..., _T] | tuple[Callable[..., _T], Mapping[str, float]]


class EnergyBenchmark:
    """The fixture. `run` is what it measured, and `options` are more arguments for `powerbench.bench`."""

    def __init__(self, results: Results, test: str) -> None:
        self._results, self._test = results, test
        self.run: Run | None = None
        self.options: dict[str, Any] = {}

    def __call__(self, function: Callable[..., _T] | Mapping[str, _Variant[_T]], /, *args: Any, **kwargs: Any) -> _T:
        """Measure a function, or a dict of variants, on these arguments. Return the first one's result."""
        __tracebackhide__ = True
        if self.run is not None:
            raise PowerbenchError("energy_benchmark measures once in each test. Give it a dict of variants.")
        variants, counts = checked_ops(function, self.options.get("counts"))
        ops = {name: wraps(op)(partial(op, *args, **kwargs)) for name, op in variants.items()}
        # A test that raises fails with its own traceback, and a repeated op may overwrite this result.
        results: list[Any] = [op() for op in (ops.values() if self._results.is_off else list(ops.values())[:1])]
        if not self._results.is_off:
            option = self._results.option
            given = {"device": option.powerbench_device, "max_s": option.powerbench_max_s}
            options = self.options | {name: value for name, value in given.items() if value is not None}
            # Each op now carries its own counts.
            options["counts"] = None
            counted = {
                name or "op": (op, dict(with_first(counts[name], option.powerbench_per))) for name, op in ops.items()
            }
            self.run = bench(counted, out=self._results.path_of(self._test), **options)
            self._results.add(self._test)
            if self.run.failures:
                pytest.fail("\n".join(f"{name}: {why}" for name, why in self.run.failures.items()), pytrace=False)
        result: _T = results[0]
        return result
