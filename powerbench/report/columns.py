"""The columns that every run's tables and JSON have, whichever workloads it ran, so that any two can be joined."""

from typing import Any

from powerbench.core.cell import Axes

OP_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("dtype", "unit", "kernel", "accumulate"), str),
    **dict.fromkeys(("size", "m", "n", "k"), float),
    "regime": str,
    "sms": float,
}
"""These say what one op is. Each has its type in a data frame."""
AXIS_COLUMNS: dict[str, type] = {
    "workload": str,
    "experiment": str,
    "parameter": float,
    "a": str,
    "b": str,
    **OP_COLUMNS,
    "size_bytes": float,
}
"""These say what ran. A workload may have more axes, which follow a table's other columns."""
PI_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("pi", "pi_se", "samples", "samples_per_s", "energy_per_sample_j"), float),
    "generator": str,
    "groups": float,
    "group_size": float,
}
"""These are the results of the Pi workload."""


def with_standard_axes(axes: Axes, row: dict[str, Any]) -> dict[str, Any]:
    """Return a row with its axes added as columns. A standard axis that it lacks is None."""
    return dict.fromkeys(AXIS_COLUMNS) | axes.axis_columns() | row
