"""The size of a partition is read from the driver, which rounds it up by architecture."""

import pytest

pytest.importorskip("cuda.bindings")

from powerbench.backends.cuda_partition import ConfinedStreams
from tests.standins import green_contexts


@pytest.mark.parametrize(
    ("capability", "multiprocessors", "asked", "granted"),
    [
        (61, 30, 7, 7),
        (70, 80, 7, 8),
        (80, 108, 1, 4),
        (89, 58, 13, 14),
        (90, 132, 20, 24),
        (90, 132, 32, 32),
        (120, 36, 2, 8),
        (90, 132, 130, None),
        (90, 132, 200, None),
    ],
)
def test_the_granted_size_is_that_of_the_stream(monkeypatch, capability, multiprocessors, asked, granted):
    green_contexts.install(monkeypatch, capability, multiprocessors)
    streams = ConfinedStreams(device=0)
    assert (streams.granted_sms(asked), streams.stream(asked)) == (granted, granted)


def test_an_old_driver_grants_nothing(monkeypatch):
    green_contexts.install(monkeypatch, 90, 132, version=12020)
    assert ConfinedStreams(device=0).granted_sms(32) is None
