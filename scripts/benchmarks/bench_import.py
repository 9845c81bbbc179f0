"""Shows the time and memory that `powerbench import` takes, beside pandas reading the same file.

Usage: python scripts/benchmarks/bench_import.py [ROWS] [FILES]
"""

import gzip
import os
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from powerbench.sensors.dcgmi import STUDY_FIELDS
from tests.log_files import DCGM_TAGS, START, dcgmi_header, dcgmi_log, dcgmi_row, smi_stamp

IMPORT = ("-m", "powerbench", "import")


def watts(rows: int):
    """Yield each row's number and a random power."""
    rng = np.random.default_rng(1)
    for first in range(0, rows, 10_000):
        yield from enumerate(rng.uniform(70, 700, min(10_000, rows - first)).tolist(), first)


def query(rows: int):
    """Yield the lines of `nvidia-smi --query-gpu` on four GPUs."""
    yield "timestamp, index, name, power.draw [W], clocks.current.sm [MHz], temperature.gpu"
    for row, power in watts(rows):
        time = smi_stamp(START + timedelta(milliseconds=100 * (row // 4) + row % 4))
        yield f"{time}, {row % 4}, NVIDIA H100 80GB HBM3, {power:.2f} W, {1980 - 15 * (row % 9)} MHz, {40 + row % 23}"


def dmon(rows: int):
    """Yield the lines of `nvidia-smi dmon -o T` on four GPUs."""
    for row, power in watts(rows):
        if row % 44 == 0:
            yield "#Time         gpu    pwr  gtemp  mtemp     sm    mem   mclk   pclk "
        time = START + timedelta(seconds=row // 4)
        yield f" {time:%H:%M:%S} {row % 4:7} {power:6.0f} {40 + row % 23:6}      -     96     16   2619   1980 "


def dcgmi(rows: int):
    """Yield the lines of `dcgmi dmon` with the fields of the published study."""
    tags, counter_mj = [DCGM_TAGS[field] for field in STUDY_FIELDS], 25e9
    line = dcgmi_row("GPU 0", [{"POWER": "P" * 7, "TOTEC": "T" * 14, "FANSP": "N/A"}.get(tag, "1") for tag in tags])
    for row, power in watts(rows):
        if row % 14 == 0:
            yield dcgmi_header(tags)
        counter_mj += 100 * power
        yield line.replace("P" * 7, f"{power:<7.3f}").replace("T" * 14, f"{counter_mj:<14.0f}")


class Cost(NamedTuple):
    """The time and the peak memory of one process."""

    wall_s: float
    cpu_s: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.wall_s:.2f} s ({self.cpu_s:.2f} s of CPU), {self.megabytes:.0f} MB"


def cost(*command: object, status: int = 0, out: Path | None = None) -> Cost:
    """Run Python once with these arguments, and return what that took."""
    if out is not None:
        shutil.rmtree(out, ignore_errors=True)
    arguments = [sys.executable, *map(str, command), *(["--out", str(out)] if out else [])]
    start_s = time.perf_counter()
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, ended, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(ended) == status, command
    return Cost(time.perf_counter() - start_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)


def beside_pandas(path: Path, separator: str, tries: int) -> str:
    """Compare the quickest import of a log with the quickest read by pandas. They take turns, so noise slows both."""
    peer = f"import pandas; pandas.read_csv({str(path)!r}, sep={separator!r}, comment='#', on_bad_lines='skip')"
    pairs = [(cost(*IMPORT, path, out=path.with_name("run")), cost("-c", peer)) for _ in range(tries)]
    ours, theirs = map(min, zip(*pairs, strict=True))
    return f"{ours}; pandas {theirs}; {ours.wall_s / theirs.wall_s:.1f} times"


def marks(log: Path, rows: int) -> None:
    """Print what an import of a log takes with many marks."""
    for count in (1000, 10_000):
        length_s, path = rows / 40 / count, log.with_name("marks.csv")
        path.write_text(
            "".join(f"m{index},{index * length_s:.3f},{(index + 1) * length_s:.3f}\n" for index in range(count))
        )
        ours = cost(*IMPORT, log, "--marks", path, "--device", 0, "--json", out=log.with_name("run"))
        print(f"  with {count:,} marks: {ours}")


def gzip_past_the_limit() -> None:
    """Print what it takes to refuse a gzip of too many lines, and one of too many bytes."""
    for line, members in ((b"\n", 11), (b"2025/03/04 12:00:00.000, 100.00 W\n", 60)):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "log.gz")
            path.write_bytes(gzip.compress(line * (10**7 // len(line))) * members)
            ours = cost(*IMPORT, path, out=Path(folder, "run"), status=1)
            print(f"refusing a gzip of {path.stat().st_size / 1e6:.1f} MB: {ours}")


def main(rows: int = 1_000_000, files: int = 10_000) -> None:
    """Print the cost of importing three large logs, refusing two gzips, and importing two folders of small logs."""
    for lines, separator in ((query, ","), (dmon, r"\s+"), (dcgmi, r"\s+")):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "log")
            with path.open("w") as file:
                file.writelines(f"{line}\n" for line in lines(rows))
            alone = rows > 1_000_000
            result = cost(*IMPORT, path, out=Path(folder, "run")) if alone else beside_pandas(path, separator, 3)
            print(f"{lines.__name__}, {rows:,} rows, {path.stat().st_size / 1e6:.0f} MB: {result}", flush=True)
            if lines is query:
                marks(path, rows)
    gzip_past_the_limit()
    for name in ("fp16/11-sparsity/{}_0.{}.tsv", "day{1}/{0}.txt") if files else ():
        with tempfile.TemporaryDirectory() as folder:
            for index in range(files):
                path = Path(folder, "logs", name.format(index // 10, index % 10))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(dcgmi_log([300.0 + (index + step) % 5 for step in range(40)]))
            ours = cost(*IMPORT, Path(folder, "logs"), out=Path(folder, "run"))
            print(f"{files:,} files named {name}: {ours}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
