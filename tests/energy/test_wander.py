"""Samples that wander while the counter agrees with them widen the interval, and real changes of load do not."""

import random
from functools import cache
from statistics import fmean

import numpy as np
import pytest

from powerbench.core.clock import NS
from powerbench.core.device import Source
from powerbench.core.energy import Energy
from powerbench.core.flags import Flag
from powerbench.core.response import DEFAULT_MODEL
from powerbench.core.trace import Trace
from powerbench.energy.allowances import allow_for_wander
from powerbench.energy.estimator import Estimator
from powerbench.energy.timeline import reconstruction
from powerbench.results.loading import load_run
from powerbench.sim.gpu import AWAKE_W
from powerbench.sim.sensor import sim_device
from tests.support import ROOT, Simulation

READING_S = 0.00084
"""The board is taken to read its power this often, for an instant, and to smooth those readings."""
SWING_W, LOAD_S = 500, 14
TRUE_W = AWAKE_W + SWING_W / 2
NEAR_READINGS_S = 5 / (1 / READING_S - 3)
"""A load of this period slides past the readings three times a second."""
NEAR_SAMPLES_S = 1 / 53
"""A load of this period slides past the samples three times a second."""


@cache
def aliased(period_s):
    """Return an estimator of a load that pauses for half of each period, and the time at which the load began."""
    sim = Simulation(heating_w_per_c=0)
    began_ns = sim.idle(1)[1]
    for reading in range(round(LOAD_S / READING_S)):
        sim.gpu.work(READING_S, SWING_W * (reading * READING_S / period_s % 1 < 0.5))
    sim.idle(LOAD_S)
    return Estimator(sim.trace(), device=sim_device(sim.gpu.spec)), began_ns


def windows(period_s, length_s, count=100):
    """Return the energies of windows of whole periods, from a second after the load began."""
    estimator, began_ns = aliased(period_s)
    length_ns = round(round(length_s / period_s) * period_s * NS)
    starts_ns = np.linspace(began_ns + NS, began_ns + (LOAD_S - 0.2) * NS - length_ns, count).astype(int).tolist()
    return [estimator.energy(start_ns, start_ns + length_ns) for start_ns in starts_ns]


def share_covered(energies):
    return fmean(energy.energy_ci_j[0] <= TRUE_W * energy.duration_s <= energy.energy_ci_j[1] for energy in energies)


def without_allowance(monkeypatch):
    monkeypatch.setattr(reconstruction, "wander_sigma_j", lambda *_: 0.0)


@pytest.mark.parametrize("period_s", [NEAR_READINGS_S, NEAR_SAMPLES_S])
@pytest.mark.parametrize("length_s", [0.074, 0.22])
def test_short_windows_of_an_aliased_load_are_flagged_and_covered(period_s, length_s, monkeypatch):
    energies = windows(period_s, length_s)
    assert max(abs(energy.power_w / TRUE_W - 1) for energy in energies) > 0.05
    assert share_covered(energies) >= 0.95
    assert fmean(Flag.ALIASING in energy.flags for energy in energies) >= 0.9

    without_allowance(monkeypatch)
    plain = windows(period_s, length_s)
    assert share_covered(plain) < 0.7
    assert [energy.energy_j for energy in plain] == [energy.energy_j for energy in energies]


@pytest.mark.parametrize("period_s", [NEAR_READINGS_S, NEAR_SAMPLES_S])
@pytest.mark.parametrize(("length_s", "most_sigma"), [(4, 0.015), (10, 0.006)])
def test_the_allowance_fades_in_long_windows(period_s, length_s, most_sigma):
    energies = windows(period_s, length_s, count=20)
    assert share_covered(energies) >= 0.95
    assert not any(energy.flags for energy in energies)
    assert max(energy.sigma_j / energy.energy_j for energy in energies) < most_sigma


def test_the_allowance_needs_no_later_readings_than_a_live_measurement_has():
    estimator, began_ns = aliased(NEAR_READINGS_S)
    start_ns, end_ns = began_ns + 5 * NS, began_ns + round(5.22 * NS)
    until_ns = end_ns + round(DEFAULT_MODEL.responses[Source.BUFFER].tail_s * NS)
    held = {
        channel: series.between(start_ns - round(2.3 * NS), until_ns)
        for channel, series in estimator.trace.series.items()
    }
    live, stored = Estimator(Trace(held)).energy(start_ns, end_ns), estimator.energy(start_ns, end_ns)
    assert live.flags == stored.flags == (Flag.ALIASING,)
    assert live.shared_sigma_j == pytest.approx(stored.shared_sigma_j, rel=0.02)


def test_only_flagged_wander_is_kept_from_averaging_out():
    small, large = (allow_for_wander(Energy(1.0, 100.0, 0.0), sigma_j) for sigma_j in (1.9, 2.1))
    assert (small.sigma_j, small.shared_sigma_j, small.flags) == (1.9, 0, ())
    assert (large.sigma_j, large.shared_sigma_j, large.flags) == (2.1, 2.1, (Flag.ALIASING,))


def assert_not_widened(sim, spans_ns, monkeypatch):
    estimator = Estimator(sim.trace(), device=sim_device(sim.gpu.spec))
    energies = [estimator.energy(*span_ns) for span_ns in spans_ns]
    without_allowance(monkeypatch)
    assert not any(Flag.ALIASING in energy.flags for energy in energies)
    assert fmean(e.sigma_j / estimator.energy(*span).sigma_j for e, span in zip(energies, spans_ns, strict=True)) < 1.1


@pytest.mark.parametrize(
    "watts_at",
    [lambda _: 300, lambda t_s: 50 + 80 * t_s, lambda t_s: 200 + 100 * (t_s > 3), lambda _: 900],
    ids=["steady", "a ramp", "a step", "at the cap"],
)
def test_real_courses_of_power_are_believed(watts_at, monkeypatch):
    sim, draw = Simulation(), random.Random(0)
    began_ns = sim.idle(1)[1]
    for step in range(600):
        sim.work(0.01, watts_at(step / 100))
    starts_ns = [began_ns + round(draw.uniform(0, 5) * NS) for _ in range(30)]
    spans_ns = [(start_ns, start_ns + round(length_s * NS)) for start_ns in starts_ns for length_s in (0.1, 0.22, 1)]
    assert_not_widened(sim, spans_ns, monkeypatch)


@pytest.mark.parametrize("step_w", [40, 120, 450])
@pytest.mark.parametrize("settle_s", [0, 0.05])
def test_loads_that_really_take_turns_are_believed(step_w, settle_s, monkeypatch):
    sim, spans_ns = Simulation(), []
    sim.idle(1)
    for turn in range(40):
        start_ns, end_ns = sim.work(settle_s + 0.1003, 100 + step_w * (turn % 2))
        spans_ns.append((start_ns + round(settle_s * NS), end_ns))
    assert_not_widened(sim, spans_ns, monkeypatch)


@pytest.mark.parametrize("run", ["h100-bench", "h100-generation", "h100-patterns", "h200-quick"])
def test_real_trials_and_phases_are_not_flagged(run):
    result = load_run(ROOT / "results" / run).result
    energies = [part.energy for part in (*result.trials, *result.window_totals)]
    assert energies
    assert not any(Flag.ALIASING in energy.flags for energy in energies)


def test_only_paused_replays_are_flagged_in_a_real_profile():
    flagged = [
        trial.cell
        for trial in load_run(ROOT / "results" / "h100-profile").result.trials
        if Flag.ALIASING in trial.energy.flags
    ]
    assert flagged
    assert all(cell.paused for cell in flagged)
