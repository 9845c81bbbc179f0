"""The time that `report` takes on the 208-cell run, beside `show`, and the size of its page."""

import tempfile
from pathlib import Path

from bench_import import cost

RUN = Path(__file__).resolve().parent.parent / "results" / "h100-paper-fp16"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "page.html")
        for _ in range(3):
            print(f"report {cost('-m', 'powerbench', 'report', RUN, '--out', page)};", end=" ")
            print(f"page {page.stat().st_size / 1e6:.2f} MB; show {cost('-m', 'powerbench', 'show', RUN)}")
