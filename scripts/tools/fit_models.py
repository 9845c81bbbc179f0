"""Fits the shipped models to the runs in results/, and stores them in the package. It takes several minutes.

Usage: python scripts/tools/fit_models.py

The pattern study tells how long the models' own GEMM takes today. What the fitted runs took longer is stored as a gap.
"""

from pathlib import Path
from statistics import median

from msgspec.structs import replace

from powerbench.results.derive import derive
from powerbench.results.records import RunResult
from powerbench.store.checksums import as_file
from powerbench.store.reader import open_run
from powerbench.workloads.gemm.cell import GemmCell, GemmOp
from powerbench.workloads.gemm.model import stored
from powerbench.workloads.gemm.model.fitting import rounded
from powerbench.workloads.gemm.model.learning import learn
from powerbench.workloads.gemm.model.stored import Model

RESULTS = Path(__file__).resolve().parents[2] / "results"
TODAYS_RUN = "paper-fp16"
CARDS_POWER, CARDS_TIME = 0.04, 0.01
"""How much healthy H100s differ over the same work. A smaller difference in time is no gap."""


def stored_run(name: str) -> RunResult:
    return derive(open_run(RESULTS / f"h100-{name}"))


def time_s(run: RunResult, op: GemmOp) -> float:
    trials = (each for each in run.trials if isinstance(each.cell, GemmCell))
    return median(each.time_per_op_s for each in trials if each.cell.op.as_run(run.manifest.settings) == op)


def gap_s(then_s: float, today_s: float) -> float:
    return rounded(then_s - today_s) if then_s > (1 + CARDS_TIME) * today_s else 0.0


def for_today(models: dict[str, Model], shapes_s: float, today_s: float) -> dict[str, Model]:
    """From the times of the fp16 model's GEMM. The types were measured together, so they share one gap."""
    chip, own_s = models["fp16"].chip, gap_s(models["fp16"].time_per_op_s, today_s)
    chips = {"fp16": replace(chip, gap_s=min(gap_s(shapes_s, today_s), chip.prices.launch_s))}
    return {
        dtype: replace(model, chip=chips.get(dtype), gap_s=own_s, gap_j=rounded(own_s * chip.prices.idle_w))
        for dtype, model in models.items()
    }


def main() -> None:
    shapes = stored_run("shapes-fp16")
    models = {
        dtype: learn([stored_run(f"training-{dtype}"), *([shapes] if dtype == "fp16" else [])])
        for dtype in ("fp16", "bf16", "int8")
    }
    times_s = (time_s(run, models["fp16"].op) for run in (shapes, stored_run(TODAYS_RUN)))
    for dtype, model in for_today(models, *times_s).items():
        Path(stored.__file__).with_name(f"h100-{dtype}.json").write_bytes(as_file(replace(model, cards=CARDS_POWER)))
        print(f"{dtype}: {model.error.model:.1%} on patterns left out, and a gap of {1e6 * model.gap_s:.2f} µs")


if __name__ == "__main__":
    main()
