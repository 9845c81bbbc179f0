"""What was released is still there: commands, the Python API, and the JSON of stored files."""

import json

import pytest

from tests.released.comparison import ANY, differences
from tests.released.observations import FLEETS, OBSERVATIONS, keys, pinned

RETIMED = {"plan-quick", "plan-nightly", "plan-patterns", "plan-training", "plan-paper"}
OF_SEVERAL_RUNS = {"show-recording", "show-2-recording"}
"""Their totals were released with powerbench's own pauses in them. tests/cli/test_exec.py has the right ones."""


def without_timing(released, now):
    """A plan may take less time and gain cells. It keeps its released cells, in their places."""
    released["plan"] |= dict.fromkeys(("settle_s", "count_s", "rounds"), ANY)
    released["cells"] |= {"hold_s": ANY} if "hold_s" in released["cells"] else {}
    kept = [at for at, extra in enumerate(now["cells"]["extra"]) if extra is not True]
    cells = {key: [column[at] for at in kept] for key, column in now["cells"].items()}
    return released | {"trials": ANY}, now | {"cells": cells}


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_what_was_released_is_still_there(name):
    released = pinned(name)
    now = json.loads(json.dumps(OBSERVATIONS[name]()))
    if name in RETIMED:
        released, now = without_timing(released, now)
    if name in OF_SEVERAL_RUNS:
        released |= {
            key: keys(released[key]) if key == "cost" else ANY for key in ("devices", "cost") if key in released
        }
    if name.startswith("python-api"):
        # By default a window no longer waits. An explicit `sync=` keeps its meaning: see tests/meter/test_marks.py.
        released["measure"]["parameters"]["sync"]["default"] = ANY
    if name.startswith("command-line"):
        # `import --prometheus` takes no path.
        released["commands"]["import"]["arguments"]["0"]["required"] = ANY
    if name == "command-line-2":
        # `bench --command` takes no file.
        released["commands"]["bench"]["arguments"]["0"]["required"] = ANY
    if name == "show-2-import":
        # A log's marks have gained their sums.
        released["window_totals"] = ANY
    assert list(differences(released, now))[:20] == []


@pytest.mark.slurm
@pytest.mark.parametrize("name", FLEETS)
def test_a_stored_fleet_is_gathered(name):
    released = pinned(name)
    assert list(differences(released, FLEETS[name]()))[:20] == []
