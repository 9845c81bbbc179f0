"""Checks a whole table against what was assumed from its first rows, and words those assumptions for the notes."""

import numpy as np

from powerbench.core.errors import LogError
from powerbench.core.trace import Floats
from powerbench.importers.guessing.clock import check_not_milliseconds
from powerbench.importers.guessing.gpu_ids import check_index_is_no_load
from powerbench.importers.guessing.power import check_not_a_load, check_not_a_running_sum
from powerbench.importers.guessing.script_table import SCRIPT_TABLE
from powerbench.importers.options import ImportOptions
from powerbench.importers.tables.layout import TableLayout
from powerbench.importers.tables.roles import time_headed_columns
from powerbench.importers.tables.table import LogTable
from powerbench.importers.text.headings import list_headings

_LEAST_PEAK_W = 0.0009
"""Even an idle phone's GPU reaches a milliwatt, which is the smallest step that tools report."""


def check_assumptions(table: LogTable, t_s: Floats | None, power_w: Floats | None, options: ImportOptions) -> None:
    """Refuse a table whose readings show that a column or its unit is not what it was taken for."""
    layout = table.layout
    header = table.layout.header
    if power_w is not None:
        peak_w = np.fmax.reduce(power_w)
        # NVML's zeros are screened later, where a counter may still give the energy.
        if peak_w == 0 and not any(power.is_nvml for power in layout.powers):
            raise LogError(
                f"its column {list_headings(power.heading for power in layout.powers)} is 0 in every row, "
                "which is what tools write where they cannot read the power"
            )
        if 0 < peak_w < _LEAST_PEAK_W:
            raise LogError(
                f"its column {list_headings(power.heading for power in layout.powers)} would be at most "
                f"{peak_w:.2g} W, which no GPU draws. Give its unit with --power-unit: W, mW, uW or kW."
            )
        check_not_a_load(layout.powers, power_w)
        if len(layout.powers) == 1 and layout.powers[0].column in header.script_columns and not options.power_column:
            check_not_a_running_sum(layout.powers[0].heading, power_w)
        if layout.clock and not layout.clock.is_unit_known and t_s is not None:
            check_not_milliseconds(header.headings[layout.clock.columns[-1]], t_s, power_w)
    for kind, column in layout.ids:
        if kind == "index" and header.format is SCRIPT_TABLE:
            check_index_is_no_load(header.headings[column], table.gpus)


def describe_assumptions(layout: TableLayout, options: ImportOptions) -> list[str]:
    """Return a note on each unit that was assumed, and on a column that is headed as a time and was not used."""
    notes = []
    unitless = list_headings(power.heading for power in layout.powers if not power.is_unit_stated)
    if unitless:
        notes.append(f"No unit is stated for {unitless}, so it is taken as watts. --power-unit says otherwise.")
    if layout.clock and not layout.clock.is_unit_known:
        heading = layout.header.headings[layout.clock.columns[-1]].text
        notes.append(f"No unit is stated for {heading}, so it is taken as seconds. --time-unit says otherwise.")
    if layout.clock is None and layout.sample.lines and not options.time_column:
        unread = [column for column in time_headed_columns(layout.header) if layout.sample.fields(column)[0]]
        if unread:
            heading = layout.header.headings[unread[0]].text
            notes.append(f"Its column {heading} holds no running time in a known form, so it is not used.")
    return notes
