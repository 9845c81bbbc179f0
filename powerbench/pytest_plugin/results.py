"""Keeps a pytest session's runs: it saves them, gates them against saved ones, and sums them up."""

from __future__ import annotations

import shutil
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import pytest

from powerbench.benchmarking.text import table
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import listing, printable
from powerbench.core.percentages import percentage
from powerbench.pytest_plugin.saved import SavedTest, folder_name, is_left_out_by_path, saved_tests, write_note
from powerbench.report import comparison, comparison_text, text
from powerbench.report.gate import STATUS, GateVerdict, allowed_flags, gate
from powerbench.results.loading import load_run
from powerbench.results.records import LoadedRun

_MARGIN = 0.05
"""A change that is surely within this share is called the same, as it is by default in `compare`."""
_MOST_LISTED = 50


class SessionResults:
    """The runs of one pytest session, by test. It is a plugin, so that it learns what became of every test."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.option = config.option
        self._runs: dict[str, LoadedRun] = {}
        self._comparisons: dict[str, tuple[GateVerdict, str]] = {}
        """Each test's verdict, and the text of its comparison."""
        self._outcomes: dict[str, str] = {}
        """How each test that ran ended, such as `passed` or `skipped`."""
        self._deselected: list[str] = []
        # A test may change the working directory.
        start_directory = config.invocation_params.dir
        save_to = start_directory / self.option.powerbench_save if self.option.powerbench_save else None
        self._saved_folder: Path | None = (
            start_directory / self.option.powerbench_compare if self.option.powerbench_compare else None
        )
        self.is_disabled = bool(self.option.powerbench_disable)
        if not self.is_disabled and (hasattr(config, "workerinput") or getattr(self.option, "numprocesses", None)):
            problem = "tests in parallel share one power sensor, so none is measured. Add `-n 0`."
            if save_to or self._saved_folder:
                raise pytest.UsageError(problem)
            warnings.warn(pytest.PytestWarning(problem), stacklevel=1)
            self.is_disabled = True
        if self._saved_folder and not self._saved_folder.is_dir():
            raise pytest.UsageError(
                f"--powerbench-compare: {self._saved_folder} is not a folder that --powerbench-save made"
            )
        if save_to and save_to.exists() and (not save_to.is_dir() or any(save_to.iterdir())):
            raise pytest.UsageError(f"--powerbench-save: {save_to} is not empty, and runs are never overwritten")
        try:
            limit = self.option.powerbench_fail_above
            self._limit = None if limit is None else percentage("--powerbench-fail-above", limit)
            self._allowed = allowed_flags("--powerbench-allow-flag", self.option.powerbench_allow_flag or ())
        except PowerbenchError as error:
            raise pytest.UsageError(str(error)) from None
        self._saved = saved_tests(self._saved_folder) if self._saved_folder else {}
        self._folder: Path = save_to or Path(tempfile.mkdtemp(prefix="powerbench-"))
        if not save_to:
            config.add_cleanup(partial(shutil.rmtree, self._folder, ignore_errors=True))

    def path_of(self, test: str) -> Path:
        """Return the folder that a test's run goes in."""
        return self._folder / folder_name(test)

    def forget(self, test: str) -> None:
        """Drop what an earlier try of a test measured, since a plugin is running that test again."""
        self._runs.pop(test, None)
        self._comparisons.pop(test, None)
        shutil.rmtree(self.path_of(test), ignore_errors=True)

    def add(self, test: str) -> None:
        """Take in the run that a test has just stored, and compare it with its saved one."""
        new = load_run(self.path_of(test))
        self._runs[test] = new
        write_note(self.path_of(test), test, "did not finish")
        if self._saved_folder is None:
            return
        # Other tests may count other units.
        per = self.option.powerbench_per if self.option.powerbench_per in new.result.units else None
        try:
            old = load_run(self._saved_folder / folder_name(test))
            compared = comparison.compare(old.result, new.result, _MARGIN, per)
        except PowerbenchError as error:
            self._comparisons[test] = "unresolved", printable(f"{test} was not compared: {error}")
            return
        gated = None if self._limit is None else gate(old.result, new.result, compared, self._limit, self._allowed)
        report = f"{printable(test)}\n{comparison_text.render(old, new, compared, gated)}"
        self._comparisons[test] = gated.verdict if gated else "unresolved", report

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        """Note the tests that the user deselected, so that their saved runs are not reported as missing."""
        self._deselected += [item.nodeid for item in items]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Note how a test ended, and after its teardown write that beside its run."""
        if report.when == "setup" or not report.passed:
            is_xfail = hasattr(report, "wasxfail") and report.skipped
            self._outcomes[report.nodeid] = "xfailed" if is_xfail else report.outcome
        if report.when == "teardown" and report.nodeid in self._runs:
            write_note(self.path_of(report.nodeid), report.nodeid, self._outcomes[report.nodeid])

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Make the gate's verdict pytest's exit status, if a limit was given and pytest would otherwise succeed."""
        if self._limit is not None and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = STATUS[self._overall_verdict()]

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        """Print every test's results, their comparisons and the overall verdict at the end of pytest's output."""
        left_out = [printable(saved.test) for saved in self._deliberately_not_run().values()]
        left_out_names = listing(left_out, most=_MOST_LISTED, between="; ", longest=200)
        summary = text.blocks(
            *self._result_blocks(),
            *([report] for _, report in self._comparisons.values()),
            [f"Deselected, so not compared: {left_out_names}."] if left_out else [],
            [printable(reason) for reason in self._reasons_not_to_pass()],
            [f"{self._overall_verdict().upper()}, for all tests together."] if self._limit is not None else [],
            [f"Stored in {self._folder}"] if self.option.powerbench_save and self._runs else [],
        )
        if summary:
            terminalreporter.write_sep("-", "powerbench")
            terminalreporter.write_line(summary)

    def _overall_verdict(self) -> GateVerdict:
        """Return the verdict on all tests: fail if any fails, pass if all pass and none is missing, or unresolved."""
        verdicts = {verdict for verdict, _ in self._comparisons.values()}
        if "fail" in verdicts:
            return "fail"
        return "pass" if verdicts == {"pass"} and not any(self._reasons_not_to_pass()) else "unresolved"

    def _deliberately_not_run(self) -> dict[str, SavedTest]:
        """Return the saved tests that the user chose not to run, by their folders' names."""
        deselected = {folder_name(test): SavedTest(test) for test in self._deselected}
        ran = set(map(folder_name, self._outcomes))
        return {
            name: deselected.get(name, saved)
            for name, saved in self._saved.items()
            if name not in ran and (name in deselected or is_left_out_by_path(self._config, saved.test))
        }

    def _reasons_not_to_pass(self) -> Iterator[str]:
        """Yield a sentence for each thing that keeps the saved tests from all being shown to pass."""
        tests = {folder_name(test): test for test in self._outcomes}
        left_out = self._deliberately_not_run()
        for name, saved in self._saved.items():
            test = tests.get(name)
            if name in left_out:
                continue
            if test is None:
                yield f"{saved.test} has a saved run, and did not run: it is gone, renamed, or its file was skipped."
            elif self._outcomes[test] != "passed":
                yield f"{test} has a saved run, and {self._outcomes[test]}."
            elif test not in self._runs:
                yield f"{test} has a saved run, and measured nothing."
            elif saved.outcome != "passed":
                yield f"{test} has a saved run that proves nothing, since that test {saved.outcome}."
        if self._limit is not None and not self._runs:
            yield "No test was measured, so none was compared."
        per = self.option.powerbench_per
        if per and self._runs and not any(per in run.result.units for run in self._runs.values()):
            yield f"No test counts {per!r}, which --powerbench-per names."

    def _result_blocks(self) -> list[list[str]]:
        """Return the blocks of lines that give every test's time and energy: the devices, one table, and notes."""
        cells = [(test, cell) for test, run in self._runs.items() for cell in run.result.cells.values()]
        if not cells:
            return []
        header, rows, left = table([cell for _, cell in cells])
        titled_rows = []
        for (test, _), row in zip(cells, rows, strict=True):
            title = test.rpartition("::")[2]
            titled_rows.append((title if len(self._runs[test].result.cells) == 1 else f"{title}: {row[0]}", *row[1:]))
        devices = list(dict.fromkeys(run.result.manifest.devices[0] for run in self._runs.values()))
        heading = [
            f"{device.name}{'' if device.sensor else ', which has no readable power sensor'}" for device in devices
        ]
        return [
            heading + text.device_notes(devices),
            text.table(header, titled_rows, left),
            text.paragraphs(
                f"NOT CHECKED in {test}: {cell.own['unchecked']}." for test, cell in cells if cell.own["unchecked"]
            ),
            text.advice(text.caveats(flag for _, cell in cells for flag in cell.flags)),
        ]
