"""Pi gives the same counts on every backend, however it is launched."""

from contextlib import closing
from functools import cache

import numpy as np
import pytest

from powerbench.workloads.pi import trials
from powerbench.workloads.pi.cell import PiCell, PointRange
from powerbench.workloads.pi.generators import GENERATORS
from powerbench.workloads.pi.reference import counts_of, launch_output
from powerbench.workloads.pi.work import Pi

DTYPES = ("fp32", "fp64", "int32", "int64")


def pi_of(samples, groups, group_size, seed=1, **choices):
    return Pi(PiCell(samples=samples, groups=groups, group_size=group_size, **choices), seed)


def output_of(backend, pi):
    with closing(backend.load(pi)) as job:
        job.submit(2)()
        return job.output().copy()


@pytest.mark.parametrize(
    "shape", [(1_000_003, 37, 48, 2**64 - 1), (5, 2, 8, 0), (4097, 1, 1, 7), (2**23, 64, 256, 3), (99_999, 1, 1024, 5)]
)
def test_any_total_runs_on_any_grid(backend, shape):
    pi = pi_of(*shape)
    output = output_of(backend, pi)
    np.testing.assert_array_equal(output, launch_output(pi.cell, pi.states, pi.cell.all_points))
    assert pi.check(output).own["inside"] == counts_of(output).sum()


@pytest.mark.parametrize(
    ("generator", "dtype"), [*((each, "fp32") for each in GENERATORS), *zip(GENERATORS, DTYPES[1:], strict=False)]
)
def test_every_generator_and_type_counts_as_numpy_does(backend, generator, dtype):
    pi = pi_of(1_000_003, 7, 11, generator=generator, dtype=dtype)
    np.testing.assert_array_equal(output_of(backend, pi), launch_output(pi.cell, pi.states, pi.cell.all_points))


@cache
def states_next_to_the_circle():
    """Of CONG, whose first point lies within a few float32 steps of it. Random points seldom do."""
    found = []
    for start in range(0, 2**26, 2**18):
        states = np.arange(start, start + 2**18, dtype=np.uint32)[None] * np.uint32(2654435761)
        x, y, *_ = (words.view(np.int32) for words in GENERATORS["cong"].draw(states.copy()))
        found.append(states[:, np.abs(np.square(x, dtype=float) + np.square(y, dtype=float) - 2.0**62) < 2.0**41])
    return np.hstack(found)


@pytest.mark.parametrize("dtype", DTYPES)
def test_points_next_to_the_circle_round_alike(backend, dtype):
    states = states_next_to_the_circle()
    pi = pi_of(states.size, states.size, 1, generator="cong", dtype=dtype)
    pi.states = states
    output = output_of(backend, pi)
    assert 10 < output[0].sum() < states.size - 10
    np.testing.assert_array_equal(output, launch_output(pi.cell, pi.states, pi.cell.all_points))


def test_launches_add_up_to_the_whole_estimate(backend, monkeypatch):
    monkeypatch.setattr(trials, "_MOST_POINTS", 1000)
    for generator in ("mwc64", "philox"):
        pi = pi_of(15 * 9999 + 7, 3, 5, generator=generator)
        with closing(backend.load(pi)) as job:
            assert 2 <= (points := trials.points_per_launch(job, 9999)) <= 1000
            for _ in range(2):
                assert len(trials.run_estimate(job, pi.cell.all_points, points)) >= 10
                np.testing.assert_array_equal(job.output(), launch_output(pi.cell, pi.states, pi.cell.all_points))


def test_a_counter_carries_into_its_high_word(backend):
    pi = pi_of(100, 1, 1, generator="philox")
    pi.states = GENERATORS["philox"].jump(pi.states, 2**32 - 7)
    output = output_of(backend, pi)
    assert output[2:4, 0].tolist() == [43, 1]
    np.testing.assert_array_equal(output, launch_output(pi.cell, pi.states, PointRange(0, 100)))
