from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from powerbench.campaign.plan_file import read_plan
from powerbench.campaign.plans import trial_order
from powerbench.campaign.prepare import prepare
from powerbench.records.device import Source
from powerbench.records.errors import PowerbenchError
from powerbench.records.response import DEFAULT_MODEL, SensorModel
from powerbench.store.calibrations import save_model

PLAN = '# température\nrounds = 2\n[[pi]]\nsamples = 1e6\n[[gemm]]\nexperiment = "11-sparsity"\nparameter = [0, 0.5]\n'


def resolved(source, device="sim"):
    return prepare(source, device, None, None, False)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_plan_reads_the_same_however_it_was_saved(encoding, newline):
    Path("a.toml").write_text(PLAN, encoding="utf-8")
    Path("b.toml").write_text(PLAN, encoding=encoding, newline=newline)
    assert read_plan("a.toml")[1] == read_plan("b.toml")[1]
    assert read_plan("b.toml")[1].pi[0].samples == 1_000_000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("round = 3\n[[pi]]", "unknown field `round`"),
        ("rounds = 0\n[[pi]]", "rounds"),
        ("count_s = nan\n[[pi]]", "count_s"),
        ("rounds = [", "not a valid plan"),
        ("[[pi]]\nsamples =\u00a05", r"line 2.*samples =.xa05"),
        ("", "measures nothing"),
        ('idle = ["hot"]', "follows a load"),
        ('[[gemm]]\nexperiment = "sorted"', "8-sort-rows"),
        ('[[gemm]]\nexperiment = "11-sparsity"', "needs a `parameter`"),
        ('[[gemm]]\nexperiment = "11-sparsity"\nparameter = 50', "parameter"),
        ("[[gemm]]\nsize = 100000", "16384"),
        ("[[gemm]]\n[[gemm]]", "twice"),
        ("[[pi]]\nsamples = 1e12\ngroups = 1", "at most 16777216 samples"),
        pytest.param("#" * 2**21, "1 MiB", id="huge"),
    ],
)
def test_a_bad_plan_is_refused_with_its_cause(text, cause):
    Path("p.toml").write_text(text, encoding="utf-8")
    with pytest.raises(PowerbenchError, match=cause):
        resolved("p.toml")


def test_what_a_backend_lacks_is_refused_before_the_run():
    Path("p.toml").write_text('[[gemm]]\ndtype = "fp16"')
    with pytest.raises(PowerbenchError, match="cpu backend has no fp16"):
        resolved("p.toml", "cpu")


def test_rounds_are_shuffled_by_the_seed_with_idle_outside():
    plan = resolved("quick").plan
    order = trial_order(plan)
    rounds = [[step.cell for step in order[2:] if step.round == number] for number in range(plan.rounds)]
    assert order == trial_order(plan)
    assert [step.cell for step in order[:2]] == [0, 1]
    assert all(cells[-1] == 2 and sorted(cells) == [2, 3, 4, 5, 6, 7] for cells in rounds)
    assert len({tuple(cells) for cells in rounds}) > 1
    assert Counter((step.round, step.cell) for step in order) == Counter(plan.steps())
    assert len({step.seed for step in order}) == len(order)


def test_a_calibration_sets_the_trial_length_and_is_copied_into_the_run():
    before = resolved("quick")
    slow = replace(DEFAULT_MODEL.responses[Source.BUFFER], period_s=0.25, smoothing_s=0.3)
    save_model(before.rig.device, SensorModel({Source.BUFFER: slow}, "2026-01-01T00:00:00+00:00"))
    after = resolved("quick")
    assert (before.plan.settle_s, before.plan.count_s) == (0.4, 1.0)
    assert (after.plan.settle_s, after.plan.count_s) == (0.61, 2.25)
    assert after.manifest.models[0].responses[Source.BUFFER] == slow
