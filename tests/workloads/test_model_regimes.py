"""Predictions for other shapes and shares of the chip, against an H100's runs and against hand arithmetic."""

import dataclasses
from functools import cache
from pathlib import Path
from statistics import fmean, median

import ml_dtypes
import numpy as np
import pytest
from bench_model import cases, covered, errors
from fit_models import SHIPPED_TYPES, stored_run
from msgspec.structs import replace

from powerbench.core.errors import PowerbenchError
from powerbench.workloads.gemm.model.activity import TERMS
from powerbench.workloads.gemm.model.chip_fitting import with_chip
from powerbench.workloads.gemm.model.prediction import predict
from powerbench.workloads.gemm.model.stored import model_for
from powerbench.workloads.gemm.model.tiling import Tiling, count_work, tiling_for
from powerbench.workloads.gemm.model.training import Example, examples_of
from tests.released.observations import invoke
from tests.support import DATA, cli_json

FP16 = model_for("fp16", None)
CUBE, LAYER = (2048, 2048, 2048), (1024, 3072, 768)
NOISE = np.random.default_rng(1).normal(size=(3072, 2048)).astype(np.float16).view(np.uint16)
run_of = cache(stored_run)


def of_zeros(shape, regime="uncapped", sms=None, model=FP16):
    m, n, k = shape
    return predict(model, *(np.broadcast_to(np.uint16(0), (rows, k)) for rows in (m, n)), regime, sms)


def of_noise(shape, regime="uncapped", sms=None, model=FP16):
    m, n, k = shape
    return predict(model, NOISE[::-1][:m, :k], NOISE[:n, :k], regime, sms)


@pytest.mark.parametrize("name", ["layers-second-card/fp16", "unseen-full"])
def test_a_transformers_shape_that_the_fit_never_had(name):
    found = list(cases(name, lambda cell: cell.op.shape == (512, 3072, 768)))
    assert {each.predicted.measured_shape for each in found} == {False}
    assert max(errors(found, "ratio")) < 0.06
    for key in ("energy_per_op_j", "power_w"):
        assert max(errors(found, key)) < 0.1
        assert covered(found, key) == [True] * len(found)


@pytest.mark.parametrize("dtype", SHIPPED_TYPES)
def test_a_transformers_shapes_that_the_fit_never_had_on_another_card(dtype):
    found = list(cases(f"layers-second-card/{dtype}", lambda cell: cell.op.shape[2] <= 1024 and not cell.sms))
    assert [each.predicted.measured_shape for each in found] == [False] * 5
    assert fmean(errors(found, "energy_per_op_j")) < (0.1 if dtype == "int8" else 0.04)
    assert max(errors(found, "ratio")) < 0.06
    for key in ("energy_per_op_j", "power_w"):
        assert set(covered(found, key)) == {True}


def test_on_the_whole_chip_hungry_inputs_cost_time_and_thrifty_ones_save_watts():
    """Another card than the fit's took 21.0 mJ over random inputs, and 24.8 µs below its limit."""
    hungry, thrifty = of_noise(CUBE, "full"), of_zeros(CUBE, "full")
    assert (hungry.capped, thrifty.capped, hungry.sms, hungry.outside) == (True, False, None, ())
    assert (hungry.power_w, hungry.energy_per_op_j) == pytest.approx((700, 0.021), rel=0.02)
    assert (thrifty.time_per_op_s, thrifty.ratio) == pytest.approx((24.8e-6, 0.49), rel=0.03)
    assert hungry.power_w * hungry.time_per_op_s == pytest.approx(hungry.energy_per_op_j)
    assert of_noise(CUBE, sms=132) == hungry


def test_the_default_is_the_whole_chip_where_the_model_knows_it():
    assert of_noise(CUBE, None) == of_noise(CUBE, "full")
    assert of_noise(CUBE, None, model=replace(FP16, chip=None)).sms == 32


def test_the_shipped_model_takes_as_long_as_another_cards_pattern_study_does():
    study_s = median(each.time_per_op_s for each in run_of("paper-fp16").trials if each.trial.bits)
    assert of_zeros(CUBE).time_per_op_s == pytest.approx(study_s, rel=0.01)


def test_where_the_kernel_is_unknown_the_interval_spans_either_operand_being_streamed():
    """With one value in B, an H100 took 0.62 of the energy of random inputs at 2048³, and with one in A 0.94."""
    same = np.full((2048, 2048), NOISE[0, 0])
    known, unknown = (predict(FP16, NOISE[:m], same, "uncapped").ratio_ci for m in (2048, 1920))
    assert unknown[0] < 0.62 < known[1] < 0.7 < 0.94 < unknown[1]


def test_another_card_widens_the_intervals_of_joules_and_not_of_the_ratio():
    for regime, predicted in (("uncapped", of_zeros), ("full", of_noise)):
        ours, any_card = (predicted(CUBE, regime, model=replace(FP16, reach=0.03, cards=each)) for each in (0.0, 0.04))
        assert any_card.ratio_ci == ours.ratio_ci
        lows_j = [each.energy_per_op_ci_j[0] for each in (ours, any_card)]
        assert lows_j == pytest.approx([ours.energy_per_op_j / 1.03, ours.energy_per_op_j / 1.05], rel=1e-3)


def test_an_error_in_the_inputs_price_counts_for_more_on_the_whole_chip_below_its_limit():
    """From zeros to random inputs, power doubles on 32 multiprocessors, and would nearly treble on the whole chip."""
    part, whole = (of_zeros(CUBE, regime, model=replace(FP16, reach=0.03)) for regime in ("uncapped", "full"))
    assert part.ratio / part.ratio_ci[0] == pytest.approx(1.03)
    assert 1.04 < whole.ratio / whole.ratio_ci[0] < 1.06


def test_in_int8_every_shape_streams_the_same_operand():
    noise = np.random.default_rng(3).integers(256, size=(3072, 768), dtype=np.uint8)
    same = np.full_like(noise, 37)
    model = model_for("int8", None)
    one_in_a, one_in_b = (predict(model, a[:1024], b) for a, b in ((same, noise), (noise, same)))
    assert one_in_b.ratio < one_in_a.ratio - 0.1


def test_a_swap_that_the_fit_measured_holds_in_int8_too():
    noise = np.random.default_rng(3).integers(256, size=(2048, 2048), dtype=np.uint8)
    same = np.full_like(noise, 37)
    model = model_for("int8", None)
    swapped_ops = tuple(replace(op, swapped=True) for op in model.chip.measured)
    swapped = replace(model, chip=replace(model.chip, measured=swapped_ops))
    assert predict(swapped, same, noise).ratio == pytest.approx(predict(model, noise, same).ratio)


def test_random_inputs_over_a_short_k_are_not_outside():
    assert of_noise(LAYER, "full").outside == ()


@pytest.mark.parametrize(
    ("dtype", "stored_as", "measured_j"),
    [("bf16", ml_dtypes.bfloat16, 0.0202), ("fp8", ml_dtypes.float8_e4m3fn, 0.0126), ("int8", np.int8, 0.0150)],
)
def test_each_type_is_predicted_for_the_whole_chip_by_default(dtype, stored_as, measured_j):
    for name, values in zip("ab", np.random.default_rng(2).normal(0, 32, (2, 2048, 2048)), strict=True):
        np.save(f"{name}.npy", values.clip(-128, 127).astype(stored_as))
    found = cli_json("predict", "a.npy", "b.npy", "--dtype", dtype)
    assert (found["regime"], found["measured_shape"], found["outside"]) == ("full", True, [])
    assert found["energy_per_op_j"] == pytest.approx(measured_j, rel=0.03)


def test_one_byte_types_take_two_elements_a_step_and_smaller_tiles():
    def tile_loads_per_multiply(shape, dtype):
        work = count_work(shape, 132, 1, tiling_for(dtype))
        return work.loads / work.multiplies

    assert count_work(CUBE, 132, 1, tiling_for("fp8")).multiplies == 2048**3 / 2
    assert tile_loads_per_multiply((8192, 5120, 3072), "fp8") == pytest.approx(1 / 128 + 1 / 160)
    assert tile_loads_per_multiply((8192, 5120, 3072), "int8") == pytest.approx(1 / 128 + 1 / 128)
    for small in ((8192, 5120, 1024), CUBE):
        assert tile_loads_per_multiply(small, "int8") == pytest.approx(1 / 64 + 1 / 128)


def test_a_model_that_stores_no_tiling_prices_the_counts_that_it_was_fitted_to():
    """The values are those of the release that wrote the file."""
    released = model_for("fp16", DATA / "models" / "fp16-without-tiling.json")
    assert released.chip.tiling == Tiling()
    found = [of_noise(shape, "full", model=released) for shape in (LAYER, (2560, 2560, 2048))]
    assert [each.energy_per_op_j for each in found] == pytest.approx([0.007694299, 0.03433531], rel=1e-5)
    assert count_work((3072, 2560, 2048), 132, 1, Tiling())[1:5] == pytest.approx(
        (16106127360, 184549376, 7864320, 42991616)
    )


def test_a_model_that_stores_its_tiling_predicts_as_it_did():
    stored = model_for("int8", DATA / "models" / "int8-with-tiling.json")
    shapes = (LAYER, (2560, 2304, 2048))
    found = [predict(stored, np.zeros((m, k), np.uint8), np.zeros((n, k), np.uint8)) for m, n, k in shapes]
    assert [each.energy_per_op_j for each in found] == pytest.approx([0.003549743, 0.01077423], rel=1e-5)


@pytest.mark.parametrize(
    ("shape", "sms", "said", "has_watts"),
    [
        ((1, 4096, 4096), 132, "M: 1, and the fit saw 128", False),
        ((2048, 50_257, 768), 132, "N or K is no multiple of 8", False),
        ((16_384, 16_384, 4096), 132, "M·N·K", False),
        (LAYER, 8, "multiprocessors: 8", False),
        ((1024, 28_672, 4096), 132, "N: 28,672", True),
        ((1024, 3072, 776), 48, "K is no multiple of 64", True),
    ],
)
def test_gemms_unlike_the_measured_ones_are_flagged_or_get_no_watts(shape, sms, said, has_watts):
    found = of_zeros(shape, sms=sms)
    assert said in " ".join(found.outside)
    assert {each is not None for each in (found.power_w, found.energy_per_op_j, found.time_per_op_s)} == {has_watts}


def test_a_part_of_the_chip_at_the_limit_is_flagged():
    found = of_noise(CUBE, sms=96)
    assert (found.capped, found.measured_shape, found.power_w) == (True, False, pytest.approx(700))
    assert "at the power limit" in found.outside[0]


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"regime": "ful"}, "not a regime.*full"),
        ({"sms": 0}, "from 1 up"),
        ({"sms": 50}, "steps of 8"),
        ({"sms": 136}, "has 132"),
        ({"regime": "full", "sms": 48}, "Give one"),
        ({"regime": "full", "model": replace(model_for("int8", None), chip=None)}, "run shapes --dtype int8"),
        ({"sms": 48, "model": model_for("fp16", DATA / "format-1" / "model.json")}, "knows only"),
    ],
)
def test_a_share_that_cannot_be_told_is_refused(asked, said):
    with pytest.raises(PowerbenchError, match=said):
        of_zeros(LAYER, **asked)


@pytest.mark.parametrize(("option", "line"), [(("--regime", "full"), 'regime = "full"'), (("--sms", 48), "sms = 48")])
def test_the_command_answers_and_plans_for_the_share_asked_for(option, line):
    np.save("a.npy", NOISE[:512, :512].view(np.float16))
    found = invoke("predict", "a.npy", "a.npy", *option, "--try", "--out", "tried")
    low_j, high_j = found["energy_per_op_ci_j"]
    assert low_j < found["energy_per_op_j"] == pytest.approx(found["power_w"] * found["time_per_op_s"])
    assert found["energy_per_op_j"] < high_j < 1.3e-3
    assert Path("tried/plan.toml").read_text().count(line) == 7


def test_a_fit_finds_the_costs_of_a_chip_that_follows_the_model():
    """The chip draws a tenth more when idle than the H100, and its launches take twice as long."""
    prices = FP16.chip.prices
    prices = replace(prices, idle_w=1.1 * prices.idle_w, launch_s=2 * prices.launch_s)
    truth, run = replace(FP16.chip, prices=prices, measured=()), run_of("shapes-fp16")
    examples = []
    for op in {each.cell.op.as_run(run.manifest.settings): None for each in run.trials}:
        for level in (0, 1):
            activity = {key: {name: level * FP16.terms[name].random for name in TERMS} for key in "AB"}
            seconds, joules, _ = truth.cost(op, level)
            examples.append(Example(op, frozenset(), activity, 0.0, joules, seconds, bool(level)))
    chip = with_chip(FP16, run.manifest.devices[0], examples).chip
    assert (chip.prices.idle_w, chip.prices.launch_s) == pytest.approx((prices.idle_w, prices.launch_s), rel=0.02)
    assert max(chip.error["full"].energy, chip.error["uncapped"].energy) < 0.005
    with pytest.raises(PowerbenchError, match="12 shapes"):
        with_chip(FP16, run.manifest.devices[0], examples[:8])


def test_runs_under_two_power_limits_make_no_model():
    run = run_of("shapes-fp16")
    device = run.manifest.devices[0]
    limited = dataclasses.replace(device, sensor=dataclasses.replace(device.sensor, power_limit_w=500.0))
    other = dataclasses.replace(run, manifest=dataclasses.replace(run.manifest, devices=(limited,)))
    with pytest.raises(PowerbenchError, match="500 W, 700 W"):
        examples_of([run, other])
