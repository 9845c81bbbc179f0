import pytest
from typer.testing import CliRunner

from powerbench.cli.main import app


@pytest.fixture(autouse=True, scope="session")
def _one_thread():
    """The workers already fill the cores, and a second thread of PyTorch's only spins."""
    pytest.importorskip("torch").set_num_threads(1)


@pytest.fixture
def command(monkeypatch):
    """Runs a command in this process, which has loaded PyTorch already. It gives stdout, or raises what that raised."""
    monkeypatch.setattr("powerbench.cli.profile.unwind_on_termination", lambda: None)

    def run(*arguments):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    return run
