"""A log with a row a minute sees little of a load that changes every few seconds."""

import numpy as np


def test_the_interval_allows_for_what_the_rows_miss(imported):
    covered, widths = 0, []
    for seed in range(40):
        power_w = np.random.default_rng(seed).uniform(100, 600, 1201).repeat(3)[:3601]
        rows = "".join(f"{second},{power_w[second]:.1f}\n" for second in range(0, 3601, 60))
        (gpu,) = imported("time_s,power_w\n" + rows)["devices"]
        low_j, high_j = gpu["energy_ci_j"]
        covered += low_j <= power_w[:-1].sum() <= high_j
        widths.append((high_j - low_j) / 2 / gpu["energy_j"])
    assert covered >= 36
    assert np.mean(widths) < 0.13
