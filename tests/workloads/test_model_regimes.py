"""Predictions for other shapes and shares of the chip, against an H100's runs and against hand arithmetic."""

import dataclasses
import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from bench_model import FIRST_FP16, cases, covered, errors, with_gap
from fit_models import TODAYS_RUN, for_today, stored_run, time_s
from msgspec import to_builtins
from msgspec.structs import replace

from powerbench.core.errors import PowerbenchError
from powerbench.workloads.gemm.model.activity import TERMS
from powerbench.workloads.gemm.model.chip_fitting import with_chip
from powerbench.workloads.gemm.model.prediction import predict
from powerbench.workloads.gemm.model.stored import model_for
from powerbench.workloads.gemm.model.training import Example, examples_of
from tests.released.observations import invoke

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


@pytest.mark.parametrize("name", ["unseen-parts", "unseen-full"])
def test_a_transformers_shape_that_the_fit_never_had(name):
    found = list(cases(name, lambda cell: cell.op.shape == (512, 3072, 768)))
    assert {each.predicted.measured_shape for each in found} == {False}
    assert max(errors(found, "ratio")) < 0.06
    for key in ("energy_per_op_j", "power_w"):
        assert max(errors(found, key)) < 0.1
        assert covered(found, key) == [True] * len(found)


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


def test_the_shipped_model_takes_as_long_as_the_pattern_study_does():
    assert of_zeros(CUBE).time_per_op_s == pytest.approx(time_s(run_of(TODAYS_RUN), FP16.op), rel=0.01)


def test_a_gap_is_idle_time_on_parts_of_the_chip_and_intervals_allow_for_its_staying():
    old = with_gap(FP16)
    today_s = old.time_per_op_s - 1.5e-6
    new = for_today({"fp16": old}, old.time_per_op_s, today_s)["fp16"]
    for shape, sms in ((CUBE, 32), (LAYER, 48)):
        before, after = (of_noise(shape, sms=sms, model=each) for each in (old, new))
        assert before.time_per_op_s - after.time_per_op_s == pytest.approx(1.5e-6)
        assert 120 < (before.energy_per_op_j - after.energy_per_op_j) / 1.5e-6 < 160
    assert after.energy_per_op_ci_j[0] < before.energy_per_op_ci_j[0]
    assert after.energy_per_op_ci_j[1] == before.energy_per_op_ci_j[1]
    assert [len(of_zeros((512, 512, 512), model=each).outside) for each in (old, new)] == [0, 1]
    before, after = (of_noise(LAYER, "full", model=each) for each in (old, new))
    assert before == after
    assert for_today({"fp16": old}, old.time_per_op_s, 0.995 * old.time_per_op_s)["fp16"] == old


def test_where_the_kernel_is_unknown_the_interval_spans_either_operand_being_streamed():
    """With one value in B, an H100 took 0.62 of the energy of random inputs at 2048³, and with one in A 0.94."""
    same = np.full((2048, 2048), NOISE[0, 0])
    known, unknown = (predict(FP16, NOISE[:m], same, "uncapped").ratio_ci for m in (2048, 1920))
    assert unknown[0] < 0.62 < known[1] < 0.7 < 0.94 < unknown[1]


def test_another_card_widens_the_intervals_of_joules_and_not_of_the_ratio():
    for regime in ("uncapped", "full"):
        ours, any_card = (of_zeros(CUBE, regime, model=replace(FP16, reach=0.03, cards=each)) for each in (0.0, 0.04))
        assert any_card.ratio_ci == ours.ratio_ci
        lows_j = [each.energy_per_op_ci_j[0] for each in (ours, any_card)]
        assert lows_j == pytest.approx([ours.energy_per_op_j / 1.03, ours.energy_per_op_j / 1.05], rel=1e-3)


def test_random_inputs_over_a_short_k_are_not_outside():
    assert of_noise(LAYER, "full").outside == ()


def test_bf16_takes_the_chips_prices_but_not_fp16s_kernels():
    found = of_zeros(CUBE, "full", model=model_for("bf16", None))
    assert (found.measured_shape, found.time_per_op_s) == (False, pytest.approx(24.8e-6, rel=0.05))


@pytest.mark.parametrize(
    ("shape", "sms", "said", "has_watts"),
    [
        ((1, 4096, 4096), 132, "M: 1, and the fit saw 128", False),
        ((2048, 50_257, 768), 132, "N or K is no multiple of 8", False),
        ((16_384, 16_384, 4096), 132, "M·N·K", False),
        (LAYER, 8, "multiprocessors: 8", False),
        ((1024, 11_008, 4096), 132, "N: 11,008", True),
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
        ({"regime": "full", "model": model_for("int8", None)}, "run shapes --dtype int8"),
        ({"sms": 48, "model": model_for("fp16", FIRST_FP16)}, "knows only"),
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


def test_a_model_that_is_all_gap_is_refused():
    Path("m.json").write_text(json.dumps(to_builtins(replace(FP16, gap_s=1.0))))
    with pytest.raises(PowerbenchError, match="more than a whole GEMM"):
        model_for("fp16", Path("m.json"))


def test_a_fit_finds_the_costs_of_a_chip_that_follows_the_model():
    """The chip draws a tenth more when idle than the H100, and its launches take twice as long."""
    prices = FP16.chip.prices
    prices = replace(prices, idle_w=1.1 * prices.idle_w, launch_s=2 * prices.launch_s)
    truth, run = replace(FP16.chip, prices=prices, measured=(), gap_s=0.0), run_of("shapes-fp16")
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
