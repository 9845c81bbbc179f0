"""The countdown follows the server's pace, where a trial lasts far longer than the plan's least."""

import re

import pytest


@pytest.mark.parametrize(
    "options",
    [{"rounds": 4}, {"rounds": None, "max_s": 10.0}, {"rounds": None, "max_s": 150.0}, {"rounds": None, "max_s": 1e4}],
)
def test_the_time_left_is_a_lower_bound_until_each_level_is_timed_and_right_after(simulate, options):
    run = simulate([1, 32], output_tokens=256, **options)
    bounds = 0
    for text, true_s in run.times_left:
        at_least, minutes, seconds = re.fullmatch(r"(at least )?(\d+):(\d\d) left", text).groups()
        told_s = 60 * int(minutes) + int(seconds)
        if at_least:
            bounds += 1
            assert 0 < told_s <= true_s
        else:
            assert told_s == pytest.approx(true_s, rel=0.05, abs=1)
    assert bounds == 3 < len(run.times_left)
