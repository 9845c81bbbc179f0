"""The cost of a unit of work has one interval, live and stored: that of the joules that were measured."""

import random

import pytest

import powerbench
from powerbench.core.formats import half_width
from tests.meter.conftest import driver, new_card  # noqa: F401
from tests.recordings import recorded

UNEQUAL = [(2.0, 512), (1.0, 4096), (2.0, 8192), (0.5, 0)]
"""The seconds and tokens of a trainer's windows: a slow start, steady work, and an end with no batch."""


def test_unequal_windows_are_as_sure_stored_as_they_were_live(driver):  # noqa: F811
    live = []
    with powerbench.recording("run"):
        for seconds, tokens in UNEQUAL:
            with powerbench.measure("train", sync=True) as window:
                driver.launch(seconds, 400)
            live.append(window.count(tokens=tokens))
    tokens = sum(count for _, count in UNEQUAL)
    live_low_j, live_high_j = (sum(window.energy_ci_j[end] for window in live) / tokens for end in (0, 1))
    (stored,) = powerbench.load("run").window_totals.itertuples()
    assert stored.j_per_tokens == pytest.approx(sum(window.energy_j for window in live) / tokens, rel=0.002)
    assert 0.5 < half_width(stored.j_per_tokens_ci) / half_width((live_low_j, live_high_j)) < 1.2
    assert stored.j_per_tokens_ci == pytest.approx([end_j / tokens for end_j in stored.energy_ci_j], rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_short_windows_that_alone_count_a_unit_get_the_error_of_their_own_edges(seed):
    chance, true_j = random.Random(seed), []

    def program(p):
        for _ in range(20):
            with p.window("step"):
                p.work(chance.uniform(0.4, 0.6), chance.uniform(100, 500))
            with p.window("step", tokens=1):
                true_j.append(p.work(chance.uniform(0.03, 0.06), chance.uniform(100, 500)))

    (total,) = recorded(program, seed=seed).window_totals
    low_j, high_j = total.costs["tokens"].energy_ci_j
    assert low_j < sum(true_j) / 20 < high_j < 1.12 * low_j
    assert high_j / low_j - 1 > 5 * half_width(total.energy.energy_ci_j) / total.energy.energy_j
