"""Shows the shipped models' errors on H100 runs that they were not fitted to, beside the first release's model.

Usage: python scripts/benchmarks/bench_model.py

Run it in a folder where scripts/tools/gpt2_pairs.py has filled gpt2/. Without that folder, GPT-2's own tensors are
left out.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from bench_import import cost
from msgspec.structs import replace

from powerbench.core.cell import BASELINE
from powerbench.core.run import Trial
from powerbench.results.records import RunResult
from powerbench.workloads.gemm.cell import REFERENCE, GemmCell, GemmOp
from powerbench.workloads.gemm.model.prediction import Prediction, predict
from powerbench.workloads.gemm.model.stored import Model, model_for
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.user_operands import read_tensor
from powerbench.workloads.gemm.work import operands

sys.path.append(str(Path(__file__).resolve().parents[1] / "tools"))
from fit_models import RESULTS, TODAYS_RUN, stored_run

CUBE = (2048, 2048, 2048)
FIRST_FP16 = RESULTS.parent / "tests" / "data" / "format-1" / "model.json"
INTERVALS = {"ratio": "ratio_ci", "energy_per_op_j": "energy_per_op_ci_j", "power_w": "power_ci_w"}


class Case(NamedTuple):
    """One cell: what was measured, by the names of INTERVALS, and what is predicted."""

    label: str
    op: GemmOp
    measured: dict[str, float]
    predicted: Prediction
    released_ratio: float


def with_gap(model: Model) -> Model:
    """As it was fitted, for runs that are as old as the fitted ones."""
    return replace(model, gap_s=0.0, gap_j=0.0, chip=model.chip and replace(model.chip, gap_s=0.0))


def released(dtype: str) -> Model:
    """It knew one op, and gave its ratio for every other."""
    return model_for(dtype, FIRST_FP16) if dtype == "fp16" else replace(with_gap(model_for(dtype, None)), chip=None)


def randoms_j(run: RunResult) -> dict[GemmOp, float]:
    cells = ((run.manifest.plan.cells[at], each) for at, each in run.cells.items())
    return {
        cell.op.as_run(run.manifest.settings): each.energy_per_op_j
        for cell, each in cells
        if isinstance(cell, GemmCell) and cell.experiment == BASELINE
    }


def words(cell: GemmCell, trial: Trial) -> list[np.ndarray]:
    """GPT-2's activations round a little differently on each CPU, so they are known by their bits and no checksum."""
    if not cell.a_file:
        return [FORMATS[cell.dtype].bits_of(each) for each in operands(cell, trial.seed)]
    files = zip((cell.a_file, cell.b_file), "AB", strict=True)
    found = [read_tensor(file.source, file.transposed, side).bits(cell.dtype)[0] for file, side in files]
    weights = [np.bitwise_count(each).mean() for each in found]
    if not np.allclose(weights, (trial.bits.a.hamming_weight, trial.bits.b.hamming_weight), 2e-4):
        raise SystemExit(f"{cell.a_file.source} is not what was measured. It was made with Python 3.11.")
    return found


def cases(name: str, wanted: Callable[[GemmCell], bool] = lambda cell: True) -> Iterator[Case]:
    """Random inputs are left out, since their ratio is 1 by definition."""
    run = stored_run(name)
    trials = {each.trial.cell: each.trial for each in run.trials}
    # unseen-* have no random inputs at 2048³. The same card ran the shapes, minutes before.
    random_j = (randoms_j(stored_run("shapes-fp16")) if name.startswith("unseen") else {}) | randoms_j(run)
    for at, found in run.cells.items():
        cell = run.manifest.plan.cells[at]
        if not isinstance(cell, GemmCell) or cell.experiment in (BASELINE, REFERENCE) or not wanted(cell):
            continue
        if cell.a_file and not Path("gpt2").is_dir():
            continue
        op, model = cell.op.as_run(run.manifest.settings), model_for(cell.dtype, None)
        a, b = words(cell, trials[at])
        ratio = found.energy_per_op_j / random_j[op] if found.effect is None else 1 + found.effect
        yield Case(
            cell.experiment,
            op,
            {"ratio": ratio, "energy_per_op_j": found.energy_per_op_j, "power_w": found.power_w},
            predict(model if name == TODAYS_RUN else with_gap(model), a, b, op.regime, op.sms),
            predict(released(cell.dtype), a, b, "uncapped").ratio,
        )


def errors(found: Sequence[Case], key: str) -> list[float]:
    """Of those that got an answer."""
    return [abs(value / each.measured[key] - 1) for each in found if (value := getattr(each.predicted, key))]


def covered(found: Sequence[Case], key: str) -> list[bool]:
    ends = ((getattr(each.predicted, INTERVALS[key]), each.measured[key]) for each in found)
    return [interval[0] <= value <= interval[1] for interval, value in ends if interval]


def row(what: str, found: Sequence[Case]) -> str:
    def told(errors: Sequence[float]) -> str:
        return f"{fmean(errors):.1%}, {max(errors):.1%}"

    columns = [
        f"{told(errors(found, key))}, {sum(inside)}/{len(inside)}" if (inside := covered(found, key)) else "none"
        for key in INTERVALS
    ]
    before = told([abs(each.released_ratio / each.measured["ratio"] - 1) for each in found])
    as_random = fmean(abs(1 / each.measured["ratio"] - 1) for each in found)
    return f"| {what} | {len(found)} | {' | '.join(columns)} | {before} | {as_random:.1%} |"


def groups() -> Iterator[tuple[str, list[Case]]]:
    yield "2048³ on 32, the pattern study", list(cases(TODAYS_RUN))
    unseen = [*cases("unseen-parts"), *cases("unseen-full")]
    cubes = [each for each in unseen if each.op.shape == CUBE]
    yield "2048³ on 48", [each for each in cubes if each.op.sms]
    yield "2048³ on the whole chip", [each for each in cubes if not each.op.sms]
    yield "2048³ on the whole chip, the pattern study", list(cases("patterns-full"))
    layers = [each for each in unseen if each.op.shape != CUBE and each.label == "unseen"]
    for where, counts in {"32": (32,), "48": (48,), "8 to 80": (8, 24, 40, 64, 80), "the whole chip": (None,)}.items():
        yield f"transformer shapes on {where}", [each for each in layers if each.op.sms in counts]
    bf16 = list(cases("unseen-bf16"))
    yield "the same in bf16, on 48", [each for each in bf16 if each.op.sms]
    yield "the same in bf16, on the whole chip", [each for each in bf16 if not each.op.sms]
    yield "GPT-2 on 32", list(cases("gpt2-fp16", lambda cell: " " not in cell.experiment))
    yield "GPT-2 on 48", [each for each in unseen if each.label != "unseen"]
    yield "GPT-2 on the whole chip", list(cases("gpt2-full"))
    yield "GPT-2 in bf16, on 32", list(cases("gpt2-bf16"))
    yield "GPT-2 in int8, on 32", list(cases("gpt2-int8"))


def print_what_ifs() -> None:
    found = {each.label: (each.predicted.ratio, each.measured["energy_per_op_j"]) for each in cases("gpt2-fp16")}
    for change in dict.fromkeys(name.split()[1] for name in found if " " in name):
        pairs = [(each, found[name.split()[0]]) for name, each in found.items() if name.endswith(f" {change}")]
        predicted, measured = (np.array([1 - after[at] / before[at] for after, before in pairs]) for at in (0, 1))
        error = 2.2 * measured.std(ddof=1) / np.sqrt(len(measured))
        print(f"{change}: predicted {fmean(predicted):.1%}, measured {measured.mean():.1%} ± {error:.1%}", end=" ")
        print(f"({measured.min():.1%} to {measured.max():.1%})")


def print_speed() -> None:
    matrix = np.random.default_rng(1).normal(size=(2048, 2048)).astype(np.float16)
    start_s = time.perf_counter()
    predict(model_for("fp16", None), matrix.view(np.uint16), matrix.view(np.uint16), "full")
    print(f"2048² operands: {time.perf_counter() - start_s:.2f} s; the command", end=" ")
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := f"{folder}/a.npy", matrix)
        print(cost("-m", "powerbench", "predict", file, file, "--regime", "full"))


def main() -> None:
    print("Mean error, worst error, and how many intervals held the measured value.")
    print('| inputs, and multiprocessors | cells | ratio | joules | watts | released ratio | "as random" |')
    print("|---" * 7 + "|")
    for what, found in groups():
        if found:
            print(row(what, found), flush=True)
    print_what_ifs()
    print_speed()


if __name__ == "__main__":
    main()
