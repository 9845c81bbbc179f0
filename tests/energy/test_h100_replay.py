"""The estimator on 78 s of raw readings from an H100. tests/data/README.md describes them."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from powerbench.core.clock import Span
from powerbench.core.device import NVML_FACTS, Device, SensorInfo, Source
from powerbench.core.flags import Flag
from powerbench.core.trace import Channel, Series, Trace
from powerbench.energy.calibration import fit_responses
from powerbench.energy.estimator import Estimator
from tests.support import DATA

FOLDER = DATA / "h100-steps"
PULSES = pd.read_csv(FOLDER / "pulses.csv")
PHASES = pd.read_csv(FOLDER / "phases.csv")


@pytest.fixture(scope="module")
def trace():
    samples, energy, power = (pd.read_csv(FOLDER / f"{name}.csv.gz") for name in ("samples", "energy", "power"))
    offset_ns = (samples.poll_wall_ns - samples.poll_monotonic_ns).min()
    columns = {
        Channel.SAMPLE_W: (samples.sample_wall_us * 1000 - offset_ns, samples.power_mw / 1000),
        Channel.COUNTER_J: (energy.call_end_ns, energy.energy_mj / 1000),
        Channel.COUNTER_CALL_S: (energy.call_end_ns, (energy.call_end_ns - energy.call_start_ns) / 1e9),
        Channel.AVERAGE_W: (power.call_end_ns, power.usage_mw / 1000),
        Channel.INSTANT_W: (power.call_end_ns, power.instant_mw / 1000),
        Channel.EVENT_REASONS: (power.call_end_ns, power.reasons),
    }
    return Trace({channel: Series(t.to_numpy(), v.to_numpy(float)) for channel, (t, v) in columns.items()})


def only(trace, *channels):
    return Trace({channel: trace[channel] for channel in channels})


def mean_errors(estimator):
    found = [estimator.energy(row.start_ns, row.end_ns).energy_j for row in PULSES.itertuples()]
    return np.abs(np.array(found) / PULSES.energy_j.to_numpy() - 1).reshape(5, 6).mean(axis=1)


def test_bursts_of_23_to_732_ms(trace):
    assert (mean_errors(Estimator(trace)) <= (0.06, 0.04, 0.025, 0.01, 0.006)).all()


def test_the_counter_alone_resolves_bursts_of_one_period_and_flags_shorter_ones(trace):
    estimator = Estimator(only(trace, Channel.COUNTER_J, Channel.COUNTER_CALL_S))
    assert (mean_errors(estimator)[2:] <= (0.04, 0.02, 0.01)).all()
    for row in PULSES[:12].itertuples():
        found = estimator.energy(row.start_ns, row.end_ns)
        assert (found.method, found.flags) == ("counter", (Flag.WINDOW_TOO_SHORT,))
        assert found.energy_ci_j[0] < row.energy_j < found.energy_ci_j[1]


@pytest.mark.parametrize("channel", [Channel.AVERAGE_W, Channel.INSTANT_W])
def test_polled_power_alone_recovers_a_long_step(trace, channel):
    phase = PHASES[PHASES.phase == "gemm-zeros"].iloc[0]
    full, polled = (Estimator(each).energy(phase.start_ns, phase.end_ns) for each in (trace, only(trace, channel)))
    assert polled.energy_j == pytest.approx(full.energy_j, rel=0.015)


def test_every_phase_adds_up_to_the_counter(trace):
    estimator = Estimator(trace)
    marks = [*PHASES.start_ns[1:], PHASES.end_ns.iloc[-1] - 10**9]
    parts = [estimator.energy(start, end) for start, end in pairwise(marks)]
    whole = estimator.energy(marks[0], marks[-1])
    counter = trace[Channel.COUNTER_J]
    # Eighteen bursts are short and isolated enough to be fitted, which places their edges better than the whole does.
    assert sum(part.method.endswith("+idle") for part in parts) == 18
    assert sum(part.energy_j for part in parts) == pytest.approx(whole.energy_j, abs=12 * 0.3)
    assert whole.energy_j == pytest.approx(
        np.diff(np.interp([marks[0], marks[-1]], counter.t_ns, counter.values))[0], abs=15
    )
    assert {flag for part in parts for flag in part.flags} <= {Flag.POWER_CAPPED}


def test_the_cap_reason_counts_only_near_the_limit(trace):
    card = Device("H100", "gpu", sensor=SensorInfo("nvml", tuple(Source), power_limit_w=700, facts=NVML_FACTS))
    estimator = Estimator(trace, device=card)
    loads = PHASES[PHASES.phase.str.startswith("gemm")]
    capped = [Flag.POWER_CAPPED in estimator.energy(row.start_ns, row.end_ns).flags for row in loads.itertuples()]
    assert capped == [False, True, False]


def test_calibration_finds_the_cards_periods_and_averaging(trace):
    bursts = [Span(row.start_ns, row.end_ns) for row in PULSES.itertuples()]
    cut = Trace(
        {c: s.between(bursts[0].start_ns - 10**9, bursts[-1].end_ns + 5 * 10**8) for c, s in trace.series.items()}
    )
    found = fit_responses(cut, bursts)
    assert (found[Source.BUFFER].period_s, found[Source.COUNTER].period_s) == (0.02, 0.1)
    assert not found[Source.BUFFER].exact_stamps
    assert found[Source.BUFFER].lag_s == pytest.approx(0.015, abs=0.002)
    assert found[Source.AVERAGE].window_s == pytest.approx(1.0, abs=0.05)
    assert found[Source.INSTANT].window_s < 0.05
