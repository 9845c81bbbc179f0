"""Calibration tells a card whose late stamps mean late readings from one that stamps as an H100 does."""

import random
from dataclasses import replace

import numpy as np
import pytest

from powerbench.core.clock import Span
from powerbench.core.device import Source
from powerbench.core.response import DEFAULT_MODEL, SensorModel
from powerbench.energy.calibration import fit_responses
from powerbench.energy.estimator import Estimator
from tests.support import Simulation


@pytest.mark.parametrize("exact", [False, True])
def test_calibration_finds_what_a_late_stamp_means(exact):
    buffer = replace(DEFAULT_MODEL.responses[Source.BUFFER], exact_stamps=exact)
    sim, chance = Simulation(sources=(Source.BUFFER,), responses={Source.BUFFER: buffer}), random.Random(0)
    bursts = []
    for _ in range(40):
        sim.idle(chance.uniform(0.22, 0.34))
        bursts.append(sim.work(0.02 * 20 ** chance.random(), 300))
    trace = sim.trace()
    found = fit_responses(trace, [Span(*each) for each in bursts])[Source.BUFFER]
    assert found.exact_stamps == exact

    def mean_error(response):
        estimator = Estimator(trace, SensorModel({Source.BUFFER: response}))
        return np.mean([abs(estimator.energy(*each).energy_j / sim.true_j(*each) - 1) for each in bursts])

    assert mean_error(found) < min(0.01, mean_error(replace(found, exact_stamps=not exact)) / 2)
