"""The price list has the stand-in's true prices, and is withheld where it does not hold."""

import pytest
from bench_llm import price_error

from powerbench.sim.gpu import AWAKE_W
from tests.standins import llm_server as truth
from tests.support import cli, cli_json

BRIEFLY = {"prices": True, "duration_s": 0.5}


def test_the_prices_are_the_true_ones(simulate):
    run = simulate([1, 2, 8], **BRIEFLY)
    prices = cli_json("show", run.path)["prices"]
    assert prices["withheld"] is None
    assert prices["mean_error"] < 0.02
    assert prices["input_token"]["energy_j"] == pytest.approx(truth.INPUT_J + AWAKE_W * truth.INPUT_S, rel=0.05)
    assert len(prices["output_tokens"]) == 9
    for price in prices["output_tokens"]:
        true_j = (truth.STEP_J + AWAKE_W * truth.STEP_S) / price["batch"] + truth.OUTPUT_J + AWAKE_W * truth.OUTPUT_S
        assert price["energy_j"] == pytest.approx(true_j + truth.CONTEXT_J * price["context_tokens"], rel=0.05)
    assert [level["cheapest"] for level in run.levels] == [False, False, True]
    assert "An input token costs" in cli("show", run.path).stdout


def test_the_terms_price_a_mix_of_another_run(simulate):
    terms_j = simulate([1, 4], rounds=2, **BRIEFLY).result.details["prices"].terms_j
    other = {"input_tokens": 600, "output_tokens": 48, "rounds": 2, "duration_s": 0.5}
    assert price_error(terms_j, simulate([3], **other).result) == pytest.approx(0, abs=0.02)
    assert price_error(terms_j, simulate([3], server={"energy_gain": 1.3}, **other).result) < -0.1


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"server": {"cliff_j": 3.0}}, "on mixes left out"),
        ({"server": {"slots": 1}}, "batch never doubled"),
        ({"server": {"others_tokens": 1}}, "other-traffic"),
        ({"busy": 0}, "energy was not measured"),
    ],
)
def test_a_list_that_does_not_hold_is_withheld(simulate, arguments, reason):
    prices = simulate([1, 4], rounds=2, **BRIEFLY, **arguments).result.details["prices"]
    assert reason in prices.withheld
    assert (prices.input_token, prices.output_tokens, prices.terms_j) == (None, (), None)
