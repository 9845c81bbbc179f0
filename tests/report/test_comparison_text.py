"""How a comparison writes a change."""

import pytest

from powerbench.report.comparison_text import _change_and_verdict
from powerbench.stats.changes import Change


@pytest.mark.parametrize(
    ("interval", "written"),
    [((0.48, 0.52), "+50.0 ± 2.0%"), ((0.1, 1.05), "+50% (+10 to +105)"), ((-1.0, 4e8), "+50% (-100 or more)")],
)
def test_an_interval_is_written_as_far_as_it_means_anything(interval, written):
    assert _change_and_verdict(Change(2.0, 3.0, 0.5, interval, "unresolved"))[0] == written
