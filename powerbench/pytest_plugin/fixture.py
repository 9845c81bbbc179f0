"""What the `energy_benchmark` fixture does: it measures, saves, compares and sums up."""

import hashlib
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Mapping
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pytest

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable
from powerbench.core.percentages import percentage
from powerbench.report import comparison, comparison_text, text
from powerbench.report.gate import UNRESOLVED, gate
from powerbench.results.loading import LoadedRun, load_run
from powerbench.workloads.own.benchmarks import checked_variants
from powerbench.workloads.own.text import table

if TYPE_CHECKING:
    from powerbench.api import Run

_T = TypeVar("_T")
_MARGIN = 0.05


class Results:
    """A session's runs, by test."""

    def __init__(self, config: pytest.Config) -> None:
        self.option, self._runs, self._compared = config.option, dict[str, LoadedRun](), list[str]()
        self._statuses: list[int] = []
        # A test may change the working directory.
        start = config.invocation_params.dir
        saved, old = (x and start / x for x in (self.option.powerbench_save, self.option.powerbench_compare))
        self._old: Path | None = old
        self.is_off = bool(self.option.powerbench_disable)
        if not self.is_off and (hasattr(config, "workerinput") or getattr(self.option, "numprocesses", None)):
            problem = "tests in parallel share one power sensor, so none is measured. Add `-n 0`."
            if saved or old:
                raise pytest.UsageError(problem)
            warnings.warn(pytest.PytestWarning(problem), stacklevel=1)
            self.is_off = True
        if old and not old.is_dir():
            raise pytest.UsageError(f"--powerbench-compare: {old} is not a folder that --powerbench-save made")
        if saved and saved.exists() and (not saved.is_dir() or any(saved.iterdir())):
            raise pytest.UsageError(f"--powerbench-save: {saved} is not empty, and runs are never overwritten")
        try:
            limit = self.option.powerbench_fail_above
            self._limit = None if limit is None else percentage("--powerbench-fail-above", limit)
        except PowerbenchError as error:
            raise pytest.UsageError(str(error)) from None
        self._folder: Path = saved or Path(tempfile.mkdtemp(prefix="powerbench-"))
        if not saved:
            config.add_cleanup(partial(shutil.rmtree, self._folder, ignore_errors=True))

    @property
    def status(self) -> int:
        """As `compare --fail-above` exits, for all tests together."""
        if self._limit is None:
            return 0
        return min(filter(None, self._statuses or [UNRESOLVED]), default=0)

    def path_of(self, test: str) -> Path:
        name = re.sub(r"[^\w.-]+", "_", test.rpartition("::")[2])[:60]
        return self._folder / f"{name}-{hashlib.sha256(test.encode(errors='replace')).hexdigest()[:8]}"

    def add(self, test: str, path: Path) -> None:
        new = self._runs[test] = load_run(path)
        if self._old is None:
            return
        try:
            old = load_run(self._old / path.name)
            found = comparison.compare(old.result, new.result, _MARGIN)
        except PowerbenchError as error:
            self._statuses.append(UNRESOLVED)
            self._compared.append(printable(f"{test} was not compared: {error}"))
            return
        judged = None if self._limit is None else gate(old.result, new.result, found, self._limit)
        self._statuses.append(judged.status if judged else 0)
        self._compared.append(f"{printable(test)}\n{comparison_text.render(old, new, found, judged)}")

    def summary(self) -> str:
        if not self._runs:
            return "" if self._limit is None else "No test was measured, so none was compared."
        named = [(test, cell) for test, run in self._runs.items() for cell in run.result.cells.values()]
        header, rows, left = table([cell for _, cell in named])
        tests = [test.rpartition("::")[2] for test, _ in named]
        lone = {test for test, run in self._runs.items() if len(run.result.cells) == 1}
        rows = [
            (short if test in lone else f"{short}: {row[0]}", *row[1:])
            for (test, _), short, row in zip(named, tests, rows, strict=True)
        ]
        devices = list({run.result.manifest.devices[0]: None for run in self._runs.values()})
        heading = [f"{each.name}{'' if each.sensor else ', which has no readable power sensor'}" for each in devices]
        return text.blocks(
            heading + text.device_notes(devices),
            text.table(header, rows, left),
            text.advice(text.caveats(flag for _, cell in named for flag in cell.flags)),
            *([each] for each in self._compared),
            [f"Stored in {self._folder}"] if self.option.powerbench_save else [],
        )


class EnergyBenchmark:
    """The fixture. `run` is what it measured, and `options` are more arguments for `powerbench.bench`."""

    def __init__(self, results: Results, test: str) -> None:
        self._results, self._test = results, test
        self.run: Run | None = None
        self.options: dict[str, Any] = {}

    def __call__(
        self, function: Callable[..., _T] | Mapping[str, Callable[..., _T]], /, *args: Any, **kwargs: Any
    ) -> _T:
        """Measures a function, or a dict of variants, on these arguments. Returns the first one's result."""
        import powerbench

        __tracebackhide__ = True
        if self.run is not None:
            raise PowerbenchError("energy_benchmark measures once in each test. Give it a dict of variants.")
        ops = {name or "op": wraps(op)(partial(op, *args, **kwargs)) for name, op in checked_variants(function).items()}
        option, path = self._results.option, self._results.path_of(self._test)
        # A test that raises fails with its own traceback, and a repeated op may overwrite this result.
        results = [op() for op in (ops.values() if self._results.is_off else list(ops.values())[:1])]
        if not self._results.is_off:
            given = {"device": option.powerbench_device, "max_s": option.powerbench_max_s}
            self.run = powerbench.bench(
                ops, out=path, **self.options | {k: v for k, v in given.items() if v is not None}
            )
            self._results.add(self._test, path)
            if self.run.failures:
                pytest.fail("\n".join(f"{name}: {why}" for name, why in self.run.failures.items()), pytrace=False)
        result: Any = results[0]
        return result  # type: ignore[no-any-return]
