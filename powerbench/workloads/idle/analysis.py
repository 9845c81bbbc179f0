"""What a report says of the idle states."""

from collections.abc import Sequence

from powerbench.results.analysis import Analysis
from powerbench.results.records import CellResult, RunResult
from powerbench.results.summary import Summary


class IdleAnalysis(Analysis):
    """Sets idle power against that of the run's loads."""

    title = "idle"

    def summary(self, result: RunResult, cells: Sequence[CellResult]) -> Summary:
        idle_w = [cell.power_w for cell in cells if cell.power_w is not None]
        load_w = [cell.power_w for cell in result.cells.values() if cell.time_per_op_s and cell.power_w is not None]
        if not idle_w or not load_w:
            return Summary()
        return Summary([f"Idle draws {_power_range(idle_w)}, and load {_power_range(load_w)}."])


def _power_range(watts: list[float]) -> str:
    """Format the least and the most of some powers as "70 to 120 W", or as one number if they round alike."""
    return " to ".join(dict.fromkeys((f"{min(watts):.0f}", f"{max(watts):.0f}"))) + " W"
