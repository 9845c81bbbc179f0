"""Fits the shipped models to the runs in results/, and stores them in the package. It takes several minutes.

Usage: python scripts/tools/fit_models.py
"""

from pathlib import Path

from msgspec.structs import replace

from powerbench.results.derive import derive
from powerbench.results.records import RunResult
from powerbench.store.checksums import as_file
from powerbench.store.reader import open_run
from powerbench.workloads.gemm.model import stored
from powerbench.workloads.gemm.model.learning import learn

RESULTS = Path(__file__).resolve().parents[2] / "results"
SHIPPED_TYPES = ("fp16", "bf16", "fp8", "int8")
CARDS_POWER = 0.04
"""How much healthy H100s differ over the same work."""


def stored_run(name: str) -> RunResult:
    return derive(open_run(RESULTS / f"h100-{name}"))


def main() -> None:
    for dtype in SHIPPED_TYPES:
        model = learn([stored_run(f"training-{dtype}"), stored_run(f"shapes-{dtype}")])
        Path(stored.__file__).with_name(f"h100-{dtype}.json").write_bytes(as_file(replace(model, cards=CARDS_POWER)))
        errors = [f"{error.energy:.1%} on {regime} shapes" for regime, error in model.chip.error.items()]
        print(f"{dtype}, held out: {model.error.model:.1%} on patterns, {', '.join(errors)}")


if __name__ == "__main__":
    main()
