"""Where `bench` counts work, its effects, its stars and its winners go by the unit."""

from pathlib import Path

import pandas as pd
import pytest

import powerbench
from powerbench import PowerbenchError
from powerbench.sim.gpu import AWAKE_W
from tests.benchmarking.test_bench import _no_heating, bench, costing  # noqa: F401
from tests.support import cli, cli_json

SMALL, LARGE = (costing(1e-3), {"tokens": 128}), (costing(2e-3), {"tokens": 1024})


def named(name, given):
    def set_up():
        return given

    set_up.__name__ = name
    return powerbench.benchmark(set_up)


@pytest.mark.parametrize(
    ("ops", "options"),
    [
        ({"b1": SMALL, "b8": LARGE}, {}),
        ({"b1": SMALL[0], "b8": LARGE[0]}, {"counts": {"b1": SMALL[1], "b8": LARGE[1]}}),
        (named("step", {"b1": SMALL, "b8": LARGE}), {}),
        ([named("b1", SMALL), named("b8", LARGE)], {"baseline": "b1"}),
    ],
)
def test_a_larger_batch_that_costs_less_a_token_wins(ops, options):
    run = bench(ops, max_s=3, **options)
    large = run.cells.iloc[1]
    assert (large.per, large.effect, large.time_effect) == ("tokens", pytest.approx(-0.75, abs=0.005), -0.75)
    assert [list(run.cells[place]) for place in ("pareto", "cheapest", "fastest")] == [[False, True]] * 3
    assert large.j_per_tokens_ci[0] < large.j_per_tokens < large.j_per_tokens_ci[1]
    assert (large.j_per_tokens, large.tokens_per_s) == pytest.approx((2e-3 * (AWAKE_W + 200) / 1024, 512e3), rel=0.01)
    assert "b1, for the same tokens: 75." in " ".join(cli("show", run.path).stdout.replace("74.", "75.").split())


def test_a_sweep_names_and_plots_its_cheapest_and_its_fastest():
    @powerbench.benchmark(batch=[1, 8, 64])
    def decode(batch):
        return costing(*{1: (1e-3, 100), 8: (2e-3, 150), 64: (12e-3, 500)}[batch]), {"tokens": batch}

    cells = bench(decode, out="run", max_s=6).cells
    assert (list(cells.batch[cells.cheapest]), list(cells.batch[cells.fastest])) == ([8], [64])
    assert list(cells.pareto) == [False, True, True]
    said = " ".join(cli("show", "run").stdout.split())
    assert ("cheapest is decode batch=8," in said, "fastest is decode batch=64," in said) == (True, True)
    cli("report", "run", "--figures", "figures", "--format", "svg")
    assert {"sweep-energy-1.svg", "sweep-rate-1.svg"} <= {file.name for file in Path("figures").iterdir()}


def test_per_chooses_among_units():
    ops = {"a": (costing(), {"samples": 1, "tokens": 100}), "b": (costing(), {"samples": 2, "tokens": 50})}
    assert bench(ops, out="run").cells.effect[1] == pytest.approx(-0.5, abs=0.01)
    for cells in (
        bench(ops, per="tokens").cells,
        powerbench.load("run", per="tokens").cells,
        pd.DataFrame(cli_json("show", "run", "--per", "tokens")["cells"]),
    ):
        assert (cells.per[1], cells.effect[1]) == ("tokens", pytest.approx(1, abs=0.03))
    assert "These are counted: samples, tokens" in cli("show", "run", "--per", "flops", status=1).stderr


def test_a_unit_takes_no_other_columns_name():
    cell = bench(costing(), counts={"ops": 5, "samples": 3}).cells.iloc[0]
    assert (cell.ops_per_s, cell.count_ops_per_s, cell.samples_per_s) == pytest.approx((1000, 5000, 3000))


@pytest.mark.parametrize(
    ("ops", "options", "said"),
    [
        ({"a": SMALL, "b": costing()}, {}, "a counts tokens, b counts nothing"),
        ({"a": int, "b": int}, {"counts": {"a": {"tokens": 1}}}, "Give each variant its counts"),
        ({"a": SMALL}, {"per": "flops"}, "nothing counts 'flops'"),
    ],
)
def test_counts_that_cannot_be_compared_are_refused(ops, options, said):
    with pytest.raises(PowerbenchError, match=said):
        bench(ops, **options)


def test_the_gate_goes_by_the_unit_and_needs_every_variant():
    def verdict(a, b):
        runs = [bench(ops, max_s=3).path for ops in (a, b)]
        comparison = cli_json("compare", *runs, "--fail-above=10%", status=None)
        return comparison["gate"]["verdict"], comparison["gate"]["unresolved"]

    broken = {"x": SMALL, "y": (lambda: 1 / 0, SMALL[1])}
    assert verdict({"x": SMALL}, {"x": LARGE}) == ("pass", [])
    assert verdict({"x": SMALL}, {"x": (SMALL[0], {"tokens": 64})}) == ("fail", [])
    assert verdict(broken, broken) == ("unresolved", ["y"])


def test_names_of_axes_and_units_stay_text_and_keep_their_values_in_an_export():
    axes = {"=1+1": [1], "on_ci": [False, True], "mode_s": ["fast"], "effect_low": [7], "<img src=x>": [2]}
    bench(powerbench.benchmark(**axes)(lambda **_: (costing(), {"jobs_ci": 4})), out="run")
    cli("export", "run", "--out", "cells.csv")
    table = pd.read_csv("cells.csv")
    assert [table[name][1] for name in ("'=1+1", "on_ci", "mode_s", "effect_low")] == [1, True, "fast", 7]
    assert table.j_per_jobs_ci_low[0] < table.j_per_jobs_ci[0] < table.j_per_jobs_ci_high[0]
    assert table.count_jobs_ci[0] == 4
    assert "| \\<img src=x\\> |" in cli("export", "run", "--format", "markdown", "--out", "-").stdout
