import random
from statistics import fmean

import pytest

from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.energy.windows import in_parallel, in_series
from powerbench.stats.intervals import mean_energy_interval, mean_interval
from powerbench.stats.stopping import PILOT_TRIALS, trials_needed


def test_the_interval_is_students():
    assert mean_interval([10, 12, 14]) == pytest.approx((12 - 4.9683, 12 + 4.9683), abs=1e-3)


def test_identical_trials_keep_their_own_error_and_one_bare_trial_has_no_interval():
    assert mean_interval([5, 5, 5, 5], [1, 1, 1, 1]) == pytest.approx((5 - 0.98, 5 + 0.98), abs=1e-3)
    assert mean_interval([5]) is None


def test_a_pilot_fixes_enough_trials_for_the_precision():
    draw, hits = random.Random(0), []
    for _ in range(1000):
        logs = [draw.gauss(0, 0.03) for _ in range(PILOT_TRIALS)]
        logs += [draw.gauss(0, 0.03) for _ in range(trials_needed(logs, 0.01) - PILOT_TRIALS)]
        hits.append(abs(fmean(logs)) <= 0.01)
    assert 0.95 < fmean(hits) < 0.99


def test_an_error_that_trials_share_does_not_average_out_of_their_mean():
    independent, shared = (Energy(1.0, 100.0, 5.0, "samples", shared_sigma_j=part) for part in (0.0, 5.0))
    assert mean_energy_interval([10] * 25, [independent] * 25) == pytest.approx((10 - 0.196, 10 + 0.196), abs=1e-3)
    assert mean_energy_interval([10] * 25, [shared] * 25) == pytest.approx((10 - 0.98, 10 + 0.98), abs=1e-3)
    assert mean_energy_interval([None], [Energy(1.0)]) is None


def test_a_device_with_no_figure_leaves_the_sum_without_one():
    seen, unseen = Energy(1.0, 100.0, 3.0, "samples"), Energy(1.0, flags=(Flag.NO_SENSOR,))
    assert (in_parallel([seen, seen]).energy_j, in_parallel([seen, seen]).power_w) == (200, 200)
    assert in_parallel([seen, unseen]) == unseen


def test_a_small_unseen_part_is_filled_in_and_widens_the_interval():
    seen, unseen = Energy(9.0, 900.0, 1.0, "samples"), Energy(1.0, flags=(Flag.SENSOR_GAP,))
    whole = in_series([seen, unseen])
    assert (whole.energy_j, whole.sigma_j, whole.flags) == (1000, 51, (Flag.SENSOR_GAP,))
    assert in_series([seen, *[unseen] * 10]).energy_j is None
