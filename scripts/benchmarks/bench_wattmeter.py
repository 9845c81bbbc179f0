"""Shows how `import --marks` agrees with an external wattmeter, beside the plain integral of the same logs.

Usage: python scripts/benchmarks/bench_wattmeter.py FOLDER [--only-power-draw] [--every N]

The recordings are Yang, Adamek and Armour's (github.com/JimZeyuYang/GPU_Power_Benchmark, MIT licence). Each folder
holds nvidia-smi.csv.gz, marks.csv, and the meter's joules for each mark in expected.csv. A card's steady offset, which
no software sees, is divided out. The square wave has no steady mark, and takes the offset of the same card's step.
"""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from powerbench.cli.main import app

RECORDINGS = ("rtx3090-step", "a100-step", "k40m-step", "a100-square")


@dataclass(frozen=True)
class Score:
    """One mark's errors and its interval's half-width, as shares of the meter's joules."""

    error: float
    half_width: float
    plain_error: float
    flags: str

    @property
    def covered(self) -> bool:
        return abs(self.error) <= self.half_width


def imported(folder: Path, only_power_draw: bool, every: int) -> pd.DataFrame:
    """Each mark's figures from powerbench, the plain integral of `power.draw`, and the meter."""
    log = pd.read_csv(folder / "nvidia-smi.csv.gz", skipinitialspace=True)[::every]
    if only_power_draw:
        log = log[[name for name in log if not name.startswith("power.draw.")]]
    with tempfile.TemporaryDirectory() as work:
        log.to_csv(Path(work, "log.csv"), index=False)
        arguments = [
            "import",
            f"{work}/log.csv",
            "--marks",
            str(folder / "marks.csv"),
            "--out",
            f"{work}/run",
            "--json",
        ]
        printed = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    found = pd.DataFrame(json.loads(printed)["windows"]).set_index("name")
    t_s = (pd.to_datetime(log.timestamp) - pd.to_datetime(log.timestamp.iloc[0])).dt.total_seconds()
    marks = pd.read_csv(folder / "marks.csv", index_col="name")
    plain_j = {
        name: np.interp(np.linspace(start, end, 10_001), t_s, log["power.draw [W]"]).mean() * (end - start)
        for name, start, end in marks.itertuples()
    }
    return found.assign(plain_j=plain_j, meter_j=pd.read_csv(folder / "expected.csv", index_col="name").wattmeter_j)


def scores(data: Path, name: str, only_power_draw: bool = False, every: int = 1) -> tuple[float, dict[str, Score]]:
    """The card's offset, and the score of each mark but the steady one that gives it."""
    marks = imported(data / name, only_power_draw, every)
    steady = (marks if "steady" in marks.index else imported(data / "a100-step", only_power_draw, every)).loc["steady"]
    gain = steady.plain_j / steady.meter_j
    return gain - 1, {
        str(mark): Score(
            row.energy_j / gain / row.meter_j - 1,
            (row.energy_ci_j[1] - row.energy_j) / gain / row.meter_j,
            row.plain_j / gain / row.meter_j - 1,
            ", ".join(row["flags"]),
        )
        for mark, row in marks.drop("steady", errors="ignore").iterrows()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the recordings' folders")
    parser.add_argument("--only-power-draw", action="store_true", help="leave out the logs' other power columns")
    parser.add_argument("--every", type=int, default=1, help="keep one row in so many, as a slower log would")
    arguments = parser.parse_args()
    for name in RECORDINGS:
        offset, marks = scores(arguments.data, name, arguments.only_power_draw, arguments.every)
        print(f"{name}: offset {offset:+.1%}\n  {'mark':<12} {'plain':>7} {'ours':>7} interval covered flags")
        for mark, each in marks.items():
            figures = f"{each.plain_error:>+7.1%} {each.error:>+7.1%} {each.half_width:>8.1%}"
            print(f"  {mark:<12} {figures} {'yes' if each.covered else 'NO':>7} {each.flags}")


if __name__ == "__main__":
    main()
