"""The comparison with a release lets an estimator improve, and still fails on a real change."""

import pytest

from powerbench.core.trace import Channel, Series, Trace
from powerbench.store.stored_run import StoredRun
from tests.released.comparison import ANY, differences
from tests.released.observations import OBSERVATIONS, pinned

RELEASED = {
    "seed": 7,
    "time_per_op_s": 1.0,
    "power_w": 100.0,
    "power_ci_w": [99.5, 100.5],
    "energy_per_op_j": 100.0,
    "energy_per_op_ci_j": None,
    "dynamic_energy_per_op_j": 10.0,
    "effect": 0.001,
    "power_sd": 0.004,
    "trend_correlation": 1.0,
    "metrics": {"pi_j": {"value": 0.2, "temp_c": 50.0, "change": 0.01}},
    "verdict": "same",
    "flags": ["x"],
    "columns": ["p", "q"],
    "note": ANY,
    "cells": [{"b": 2}],
}
POWER_CHANNELS = (Channel.SAMPLE_W, Channel.COUNTER_J, Channel.AVERAGE_W, Channel.INSTANT_W)


@pytest.mark.parametrize(
    "change",
    [
        {"new": 1, "flags": ["y", "x"], "columns": ["p", "r", "q"], "note": "", "cells": [{"b": 2, "c": 3}]},
        {"time_per_op_s": 1 + 1e-8},
        {"power_w": 100.4, "power_ci_w": [100.1, 100.7]},
        {"energy_per_op_j": 101.5, "dynamic_energy_per_op_j": 11.5},
        {"effect": -0.005, "power_sd": 0.003, "trend_correlation": 0.5},
        {"metrics": {"pi_j": {"value": 0.2, "temp_c": 50.0, "change": 0.012}}},
    ],
)
def test_additions_and_better_estimates_are_allowed(change):
    assert list(differences(RELEASED, RELEASED | change)) == []


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 8},
        {"time_per_op_s": 1.0001},
        {"power_w": 100.6},
        {"power_w": None},
        {"power_w": float("nan")},
        {"power_ci_w": None},
        {"power_ci_w": [None, None]},
        {"power_ci_w": [99.9, 100.1]},
        {"power_ci_w": [98.0, 102.0]},
        {"power_ci_w": [100.2, 101.2]},
        {"energy_per_op_j": 102.5},
        {"dynamic_energy_per_op_j": 12.5},
        {"effect": 0.03},
        {"power_sd": 0.0},
        {"trend_correlation": -1.0},
        {"metrics": {"pi_j": {"value": 0.2, "temp_c": 50.1, "change": 0.01}}},
        {"metrics": {"pi_j": {"value": 0.2, "temp_c": 50.0, "change": 0.02}}},
        {"verdict": "unresolved"},
        {"flags": []},
        {"columns": ["q", "p"]},
        {"cells": []},
        {"cells": [{}]},
    ],
)
def test_a_real_change_is_named(change):
    (difference,) = differences(RELEASED, RELEASED | change)
    assert difference.startswith(f".{next(iter(change))}")


@pytest.mark.parametrize("name", ["show-h100-quick", "show-h100-pi", "show-2-job", "show-2-profile"])
@pytest.mark.parametrize(("gain", "allowed"), [(1.0005, True), (1.01, False)])
def test_estimates_of_a_stored_run_may_move_only_within_their_intervals(monkeypatch, name, gain, allowed):
    def amplified(trace):
        gains = {channel: gain if channel in POWER_CHANNELS else 1 for channel in trace.series}
        return Trace({key: Series(series.t_ns, series.values * gains[key]) for key, series in trace.series.items()})

    def amplified_chunks(run):
        # A job's chunks are those of its parts, which are amplified already.
        return (chunk if run.parts else list(map(amplified, chunk)) for chunk in chunks(run))

    chunks = StoredRun.chunks
    monkeypatch.setattr(StoredRun, "chunks", amplified_chunks)
    changes = list(differences(pinned(name), OBSERVATIONS[name]()))
    assert (changes == []) is allowed, changes
