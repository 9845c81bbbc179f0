"""A run as pandas tables. Times count seconds from the run's start."""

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
from powerbench.report import documents
from powerbench.report.columns import AXIS_COLUMNS, PI_COLUMNS, with_standard_axes
from powerbench.results.records import CELL_FIGURES, ExperimentResult, MeasuredResult, RunResult, figure_names
from powerbench.store.stored_run import StoredRun

_OF_TRIAL = ("round", "seed", "ops")
_OF_RESULT = ("time_per_op_s", "energy_per_op_j", "adjusted_power_w", "adjusted_energy_per_op_j")
_OF_OPERANDS = tuple(f"{field.name}_{side}" for side in "ab" for field in fields(OperandBits))
_NUMBERS = {name for name, kind in (AXIS_COLUMNS | PI_COLUMNS).items() if kind is float}
_NUMBERS |= {"busy", "effect", "time_effect", "calls", "share"}
_NUMBERS |= {"sensor_tolerance", "trend_correlation", "output_non_finite_share", *METRICS, *_OF_OPERANDS}
_UNITS = ("_s", "_w", "_j", "_mhz", "_c", "_active")
_OF_TOTAL = (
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
_ENERGY_COLUMNS = tuple(documents.energy(Energy(1.0)))


class CellsFrame(pd.DataFrame):
    """The table of a run's cells. It is displayed without the columns that only other workloads fill."""

    def __repr__(self) -> str:
        return repr(self._filled())

    def _repr_html_(self) -> str | None:
        html: str | None = cast(Any, self._filled())._repr_html_()
        return html

    def _filled(self) -> pd.DataFrame:
        empty = [name for name in (*AXIS_COLUMNS, *PI_COLUMNS, *METRICS) if name in self and self[name].isna().all()]
        return pd.DataFrame(self).drop(columns=empty)


def cells(result: RunResult) -> pd.DataFrame:
    """Return a row for each cell. It has every standard column, so that the tables of any two runs can be joined."""
    common = (*AXIS_COLUMNS, *(name for name in CELL_FIGURES if name != "bits"), *PI_COLUMNS)
    rows = [cell.columns() | (cell.bits or {}) for cell in result.cells.values()]
    more = dict.fromkeys(name for row in rows for name in row if name not in (*common, *METRICS, "bits"))
    return CellsFrame(_table(result, [dict.fromkeys(common) | row for row in rows], (*common, *more, *METRICS)))


def experiments(result: RunResult) -> pd.DataFrame:
    """Return a row for each sweep. A bit metric's column holds its correlation with energy."""
    rows = [documents.experiment(sweep) | sweep.correlations for sweep in result.experiments]
    columns = (*AXIS_COLUMNS, *figure_names(ExperimentResult, "correlations"), *METRICS)
    return _table(result, rows, (*columns, *_more_axes(result.experiments)))


def trials(result: RunResult) -> pd.DataFrame:
    """Return a row for each trial, in the order in which they ran."""
    manifest, rows = result.manifest, []
    origin_ns = manifest.stretches[0].start_ns
    axes = [cell.axes(manifest.settings) for cell in (manifest.plan.cells if manifest.plan else ())]
    for each in result.trials:
        trial, bits = each.trial, each.trial.bits
        row = with_standard_axes(axes[trial.cell], documents.energy(each.energy))
        row |= {name: getattr(trial, name) for name in _OF_TRIAL} | {name: getattr(each, name) for name in _OF_RESULT}
        if manifest.imported is None:
            row |= {"start_s": (trial.start_ns - origin_ns) / NS, "end_s": (trial.end_ns - origin_ns) / NS}
        if bits:
            row |= {f"{name}_{side}": value for side in "ab" for name, value in vars(getattr(bits, side)).items()}
            row |= {"alignment": bits.alignment, "output_non_finite_share": trial.non_finite_share}
        rows.append(row)
    columns = (*AXIS_COLUMNS, *_OF_TRIAL, "start_s", "end_s", *_OF_RESULT)
    table = _table(
        result,
        rows,
        (*columns, *_ENERGY_COLUMNS, "alignment", *_OF_OPERANDS, "output_non_finite_share", *_more_axes(axes)),
    )
    return table.rename(columns={"mean_power_w": "power_w"})


def windows(result: RunResult) -> pd.DataFrame:
    totals = [(WHOLE_RECORDING, *each) for each in zip(result.manifest.ids, result.totals, strict=False)]
    rows = [{"name": name, "device": gpu, **documents.energy(energy)} for name, gpu, energy in totals + result.marked()]
    logged = ("samples", "min_power_w") if result.manifest.imported else ()
    table = _table(result, rows, ("name", "device", *_ENERGY_COLUMNS, *logged))
    if result.measured is None:
        return table
    return pd.concat([table, _measured(result, result.measured)], ignore_index=True)


def _measured(result: RunResult, measured: MeasuredResult) -> pd.DataFrame:
    """A row for each of a program's windows, on all its devices together. It has the flags of its name's total."""
    windows, ids = measured.windows, result.manifest.ids
    totals = {each.path: each.energy for each in measured.totals}
    kinds = pd.DataFrame(
        {
            "name": label.path[-1],
            "device": ",".join(ids[device] for device in label.devices),
            "method": totals[label.path].method,
            "flags": tuple(flag.value for flag in totals[label.path].flags),
            "path": " / ".join(label.path),
        }
        for label in windows.labels
    )
    table = kinds.iloc[windows.label].reset_index(drop=True)
    table = table.assign(
        simulated=any(device.simulated for device in result.manifest.devices),
        start_s=(windows.start_ns - result.manifest.stretches[0].start_ns) / NS,
        duration_s=(seconds := (windows.end_ns - windows.start_ns) / NS),
        energy_j=measured.energy_j,
        mean_power_w=measured.energy_j / seconds,
        share_j=measured.share_j,
        **{f"count_{unit}": pd.Series(amounts, rows) for unit, (rows, amounts) in windows.counts.items()},
    )
    return table.sort_values("start_s", kind="stable")


def window_totals(result: RunResult) -> pd.DataFrame:
    """Return a row for each name of a program's windows. Each unit of work has the columns of `unit_columns`."""
    totals = result.window_totals
    rows = [documents.window_total(total) | {"path": " / ".join(total.path)} for total in totals]
    of_units = unit_columns(cost for total in totals for cost in total.costs.values())
    return _table(result, rows, (*_OF_TOTAL, *of_units)).astype({"run_share": "float64"})


def own(result: RunResult, key: str) -> pd.DataFrame:
    """A workload's own table, by its key in --json. It is empty for a run that has none."""
    rows = result.details.get(key, [])
    return _table(result, rows, list(rows[0]) if rows else ["name", "flags"])


def channel_names(device: Device) -> dict[int, str]:
    own = enumerate(device.sensor.columns if device.sensor else (), FIRST_COLUMN)
    return {channel.value: channel.name.lower() for channel in Channel} | dict(own)


def readings(stored: StoredRun) -> pd.DataFrame:
    """The rows of a log that tells no time have NaN for it."""
    manifest = stored.manifest
    found = [
        (at, name, trace[channel])
        for at, (trace, device) in enumerate(zip(stored.traces(), manifest.devices, strict=True))
        for channel, name in channel_names(device).items()
    ]
    counts, names = [len(series) for _, _, series in found], list(dict.fromkeys(name for _, name, _ in found))
    t_ns = np.concatenate([series.t_ns for _, _, series in found])
    order = np.argsort(t_ns, kind="stable")
    t_s = (t_ns[order] - manifest.stretches[0].start_ns) / NS
    if manifest.imported is not None:
        parts = manifest.imported.parts
        places = np.searchsorted([part.start_ns for part in parts], t_ns[order], side="right") - 1
        t_s[np.array([part.timing == "rows" for part in parts])[places]] = np.nan
    devices = np.repeat([at for at, _, _ in found], counts)[order]
    channels = np.repeat([names.index(name) for _, name, _ in found], counts)[order]
    return pd.DataFrame(
        {
            "device": pd.Categorical.from_codes(devices, pd.Index(manifest.ids or ("0",))),
            "t_s": t_s,
            "channel": pd.Categorical.from_codes(channels, pd.Index(names)),
            "value": np.concatenate([series.values for _, _, series in found])[order],
        }
    )


def interval_columns(table: pd.DataFrame, result: RunResult) -> list[str]:
    """Name a table's columns that hold intervals. A name that the user chose is never taken for one."""
    of_units = {interval_column(unit) for unit in result.units} - _unit_numbers(result)
    chosen = _axes(result) | _unit_numbers(result)
    return [name for name in table.columns if name in of_units or (name not in chosen and re.search("_ci(_|$)", name))]


def _more_axes(axes: Sequence[Axes]) -> list[str]:
    """Name the axes that some cells have beyond the standard ones."""
    return list(dict.fromkeys(name for of_cell in axes for name in of_cell.axis_columns() if name not in AXIS_COLUMNS))


def _axes(result: RunResult) -> set[str]:
    """Name the columns that hold the values of the user's own axes."""
    return {name for cell in result.cells.values() for name in cell.user_axes}


def _unit_numbers(result: RunResult) -> set[str]:
    """Name the columns of counted work that hold plain numbers."""
    return {name for unit in result.units for name in (f"count_{unit}", f"j_per_{unit}", rate_column(unit))}


def _table(result: RunResult, rows: Sequence[Any], columns: Sequence[str]) -> pd.DataFrame:
    table = pd.DataFrame(list(rows), columns=list(columns))
    others = {*interval_columns(table, result), *(_axes(result) - _NUMBERS)}
    numbers = _NUMBERS | _unit_numbers(result)
    floats = [name for name in columns if name not in others and (name in numbers or name.endswith(_UNITS))]
    table["flags"] = [tuple(flag.value for flag in flags) for flags in table["flags"]]
    table["simulated"] = any(device.simulated for device in result.manifest.devices)
    return table.astype(dict.fromkeys(floats, "float64"))
