"""Writes the files of tests/data/released that are missing, from what tests/released observes now.

Usage: python scripts/tools/pin_release.py

Run it on a release. A file that exists is what an earlier release promised, and is left alone.
"""

import contextlib
import json
import os
import tempfile
from pathlib import Path

from tests.released.observations import FLEETS, OBSERVATIONS, RELEASED


def main() -> None:
    RELEASED.mkdir(exist_ok=True)
    for name, observe in (OBSERVATIONS | FLEETS).items():
        path = RELEASED / f"{name}.json"
        if path.exists():
            continue
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            os.environ["POWERBENCH_CACHE"] = str(Path(folder, "cache"))
            os.environ["POWERBENCH_SYSFS"] = str(Path(folder, "sys"))
            rounded = json.loads(json.dumps(observe()), parse_float=lambda text: float(f"{float(text):.9g}"))
        path.write_text(json.dumps(rounded, separators=(",", ":")).replace("},{", "},\n{") + "\n", encoding="utf-8")
        print(path.name)


if __name__ == "__main__":
    main()
