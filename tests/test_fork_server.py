"""A forked command cannot be told from one in a new interpreter."""

import sys

import pytest

from tests.support import DATA, NO_GPU, cli

SURROUNDINGS = """
import os
del os.environ["POWERBENCH_MARKS"]  # It names a new file each time.
print(os.getcwd(), sorted(os.environ.items()), os.listdir('/dev/fd'), input()[-3:])
"""


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (("show", DATA / "format-1" / "plan"), 0),
        (("show", "nowhere"), 1),
        (("show", "--no-such-option"), 2),
        (("exec", "--out", "r", "--", sys.executable, "-c", SURROUNDINGS), 0),
        (("exec", "--out", "r", "--", "sh", "-c", "kill $$"), -15),
    ],
)
def test_output_and_status_are_the_same(arguments, status):
    more_than_a_pipe_holds = "µ" * 100_000 + "end\n"
    forked, fresh = (
        cli(*arguments, status=status, stdin=more_than_a_pipe_holds, fresh=fresh, **NO_GPU) for fresh in (False, True)
    )
    assert (forked.stdout, forked.stderr) == (fresh.stdout, fresh.stderr)
