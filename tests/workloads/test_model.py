import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from msgspec.structs import replace

import powerbench
from powerbench.results.derive import derive
from powerbench.store.checksums import as_file
from powerbench.store.reader import open_run
from powerbench.workloads.gemm.cell import GemmCell
from powerbench.workloads.gemm.model.activity import TERMS, activity
from powerbench.workloads.gemm.model.prediction import predict
from powerbench.workloads.gemm.model.stored import model_for
from powerbench.workloads.gemm.model.training import families_of
from powerbench.workloads.gemm.model.what_if import CHANGES, output_error
from powerbench.workloads.gemm.number_formats import FORMATS
from powerbench.workloads.gemm.work import operands
from tests.support import DATA, ROOT, cli, cli_json, python

CHANCE = np.random.default_rng(1)
A, B = (CHANCE.normal(size=shape).astype(np.float16) for shape in ((300, 1024), (260, 1024)))


@pytest.mark.parametrize("dtype", FORMATS)
def test_activity_of_inputs_whose_toggles_are_known(dtype):
    form = FORMATS[dtype]
    ones = form.to_bits(np.ones((40, 64), np.float32))
    assert activity(0 * ones, 0 * ones, form) == dict.fromkeys(TERMS, 0)
    signs = form.to_bits(np.where(np.arange(40)[:, None] % 2, 2, -2) * np.ones((40, 64), np.float32))
    found = activity(ones, signs, form)
    assert [
        found[name]
        for name in ("streamed_sign", "streamed_exponent", "held_rows", "held_steps", "streamed_steps", "products")
    ] == [
        1,
        0,
        0,
        0,
        0,
        1,
    ]
    assert found["sums"] == 1 / 32 if form.exponent_bits else found["sums"] > 0.5
    assert all(
        0 <= each <= 1
        for each in activity(
            form.to_bits(A[:1, :3] * np.float32(9)), form.to_bits(B[:1, :3] * np.float32(9)), form
        ).values()
    )


def test_a_sum_that_is_no_number_holds_still():
    poisoned = A.copy()
    poisoned[:, 0] = np.nan
    found = activity(poisoned.view(np.uint16), B.view(np.uint16), FORMATS["fp16"])
    assert (found["sums"], found["sums_steps"], found["multipliers"] > 0.1) == (0, 0, True)


def test_a_cell_belongs_to_every_family_that_it_has_a_pattern_of():
    cell = GemmCell(experiment="8-sort-rows", parameter=1.0, dtype="fp16", unit="tensor", size=8, a="clear-low-bits=4")
    assert families_of(cell) == {"7 to 10, 13", "14, 15"}


@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp8", "int8"])
def test_each_shipped_model_meets_its_mark_and_is_in_the_docs(dtype):
    error = model_for(dtype, None).error
    assert error.model <= 0.04 < error.hamming_weight
    row = f"| {dtype} | {error.model:.1%} | {error.hamming_weight:.1%} | {error.constant:.1%} |"
    assert row in (ROOT / "docs" / "accuracy.md").read_text(encoding="utf-8")


def test_the_shipped_model_predicts_another_cards_run():
    result = derive(open_run(ROOT / "results" / "h100-paper-fp16"))
    trials = [each for each in result.trials if isinstance(result.manifest.plan.cells[each.trial.cell], GemmCell)][
        5::60
    ]
    for each in trials:
        a, b = operands(result.manifest.plan.cells[each.trial.cell], each.trial.seed)
        found = predict(model_for("fp16", None), a.view(np.uint16), b.view(np.uint16), "uncapped")
        assert (found.power_w, found.energy_per_op_j) == pytest.approx(
            (each.energy.power_w, each.energy_per_op_j), rel=0.07
        )


def test_a_fit_on_sim_is_marked_and_serves_predict():
    Path("p.toml").write_text(
        "rounds = 1\nshort_trials = true\n[[gemm]]\nexperiment = 'all'\npoints = 4\nsize = 64\nsms = 32\n"
    )
    cli("run", "p.toml", "--device", "sim", "--no-report", "--out", "run")
    fitted = cli_json("model", "fit", "run")
    assert (fitted["simulated"], len(fitted["by_family"]), fitted["model"]) == (True, 6, "model.json")
    assert fitted["error"]["model"] < fitted["error"]["constant"] / 2
    cells = powerbench.load("run").cells
    assert sum(fitted["watts"].values()) == pytest.approx(cells.power_w[0], rel=0.03)
    np.save("zeros.npy", np.zeros((64, 64), np.float16))
    result = cli_json("predict", "zeros.npy", "zeros.npy", "--model", "model.json")
    assert (result["power_w"], result["model"]["simulated"]) == (pytest.approx(cells.power_w.min(), rel=0.05), True)
    Path("model.json").write_text(Path("model.json").read_text().replace('"simulated": true', '"simulated": false'))
    assert "checksum" in cli("predict", "zeros.npy", "zeros.npy", "--model", "model.json", status=1).stderr
    assert "these have 2" in cli("model", "fit", "run", ROOT / "results" / "h100-full-fp16", status=1).stderr
    assert "run training" in cli("model", "fit", DATA / "format-1" / "plan", status=1).stderr


def test_a_model_of_one_shape_gives_a_ratio_for_others_and_other_types_are_refused():
    np.savez("m.npz", a=A, b=B.T, thin=A[:1], wide=A.astype("f4"), wide_b=B.T.astype("f4"))
    first = ("--model", DATA / "format-1" / "model.json")
    result = cli_json("predict", "m.npz:a", "m.npz:b", *first)
    assert (result["shape"], result["power_w"], result["ratio"], result["outside"]) == (
        [300, 260, 1024],
        None,
        pytest.approx(1, abs=0.03),
        [],
    )
    assert "Outside what the model has seen: a side of 1" in cli("predict", "m.npz:thin", "m.npz:b", *first).stdout
    assert "and not for fp32" in cli("predict", "m.npz:wide", "m.npz:wide_b", status=1).stderr
    assert (
        "converted from fp32 to bf16"
        in cli_json("predict", "m.npz:wide", "m.npz:wide_b", "--dtype", "bf16")["notes"][0]
    )
    assert "is no model" in cli("predict", "m.npz:a", "m.npz:b", "--model", "m.npz", status=1).stderr


def test_inputs_that_toggle_more_than_any_in_the_fit_are_said_to_be_outside():
    checked = np.where(np.arange(300)[:, None] % 2, 0x5555, 0xAAAA).astype(np.uint16) * np.ones((300, 320), np.uint16)
    assert "streamed signs" in predict(model_for("fp16", None), checked, checked).outside[0]


def test_predicting_imports_nothing_slow():
    np.save("a.npy", A[:, :300])
    code = "import sys; from powerbench.cli.predict import predict; predict('a.npy', 'a.npy'); print(*sys.modules)"
    assert not {"chardet", "ml_dtypes", "scipy", "pandas", "pyarrow"} & set(python(code).split())


@pytest.mark.parametrize("name", CHANGES)
def test_a_reordering_keeps_the_product_and_a_loss_is_told(name):
    changed, before = CHANGES[name](A, B, FORMATS["fp16"]), A.astype(float) @ B.astype(float).T
    after = changed.a.astype(float) @ changed.b.astype(float).T
    if changed.order is None:
        assert output_error(A, B, changed) == pytest.approx(np.linalg.norm(after - before) / np.linalg.norm(before))
    else:
        assert sorted(changed.order) == list(range(len(changed.order))) != list(changed.order)
        moved = {"reorder-rows": lambda: before[changed.order], "reorder-columns": lambda: before[:, changed.order]}
        assert np.allclose(after, moved.get(name, lambda: before)())


def test_try_ranks_changes_and_writes_a_plan_that_runs():
    patterns = CHANCE.normal(size=(4, 96))
    np.savez("m.npz", a=patterns[CHANCE.integers(4, size=128)].astype("f4"), b=B[:64, :96].T.astype("f4"))
    Path("model.json").write_bytes(as_file(replace(model_for("bf16", None), chip=None)))
    streams_a = ("--dtype", "bf16", "--model", "model.json")
    tries = cli_json("predict", "m.npz:a", "m.npz:b", *streams_a, "--try", "--out", "it's here")["tries"]
    assert [each["saving"] for each in tries] == sorted((each["saving"] for each in tries), reverse=True)
    assert (tries[0]["change"], tries[0]["saving"] > 0.15, tries[0]["output_error"]) == ("reorder-rows", True, None)
    assert np.mean(np.load("it's here/prune-half.npz")["b"].view(ml_dtypes.bfloat16) == 0) == 0.5
    plan = json.loads(
        cli("run", shutil.move("it's here", "moved") + "/plan.toml", "--device", "sim", "--dry-run", "--json").stdout
    )
    assert [cell["experiment"] for cell in plan["plan"]["cells"]] == ["unchanged", *CHANGES, "baseline", "reference"]


def test_a_stored_model_of_format_1_predicts_as_it_did():
    zeros, ramp = (
        np.zeros((2048, 2048), np.uint16),
        np.arange(2048 * 2048, dtype=np.uint32).reshape(2048, -1) * 40_503 % 31_000,
    )
    model = model_for("fp16", DATA / "format-1" / "model.json")
    assert [predict(model, each, each).power_w for each in (zeros, ramp.astype(np.uint16))] == pytest.approx(
        [214.6, 388.7], abs=0.1
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_model_that_an_editor_saved_again_still_reads(encoding):
    stored = DATA / "format-1" / "model.json"
    Path("model.json").write_text(stored.read_text(encoding="utf-8"), encoding=encoding)
    assert model_for("fp16", Path("model.json")) == model_for("fp16", stored)


def test_the_shapes_plan_names_shares_of_the_chip_beside_counts():
    cells = cli_json("run", "shapes", "--device", "sim", "--dry-run")["plan"]["cells"]
    assert {cell["sms"] for cell in cells} == {16, 32, 48, 96, None}
    cells = cli_json("gemm", "--sms", "48,three-eighths,eighth", "--device", "sim", "--dry-run")["plan"]["cells"]
    assert [cell["sms"] for cell in cells] == [48, 16]
