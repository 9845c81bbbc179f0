"""Gives a run as pandas tables. Times count seconds from the run's start."""

import re
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, cast

import numpy as np
import pandas as pd

from powerbench.core.bits import METRICS, OperandBits
from powerbench.core.cell import Axes
from powerbench.core.clock import NS
from powerbench.core.counts import interval_column, rate_column, unit_columns
from powerbench.core.device import Device
from powerbench.core.energy import Energy
from powerbench.core.run import WHOLE_RECORDING
from powerbench.core.trace import FIRST_COLUMN, Channel
from powerbench.report import documents, history_text, swing_text
from powerbench.report.columns import AXIS_COLUMNS, PI_COLUMNS, with_standard_axes
from powerbench.results.records import CELL_FIGURES, ExperimentResult, MeasuredResult, RunResult, figure_names
from powerbench.store.stored_run import StoredRun

_TRIAL_COLUMNS = ("round", "seed", "ops")
_TRIAL_RESULT_COLUMNS = ("time_per_op_s", "energy_per_op_j", "adjusted_power_w", "adjusted_energy_per_op_j")
_OPERAND_COLUMNS = tuple(f"{field.name}_{side}" for side in "ab" for field in fields(OperandBits))
_FLOAT_COLUMNS = {name for name, kind in (AXIS_COLUMNS | PI_COLUMNS).items() if kind is float}
_FLOAT_COLUMNS |= {"busy", "effect", "time_effect", "calls", "share", "floor_ratio"}
_FLOAT_COLUMNS |= {"sensor_tolerance", "trend_correlation", "output_non_finite_share", *METRICS, *_OPERAND_COLUMNS}
"""These columns hold floats even where every value is missing, and so do those whose names end in a unit."""
_UNIT_SUFFIXES = ("_s", "_w", "_j", "_mhz", "_c", "_active")
_WINDOW_TOTAL_COLUMNS = (
    "name",
    "path",
    "count",
    "duration_s",
    "energy_j",
    "energy_ci_j",
    "share_j",
    "run_share",
    "mean_j",
    "mean_ci_j",
    "mean_s",
    "mean_power_w",
    "method",
    "flags",
)
_LABEL_TOTAL_COLUMNS = (
    "name",
    "devices",
    "gpu_time_s",
    "energy_j",
    "energy_ci_j",
    "energy_kwh",
    "run_share",
    "method",
    "flags",
)
_ENERGY_COLUMNS = tuple(documents.energy(Energy(1.0)))


class CellsFrame(pd.DataFrame):
    """The table of a run's cells. It is displayed without the columns that only other workloads fill."""

    def __repr__(self) -> str:
        return repr(self._without_empty_columns())

    def _repr_html_(self) -> str | None:
        """Return the HTML that a notebook shows, which leaves out the empty standard columns."""
        html: str | None = cast(Any, self._without_empty_columns())._repr_html_()
        return html

    def _without_empty_columns(self) -> pd.DataFrame:
        """Return a plain data frame without the standard columns in which every value is missing."""
        empty = [name for name in (*AXIS_COLUMNS, *PI_COLUMNS, *METRICS) if name in self and self[name].isna().all()]
        return pd.DataFrame(self).drop(columns=empty)


def cells(result: RunResult) -> pd.DataFrame:
    """Return a row for each cell. It has every standard column, so that the tables of any two runs can be joined."""
    standard = (*AXIS_COLUMNS, *(name for name in CELL_FIGURES if name != "bits"), *PI_COLUMNS)
    rows = [cell.columns() | (cell.bits or {}) for cell in result.cells.values()]
    extra = dict.fromkeys(name for row in rows for name in row if name not in (*standard, *METRICS, "bits"))
    rows = [dict.fromkeys(standard) | row for row in rows]
    return CellsFrame(_typed_frame(result, rows, (*standard, *extra, *METRICS)))


def experiments(result: RunResult) -> pd.DataFrame:
    """Return a row for each sweep. A bit metric's column holds its correlation with energy."""
    rows = [documents.experiment(sweep) | sweep.correlations for sweep in result.experiments]
    columns = (*AXIS_COLUMNS, *figure_names(ExperimentResult, "correlations"), *METRICS)
    return _typed_frame(result, rows, (*columns, *_extra_axis_columns(result.experiments)))


def trials(result: RunResult) -> pd.DataFrame:
    """Return a row for each trial, in the order in which they ran."""
    manifest = result.manifest
    origin_ns = manifest.stretches[0].start_ns
    axes = [cell.axes(manifest.settings) for cell in (manifest.plan.cells if manifest.plan else ())]
    rows = []
    for trial_result in result.trials:
        trial = trial_result.trial
        row = with_standard_axes(axes[trial.cell], documents.energy(trial_result.energy))
        row |= {name: getattr(trial, name) for name in _TRIAL_COLUMNS}
        row |= {name: getattr(trial_result, name) for name in _TRIAL_RESULT_COLUMNS}
        if manifest.imported is None:
            row |= {"start_s": (trial.start_ns - origin_ns) / NS, "end_s": (trial.end_ns - origin_ns) / NS}
        if trial.bits:
            for side, operand in (("a", trial.bits.a), ("b", trial.bits.b)):
                row |= {f"{name}_{side}": value for name, value in vars(operand).items()}
            row |= {"alignment": trial.bits.alignment, "output_non_finite_share": trial.non_finite_share}
        rows.append(row)
    columns = (
        *AXIS_COLUMNS,
        *_TRIAL_COLUMNS,
        "start_s",
        "end_s",
        *_TRIAL_RESULT_COLUMNS,
        *_ENERGY_COLUMNS,
        "alignment",
        *_OPERAND_COLUMNS,
        "output_non_finite_share",
        *_extra_axis_columns(axes),
    )
    return _typed_frame(result, rows, columns).rename(columns={"mean_power_w": "power_w"})


def windows(result: RunResult) -> pd.DataFrame:
    """Return a row for the whole recording and each mark on each device, and then for each of a program's windows."""
    totals = [
        (WHOLE_RECORDING, device_id, total)
        for device_id, total in zip(result.manifest.ids, result.totals, strict=False)
    ]
    rows = [
        {"name": name, "device": device_id, **documents.energy(energy)}
        for name, device_id, energy in totals + result.marked()
    ]
    log_columns = ("samples", "min_power_w") if result.manifest.imported else ()
    table = _typed_frame(result, rows, ("name", "device", *_ENERGY_COLUMNS, *log_columns))
    # The marks on a log have their rows already.
    if result.measured is None or result.manifest.imported:
        return table
    return pd.concat([table, _program_windows(result, result.measured)], ignore_index=True)


def _program_windows(result: RunResult, measured: MeasuredResult) -> pd.DataFrame:
    """Return a row for each of a program's windows, on all its devices together, with the flags of its name's total."""
    windows = measured.windows
    ids = result.manifest.ids
    totals = {total.path: total.energy for total in measured.totals}
    row_by_label = pd.DataFrame(
        {
            "name": label.path[-1],
            "device": ",".join(ids[device] for device in label.devices),
            "method": totals[label.path].method,
            "flags": tuple(flag.value for flag in totals[label.path].flags),
            "path": " / ".join(label.path),
        }
        for label in windows.labels
    )
    table = row_by_label.iloc[windows.label].reset_index(drop=True)
    durations_s = (windows.end_ns - windows.start_ns) / NS
    table = table.assign(
        simulated=any(device.simulated for device in result.manifest.devices),
        start_s=(windows.start_ns - result.manifest.stretches[0].start_ns) / NS,
        duration_s=durations_s,
        energy_j=measured.energy_j,
        mean_power_w=measured.energy_j / durations_s,
        share_j=measured.share_j,
        **{f"count_{unit}": pd.Series(amounts, rows) for unit, (rows, amounts) in windows.counts.items()},
    )
    return table.sort_values("start_s", kind="stable")


def window_totals(result: RunResult) -> pd.DataFrame:
    """Return a row for each name of a program's windows. Each unit of work has the columns of `unit_columns`."""
    totals = result.window_totals
    rows = [documents.window_total(total) | {"path": " / ".join(total.path)} for total in totals]
    work_columns = unit_columns(cost for total in totals for cost in total.costs.values())
    return _typed_frame(result, rows, (*_WINDOW_TOTAL_COLUMNS, *work_columns)).astype({"run_share": "float64"})


def label_totals(result: RunResult) -> pd.DataFrame:
    """Return a row for each value of the labels that a history was imported by. The rest has no name."""
    rows = [row | {"devices": ",".join(row["devices"])} for row in history_text.label_documents(result)]
    return _typed_frame(result, rows, _LABEL_TOTAL_COLUMNS).astype({"run_share": "float64", "energy_kwh": "float64"})


def swings(result: RunResult) -> pd.DataFrame:
    """Return a row for the swing of each GPU of a recording, and with several, one for their `sum`."""
    named = list(result.swings.devices.items()) if result.swings else []
    if result.swings and result.swings.total:
        named.append(("sum", result.swings.total))
    rows = [{"device": name, **swing_text.swing_document(swing)} for name, swing in named]
    table = pd.DataFrame(rows, columns=["device", *swing_text.SWING_KEYS])
    table["simulated"] = any(device.simulated for device in result.manifest.devices)
    return table.astype({key: "float64" for key in swing_text.SWING_KEYS if key != "reason"})


def workload_table(result: RunResult, key: str) -> pd.DataFrame:
    """Return the table that a workload keeps under `key` in --json, such as a profile's operators. It may be empty."""
    rows = result.details.get(key, [])
    return _typed_frame(result, rows, list(rows[0]) if rows else ["name", "flags"])


def channel_names(device: Device) -> dict[int, str]:
    """Return the name of each channel that a device's trace can have, by number, with its sensor's extra columns."""
    sensor_columns = enumerate(device.sensor.columns if device.sensor else (), FIRST_COLUMN)
    return {channel.value: channel.name.lower() for channel in Channel} | dict(sensor_columns)


def readings(stored: StoredRun) -> pd.DataFrame:
    """Return a row for each raw reading of every device and channel, in order of time.

    The time is NaN in the rows of a log that tells none.
    """
    manifest = stored.manifest
    all_series, device_indices, names = [], [], []
    for index, (trace, device) in enumerate(zip(stored.traces(), manifest.devices, strict=True)):
        for channel, name in channel_names(device).items():
            all_series.append(trace[channel])
            device_indices.append(index)
            names.append(name)
    lengths = [len(series) for series in all_series]
    distinct_names = list(dict.fromkeys(names))
    t_ns = np.concatenate([series.t_ns for series in all_series])
    order = np.argsort(t_ns, kind="stable")
    t_s = (t_ns[order] - manifest.stretches[0].start_ns) / NS
    if manifest.imported is not None:
        parts = manifest.imported.parts
        part_of_row = np.searchsorted([part.start_ns for part in parts], t_ns[order], side="right") - 1
        part_has_no_times = np.array([part.timing == "rows" for part in parts])
        t_s[part_has_no_times[part_of_row]] = np.nan
    device_codes = np.repeat(device_indices, lengths)[order]
    channel_codes = np.repeat([distinct_names.index(name) for name in names], lengths)[order]
    return pd.DataFrame(
        {
            "device": pd.Categorical.from_codes(device_codes, pd.Index(manifest.ids or ("0",))),
            "t_s": t_s,
            "channel": pd.Categorical.from_codes(channel_codes, pd.Index(distinct_names)),
            "value": np.concatenate([series.values for series in all_series])[order],
        }
    )


def interval_columns(table: pd.DataFrame, result: RunResult) -> list[str]:
    """Name a table's columns that hold intervals. A name that the user chose is never taken for one."""
    unit_intervals = {interval_column(unit) for unit in result.units} - _numeric_work_columns(result)
    user_named = _user_axis_columns(result) | _numeric_work_columns(result)
    return [
        name
        for name in table.columns
        if name in unit_intervals or (name not in user_named and re.search("_ci(_|$)", name))
    ]


def _extra_axis_columns(axes: Sequence[Axes]) -> list[str]:
    """Name the axes that some cells have beyond the standard ones."""
    return list(
        dict.fromkeys(name for cell_axes in axes for name in cell_axes.axis_columns() if name not in AXIS_COLUMNS)
    )


def _user_axis_columns(result: RunResult) -> set[str]:
    """Name the columns that hold the values of the user's own axes."""
    return {name for cell in result.cells.values() for name in cell.user_axes}


def _numeric_work_columns(result: RunResult) -> set[str]:
    """Name the columns of counted work that hold plain numbers."""
    return {name for unit in result.units for name in (f"count_{unit}", f"j_per_{unit}", rate_column(unit))}


def _typed_frame(result: RunResult, rows: Sequence[Any], columns: Sequence[str]) -> pd.DataFrame:
    """Make a data frame of rows, with its numeric columns as floats, its flags as texts, and a column `simulated`."""
    table = pd.DataFrame(list(rows), columns=list(columns))
    never_floats = {*interval_columns(table, result), *(_user_axis_columns(result) - _FLOAT_COLUMNS)}
    numbers = _FLOAT_COLUMNS | _numeric_work_columns(result)
    floats = [
        name for name in columns if name not in never_floats and (name in numbers or name.endswith(_UNIT_SUFFIXES))
    ]
    table["flags"] = [tuple(flag.value for flag in flags) for flags in table["flags"]]
    table["simulated"] = any(device.simulated for device in result.manifest.devices)
    return table.astype(dict.fromkeys(floats, "float64"))
