"""Shows the memory that `record` takes over a simulated day, the run's size, and how fast it opens.

Usage: python scripts/benchmarks/bench_day.py [HOURS]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import psutil

COMMAND = [sys.executable, "-m", "powerbench"]


def main() -> None:
    hours = float(sys.argv[1]) if len(sys.argv) > 1 else 24.0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "day")
        environment = {**os.environ, "POWERBENCH_SIM": json.dumps({"speed": 1e12, "pulse_w": 300})}
        record = [*COMMAND, "record", "--device", "sim", "--duration", str(3600 * hours), "--out", str(path)]
        process = psutil.Popen(record, env=environment)
        seen = []
        while process.poll() is None:
            stored = sum(file.stat().st_size for file in path.glob("*.arrows"))
            seen.append((stored, process.memory_info().rss / 1e6))
            time.sleep(0.5)
        size = sum(file.stat().st_size for file in path.iterdir())
        show = [*COMMAND, "show", str(path)]
        shows_s = timeit.repeat(lambda: subprocess.run(show, check=True, capture_output=True), number=1, repeat=7)
    memory = [f"{next(mb for stored, mb in seen if stored >= share * size):.0f}" for share in (0.05, 0.25, 0.5, 0.95)]
    print(f"\nSIMULATED {hours:g} h: {size / 1e6:.1f} MB on disk")
    print(f"`show` takes {statistics.median(shows_s):.1f} s, the median of {min(shows_s):.1f} to {max(shows_s):.1f} s")
    print(f"memory at 5, 25, 50 and 95% of the way: {', '.join(memory)} MB; at most {max(mb for _, mb in seen):.0f} MB")


if __name__ == "__main__":
    main()
