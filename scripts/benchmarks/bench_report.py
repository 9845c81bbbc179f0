"""Shows the time that `report` takes on the largest stored run, beside `show`, and the size of its page.

Usage: python scripts/benchmarks/bench_report.py
"""

import tempfile
from pathlib import Path

from bench_import import cost

RUN = Path(__file__).resolve().parents[2] / "results" / "h100-paper-fp16"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "page.html")
        for _ in range(3):
            print(f"report {cost('-m', 'powerbench', 'report', RUN, '--out', page)};", end=" ")
            print(f"page {page.stat().st_size / 1e6:.2f} MB; show {cost('-m', 'powerbench', 'show', RUN)}")
