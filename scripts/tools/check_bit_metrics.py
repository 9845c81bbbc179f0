"""Checks our patterns' Hamming weight and alignment against the published study's, at 2048².

Usage: python scripts/tools/check_bit_metrics.py bit-metrics.csv

The file's columns are dtype, experiment, parameter, hamming_a, hamming_a_sd, alignment and alignment_sd.
It needs no GPU, and takes some minutes.
"""

import csv
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from powerbench.workloads.gemm.cell import GemmCell
from powerbench.workloads.gemm.experiments import EXPERIMENTS
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.work import Gemm

_HANG_ON_A_FEW_DRAWS = ("3-", "4-", "5-", "6-")
_PART_SORTED = ("8-", "9-", "10-")
"""The study's sort left the rest of the matrix partly ordered, and ours keeps it as drawn."""


def comparable_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [row for row in csv.DictReader(file) if not row["experiment"].startswith(_HANG_ON_A_FEW_DRAWS)]


def misses(row: dict[str, str]) -> Iterator[str]:
    """Alignment has more room, since the study summed it in float32."""
    experiment, dtype = row["experiment"], row["dtype"]
    sweep = EXPERIMENTS[experiment].sweep(FORMATS[dtype])
    parameter = min(sweep, key=lambda value: abs(value - float(row["parameter"])), default=None)
    bits = Gemm.of(GemmCell(experiment=experiment, parameter=parameter, dtype=dtype, unit="simt", size=2048), 1).bits
    compared = [("hamming_a", bits.a.hamming_weight, 0.005)]
    if not experiment.startswith(_PART_SORTED) or parameter in (0, 1):
        compared.append(("alignment", bits.alignment, 0.035))
    for column, ours, slack in compared:
        if abs(ours - float(row[column])) > 3 * float(row[f"{column}_sd"]) + slack:
            yield f"{dtype} {experiment} {parameter}: {column} is {ours}, and the study's {row[column]}"


def main() -> None:
    rows = comparable_rows(Path(sys.argv[1]))
    with ThreadPoolExecutor(2) as threads:
        found = [miss for each in threads.map(lambda row: list(misses(row)), rows) for miss in each]
    print(*found, f"{len(found)} misses in {len(rows)} cells", sep="\n")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
