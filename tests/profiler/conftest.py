import pytest


@pytest.fixture(autouse=True, scope="session")
def _one_thread():
    """The workers already fill the cores, and a second thread of PyTorch's only spins."""
    pytest.importorskip("torch").set_num_threads(1)
