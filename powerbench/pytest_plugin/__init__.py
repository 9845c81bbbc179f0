"""The `energy_benchmark` fixture. Until a test or an option asks for it, this imports nothing else of powerbench."""

# pytest 6 lacks the names of the types that the annotations use.
from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from powerbench.pytest_plugin.fixture import EnergyBenchmark
    from powerbench.pytest_plugin.results import SessionResults

_RESULTS_PLUGIN = "powerbench-results"


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the --powerbench-* options to pytest's command line."""
    add = parser.getgroup("powerbench", "the energy_benchmark fixture").addoption
    add("--powerbench-device", metavar="DEVICE", help="A GPU, cpu or sim. Default: the one that each op uses.")
    add("--powerbench-max-s", type=float, metavar="SECONDS", help="How long each test may be measured.")
    add("--powerbench-save", metavar="DIR", help="Store each test's run in a folder under this one.")
    add("--powerbench-compare", metavar="DIR", help="Compare each test with its run in this saved folder.")
    add("--powerbench-fail-above", metavar="2%", help="Exit 1 if an energy surely rose by more, and 3 if it may have.")
    add("--powerbench-per", metavar="UNIT", help="The unit to go by, in the tests that count it. Default: every one.")
    add("--powerbench-allow-flag", action="append", metavar="FLAG", help="Judge figures that have this flag too.")
    add("--powerbench-disable", action="store_true", help="Call each op once, and measure nothing.")


@pytest.fixture
def energy_benchmark(request: pytest.FixtureRequest) -> EnergyBenchmark:
    """Measures the energy of a call: `energy_benchmark(function, *args, **kwargs)` returns that call's result."""
    from powerbench.pytest_plugin.fixture import EnergyBenchmark

    return EnergyBenchmark(_session_results(request.config), request.node.nodeid)


def pytest_configure(config: pytest.Config) -> None:
    """Check the options to save and compare runs, so that a mistake in them is reported before any test runs."""
    if config.option.powerbench_fail_above and not config.option.powerbench_compare:
        raise pytest.UsageError("--powerbench-fail-above needs --powerbench-compare, the runs to compare with")
    if config.option.powerbench_compare or config.option.powerbench_save:
        _session_results(config)


def pytest_collection_finish(session: pytest.Session) -> None:
    """Import what the fixture needs before any test runs. pandas cannot be imported under a frozen clock."""
    if any("energy_benchmark" in getattr(item, "fixturenames", ()) for item in session.items):
        import_module("powerbench.pytest_plugin.fixture")


def _session_results(config: pytest.Config) -> SessionResults:
    """Return the session's results, which are registered as a plugin when they are first needed."""
    from powerbench.pytest_plugin.results import SessionResults

    results: SessionResults | None = config.pluginmanager.get_plugin(_RESULTS_PLUGIN)
    if results is None:
        results = SessionResults(config)
        config.pluginmanager.register(results, _RESULTS_PLUGIN)
    return results
