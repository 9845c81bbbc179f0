"""A run as pandas tables. Times count seconds from the run's start."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import pandas as pd

from powerbench.records.clock import NS
from powerbench.records.energy import Energy
from powerbench.records.results import CellResult, RunResult
from powerbench.records.run import WHOLE_RECORDING
from powerbench.records.trace import Channel
from powerbench.report import documents
from powerbench.store.reader import StoredRun

_NUMBERS = ("parameter", "busy", "pi", "samples", "size", "sms")
_UNITS = ("_s", "_w", "_j", "_mhz", "_c")
_ENERGY_COLUMNS = tuple(documents.energy(Energy(1.0)))


def cells(result: RunResult) -> pd.DataFrame:
    columns = [field.name for field in fields(CellResult)]
    return _table(result, [asdict(cell) for cell in result.cells], columns)


def trials(result: RunResult) -> pd.DataFrame:
    origin_ns, rows = result.manifest.stretches[0].start_ns, []
    summaries = dict(zip(sorted({each.trial.cell for each in result.trials}), result.cells, strict=True))
    for each in result.trials:
        trial, cell = each.trial, summaries[each.trial.cell]
        row = (trial.round, cell.workload, cell.experiment, cell.parameter, cell.dtype, cell.size, cell.sms, trial.seed)
        times = (trial.start_ns - origin_ns) / NS, (trial.end_ns - origin_ns) / NS
        figures = trial.ops, each.time_per_op_s, each.energy_per_op_j, *documents.energy(each.energy).values()
        rows.append((*row, *times, *figures))
    names = ("round", "workload", "experiment", "parameter", "dtype", "size", "sms", "seed", "start_s", "end_s")
    table = _table(result, rows, (*names, "ops", "time_per_op_s", "energy_per_op_j", *_ENERGY_COLUMNS))
    return table.rename(columns={"mean_power_w": "power_w"})


def windows(result: RunResult) -> pd.DataFrame:
    manifest = result.manifest
    rows = [
        (name, identity, *documents.energy(energy).values())
        for name, energies in [(WHOLE_RECORDING, result.totals), *((w.window.name, w.energies) for w in result.windows)]
        for identity, energy in zip(manifest.ids, energies, strict=True)
    ]
    return _table(result, rows, ("name", "device", *_ENERGY_COLUMNS))


def readings(stored: StoredRun) -> pd.DataFrame:
    origin_ns = stored.manifest.stretches[0].start_ns
    found = [(at, channel, trace[channel]) for at, trace in enumerate(stored.traces()) for channel in Channel]
    counts = [len(series) for _, _, series in found]
    table = pd.DataFrame(
        {
            "device": pd.Categorical.from_codes(
                np.repeat([at for at, _, _ in found], counts), pd.Index(stored.manifest.ids or ("0",))
            ),
            "t_s": np.concatenate([(series.t_ns - origin_ns) / NS for _, _, series in found]),
            "channel": pd.Categorical.from_codes(
                np.repeat([list(Channel).index(channel) for _, channel, _ in found], counts),
                pd.Index([channel.name.lower() for channel in Channel]),
            ),
            "value": np.concatenate([series.values for _, _, series in found]),
        }
    )
    return table.sort_values("t_s", kind="stable", ignore_index=True)


def _table(result: RunResult, rows: Sequence[Any], columns: Sequence[str]) -> pd.DataFrame:
    table = pd.DataFrame(list(rows), columns=list(columns))
    numbers = [name for name in columns if name in _NUMBERS or (name.endswith(_UNITS) and "_ci_" not in name)]
    table["flags"] = [tuple(flag.value for flag in flags) for flags in table["flags"]]
    table["simulated"] = any(device.simulated for device in result.manifest.devices)
    return table.astype(dict.fromkeys(numbers, "float64"))
