"""A page's pictures are drawn on several cores."""

import os
import sys

import pytest

from tests.support import python


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores")
def test_pictures_come_from_other_processes_in_their_order():
    python("""
import os
from powerbench.report.figures.workers import drawn_in_forks
drawn = [each.split() for each in drawn_in_forks([lambda at=at: f"{at} {os.getpid()}" for at in range(20)])]
assert [int(at) for at, _ in drawn] == list(range(20))
assert str(os.getpid()) not in {pid for _, pid in drawn}
""")
