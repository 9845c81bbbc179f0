"""The `energy_benchmark` fixture, which measures one call in a test."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

import pytest

from powerbench.api import Run, bench
from powerbench.core.counts import with_first
from powerbench.core.errors import PowerbenchError
from powerbench.pytest_plugin.first_result import FirstResult
from powerbench.pytest_plugin.results import SessionResults
from powerbench.usercode.benchmarks import WatchedOp, checked_ops

_T = TypeVar("_T")
_Variant = Callable[..., _T] | tuple[Callable[..., _T], Mapping[str, float]]


class EnergyBenchmark:
    """What the `energy_benchmark` fixture gives a test: call it with a function to measure that function's energy.

    `run` is what it measured, and `options` are more arguments for `powerbench.bench`.
    """

    def __init__(self, results: SessionResults, test: str) -> None:
        self._results = results
        self._test = test
        results.forget(test)
        self.run: Run | None = None
        self.options: dict[str, Any] = {}

    def __call__(self, function: Callable[..., _T] | Mapping[str, _Variant[_T]], /, *args: Any, **kwargs: Any) -> _T:
        """Measure a function, or a dict of variants, on these arguments. Return the first one's result."""
        __tracebackhide__ = True
        if self.run is not None:
            raise PowerbenchError("energy_benchmark measures once in each test. Give it a dict of variants.")
        variants, counts = checked_ops(function, self.options.get("counts"))
        ops = {name: wraps(op)(WatchedOp(op, *args, **kwargs)) for name, op in variants.items()}
        if self._results.is_disabled:
            outputs: list[Any] = [op() for op in ops.values()]
            return cast(_T, outputs[0])
        # `bench` makes the first call, since only that shows an op which works just once.
        first: list[FirstResult[_T]] = []
        watched = cast(WatchedOp, next(iter(ops.values())))
        watched.listener = lambda output: first.append(FirstResult(output))
        option = self._results.option
        from_command_line = {"device": option.powerbench_device, "max_s": option.powerbench_max_s}
        options = self.options | {name: value for name, value in from_command_line.items() if value is not None}
        # Each op now carries its own counts.
        options["counts"] = None
        counted = {
            name or "op": (op, dict(with_first(counts[name], option.powerbench_per))) for name, op in ops.items()
        }
        try:
            self.run = bench(counted, out=self._results.path_of(self._test), **options)
        except PowerbenchError as error:
            if first or error.__cause__ is None:
                raise
            # A function that raises fails its test with its own error, as it does when nothing is measured.
            raise error.__cause__ from None
        self._results.add(self._test)
        if self.run.failures:
            message = "\n".join(f"{name}: {reason}" for name, reason in self.run.failures.items())
            pytest.fail(message, pytrace=False)
        return first[0].as_it_was()
