"""Shows the shipped models' errors on H100 runs that they were not fitted to.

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

from powerbench.core.cell import BASELINE
from powerbench.core.run import Trial
from powerbench.results.records import RunResult
from powerbench.workloads.gemm.cell import REFERENCE, GemmCell, GemmOp
from powerbench.workloads.gemm.model.prediction import Prediction, predict
from powerbench.workloads.gemm.model.stored import model_for
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.user_operands import read_tensor
from powerbench.workloads.gemm.work import operands

sys.path.append(str(Path(__file__).resolve().parents[1] / "tools"))
from fit_models import SHIPPED_TYPES, stored_run

INTERVALS = {"ratio": "ratio_ci", "energy_per_op_j": "energy_per_op_ci_j", "power_w": "power_ci_w"}


class Case(NamedTuple):
    """One cell: what was measured, by the names of INTERVALS that it can be judged by, and what is predicted."""

    label: str
    op: GemmOp
    measured: dict[str, float]
    predicted: Prediction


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
    """Random inputs have no ratio to judge, since theirs is 1 by definition."""
    run = stored_run(name)
    trials = {each.trial.cell: each.trial for each in run.trials}
    random_j = randoms_j(run)
    for at, found in run.cells.items():
        cell = run.manifest.plan.cells[at]
        if not isinstance(cell, GemmCell) or cell.experiment == REFERENCE or not wanted(cell):
            continue
        if cell.a_file and not Path("gpt2").is_dir():
            continue
        op = cell.op.as_run(run.manifest.settings)
        measured = {"energy_per_op_j": found.energy_per_op_j, "power_w": found.power_w}
        if cell.experiment != BASELINE and op in random_j:
            measured["ratio"] = found.energy_per_op_j / random_j[op] if found.effect is None else 1 + found.effect
        predicted = predict(model_for(cell.dtype, None), *words(cell, trials[at]), op.regime, op.sms)
        yield Case(cell.experiment, op, measured, predicted)


def answered(found: Sequence[Case], key: str) -> list[Case]:
    return [each for each in found if key in each.measured and getattr(each.predicted, key)]


def errors(found: Sequence[Case], key: str) -> list[float]:
    return [abs(getattr(each.predicted, key) / each.measured[key] - 1) for each in answered(found, key)]


def covered(found: Sequence[Case], key: str) -> list[bool]:
    ends = ((getattr(each.predicted, INTERVALS[key]), each.measured[key]) for each in answered(found, key))
    return [low <= value <= high for (low, high), value in ends]


def row(what: str, found: Sequence[Case]) -> str:
    def entry(key: str) -> str:
        off, inside = errors(found, key), covered(found, key)
        return f"{fmean(off):.1%}, {max(off):.1%}, {sum(inside)}/{len(inside)}" if off else ""

    as_random = fmean(abs(1 / each.measured["ratio"] - 1) for each in answered(found, "ratio"))
    return f"| {what} | {' | '.join(map(entry, INTERVALS))} | {as_random:.1%} |"


def layer_groups() -> Iterator[tuple[str, list[Case]]]:
    for dtype in SHIPPED_TYPES:
        first, second = (list(cases(f"{name}/{dtype}")) for name in ("layers", "layers-second-card"))
        yield f"{dtype} layers, the whole chip", [each for each in first if not each.op.sms]
        yield "the same on a second card", [each for each in second if not each.op.sms]
        yield f"{dtype} layers, 16 to 64, both cards", [each for each in (*first, *second) if each.op.sms]


def groups() -> Iterator[tuple[str, list[Case]]]:
    yield from layer_groups()
    yield "fp16 layers with other patterns, the whole chip", list(cases("unseen-full"))
    yield "the pattern study, 32", list(cases("paper-fp16"))
    yield "the pattern study, the whole chip", list(cases("patterns-full"))
    yield "GPT-2 in fp16, the whole chip", list(cases("gpt2-full", lambda cell: cell.experiment != BASELINE))
    for dtype in ("fp16", "bf16", "int8"):
        # These runs idled for up to 2 µs between GEMMs, so their joules and watts are not those of a busy card.
        found = answered(list(cases(f"gpt2-{dtype}", lambda cell: " " not in cell.experiment)), "ratio")
        yield f"GPT-2 in {dtype}, 32", [each._replace(measured={"ratio": each.measured["ratio"]}) for each in found]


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
    print('| inputs, and multiprocessors | ratio | joules | watts | "as random" |')
    print("|---" * 5 + "|")
    for what, found in groups():
        if found:
            print(row(what, found), flush=True)
    print_what_ifs()
    print_speed()


if __name__ == "__main__":
    main()
