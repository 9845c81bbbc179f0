"""A run as pandas tables. Times count seconds from the run's start."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import pandas as pd

from powerbench.analysis.cells import describe
from powerbench.records.bits import METRICS, OperandBits
from powerbench.records.clock import NS
from powerbench.records.energy import Energy
from powerbench.records.results import CellResult, ExperimentResult, RunResult, Subject
from powerbench.records.run import WHOLE_RECORDING
from powerbench.records.trace import Channel
from powerbench.report import documents
from powerbench.store.reader import StoredRun

_OF_TRIAL = ("round", "seed", "ops")
_OF_RESULT = ("time_per_op_s", "energy_per_op_j", "adjusted_power_w", "adjusted_energy_per_op_j")
_OF_OPERANDS = tuple(f"{field.name}_{side}" for side in "ab" for field in fields(OperandBits))
_NUMBERS = {"parameter", "busy", "pi", "samples", "size", "m", "n", "k", "sms", "size_bytes", "effect"}
_NUMBERS |= {"pi_se", "groups", "group_size"}
_NUMBERS |= {"trend_correlation", "output_non_finite_share", *METRICS, *_OF_OPERANDS}
_UNITS = ("_s", "_w", "_j", "_mhz", "_c")
_ENERGY_COLUMNS = tuple(documents.energy(Energy(1.0)))


def cells(result: RunResult) -> pd.DataFrame:
    columns = [field.name for field in fields(CellResult) if field.name != "bits"]
    return _table(result, [asdict(cell) | (cell.bits or {}) for cell in result.cells.values()], (*columns, *METRICS))


def experiments(result: RunResult) -> pd.DataFrame:
    """A metric's column holds its correlation with energy."""
    columns = [field.name for field in fields(ExperimentResult) if field.name != "correlations"]
    return _table(result, [asdict(each) | each.correlations for each in result.experiments], (*columns, *METRICS))


def trials(result: RunResult) -> pd.DataFrame:
    manifest, rows = result.manifest, []
    origin_ns = manifest.stretches[0].start_ns
    subjects = [vars(describe(cell, manifest.settings)) for cell in (manifest.plan.cells if manifest.plan else ())]
    for each in result.trials:
        trial, bits = each.trial, each.trial.bits
        row = subjects[trial.cell] | documents.energy(each.energy)
        row |= {name: getattr(trial, name) for name in _OF_TRIAL} | {name: getattr(each, name) for name in _OF_RESULT}
        row |= {"start_s": (trial.start_ns - origin_ns) / NS, "end_s": (trial.end_ns - origin_ns) / NS}
        if bits:
            row |= {f"{name}_{side}": value for side in "ab" for name, value in vars(getattr(bits, side)).items()}
            row |= {"alignment": bits.alignment, "output_non_finite_share": trial.non_finite_share}
        rows.append(row)
    columns = (*(field.name for field in fields(Subject)), *_OF_TRIAL, "start_s", "end_s", *_OF_RESULT)
    table = _table(result, rows, (*columns, *_ENERGY_COLUMNS, "alignment", *_OF_OPERANDS, "output_non_finite_share"))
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
