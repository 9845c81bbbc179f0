"""The `energy_benchmark` fixture. Until a test asks for it, this imports nothing else of powerbench."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from powerbench.pytest_plugin.fixture import EnergyBenchmark, Results

_RESULTS: "pytest.StashKey[Results]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("powerbench", "the energy_benchmark fixture").addoption
    add("--powerbench-device", metavar="DEVICE", help="A GPU, cpu or sim. Default: the one that each op uses.")
    add("--powerbench-max-s", type=float, metavar="SECONDS", help="How long each test may be measured.")
    add("--powerbench-save", metavar="DIR", help="Store each test's run in a folder under this one.")
    add("--powerbench-compare", metavar="DIR", help="Compare each test with its run in this saved folder.")
    add("--powerbench-fail-above", metavar="2%", help="Exit 1 if an energy surely rose by more, and 3 if it may have.")
    add("--powerbench-disable", action="store_true", help="Call each op once, and measure nothing.")


@pytest.fixture
def energy_benchmark(request: pytest.FixtureRequest) -> "EnergyBenchmark":
    """Measures the energy of a call: `energy_benchmark(function, *args, **kwargs)` returns that call's result."""
    from powerbench.pytest_plugin.fixture import EnergyBenchmark, Results

    if _RESULTS not in request.config.stash:
        request.config.stash[_RESULTS] = Results(request.config)
    return EnergyBenchmark(request.config.stash[_RESULTS], request.node.nodeid)


def pytest_configure(config: pytest.Config) -> None:
    if config.option.powerbench_fail_above and not config.option.powerbench_compare:
        raise pytest.UsageError("--powerbench-fail-above needs --powerbench-compare, the runs to compare with")
    if config.option.powerbench_compare or config.option.powerbench_save:
        from powerbench.pytest_plugin.fixture import Results

        config.stash[_RESULTS] = Results(config)


def pytest_sessionfinish(session: pytest.Session) -> None:
    if (results := session.config.stash.get(_RESULTS, None)) and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = results.status


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter", config: pytest.Config) -> None:
    if (results := config.stash.get(_RESULTS, None)) and (summary := results.summary()):
        terminalreporter.write_sep("-", "powerbench")
        terminalreporter.write_line(summary)
