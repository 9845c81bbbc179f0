from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest

from powerbench.campaign.order import trial_order
from powerbench.campaign.plan_file import read_plan
from powerbench.campaign.plans import resolve
from powerbench.core.device import Source
from powerbench.core.errors import PowerbenchError
from powerbench.core.response import DEFAULT_MODEL, SensorModel
from powerbench.starting import prepare
from powerbench.store.calibrations import save_model
from powerbench.workloads.gemm.cell import GemmCell
from powerbench.workloads.memory.cell import FlipCell, HoldCell
from powerbench.workloads.options import with_options
from tests.support import ROOT

PLAN = '# température\nrounds = 2\n[[pi]]\nsamples = 1e6\n[[gemm]]\nexperiment = "11-sparsity"\nparameter = [0, 0.5]\n'


def resolved(source, device="sim", rounds=None, study=False, **for_gemm):
    return prepare(
        source, device, None, None, False, partial(with_options, rounds=rounds, study=study, for_gemm=for_gemm)
    )


def gemms(plan):
    return [cell for cell in plan.cells if isinstance(cell, GemmCell) and not cell.traits.is_reference]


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
        ("round = 3\n[[pi]]", "`round` is not a key. Did you mean `rounds`"),
        ("[[gemm]]\nparamter = 1", r"`gemm\[0\].paramter` is not a key. Did you mean `parameter`"),
        ("[[gemm]]\nrounds = 2", "Move `rounds` to the top"),
        ("[gemm]\nsize = 2", r"Write \[\[gemm\]\]"),
        ('[[gemm]]\ndtype = ["fp16", "bfl16"]', r"`gemm\[0\].dtype\[1\]` cannot be 'bfl16'. Did you mean `bf16`"),
        ('[[gemm]]\ndtype = "fp32"\nunit = "tensor"', "no GEMM with dtype fp32 and unit tensor"),
        ('[[gemm]]\ndtype = "int8"\naccumulate = "fp16"', "no GEMM with dtype int8 and accumulate fp16"),
        ('[[gemm]]\nregime = "full"\nsms = 8', "Give one of them"),
        ('[[gemm]]\npattern = "sparsty=0.5"', "Did you mean `sparsity`"),
        ('[[gemm]]\npattern = "clear-low-bits=2, sparsity=0.5"', "`sparsity` cannot follow `clear-low-bits`"),
        ('[[gemm]]\npattern = "sparsity=x"', "needs a `parameter`"),
        ('[[gemm]]\npattern = "sparsity=0.5"\nexperiment = 11', "has its own pattern"),
        ('[[gemm]]\npattern = "sparsity:x"\nparameter = 1', "`sparsity:x` is not a step"),
        ("[[gemm]]\nparameter = 1", "takes no `parameter`"),
        ("[[gemm]]\nexperiment = 4\nparameter = 17", "a whole number from 0 to 16 in fp16, not 17"),
        ("[[gemm]]\nexperiment = 18", r"\[\[flip\]\]"),
        ("[[gemm]]\nsize = []", "size"),
        (f"[[gemm]]\nm = {list(range(1, 999))}\nn = {list(range(1, 999))}", "over 10000 cells"),
        ("rounds = 0\n[[pi]]", "rounds"),
        ("count_s = nan\n[[pi]]", "count_s"),
        ("rounds = [", "not a valid plan"),
        ("[[pi]]\nsamples =\u00a05", r"line 2.*samples =.xa05"),
        ("", "measures nothing"),
        ('idle = ["hot"]', "follows a load"),
        ('[[gemm]]\nexperiment = "sparsity"', "Did you mean `11-sparsity`"),
        ('[[gemm]]\nexperiment = "11-sparsity"\nparameter = 50', "from 0 to 1, not 50"),
        ("[[gemm]]\nsize = 100000", "16384"),
        ("[[gemm]]\n[[gemm]]", "twice"),
        ("[[pi]]\ngroups = 1e6", "at most 16,777,216 items"),
        pytest.param("#" * 2**21, "1 MiB", id="huge"),
        # Each is just past its limit, so that tomllib would survive it if the guard failed.
        pytest.param("a." * 500 + "a = 1", "over 20 parts", id="dotted key"),
        pytest.param("[" + "\"a\" . 'b'." * 250 + "a]", "over 20 parts", id="quoted parts"),
        pytest.param("".join(f"a{at}.b = 1\n" for at in range(10_001)), "`a0` is not a key", id="dots"),
        pytest.param("[[pi]]\n" * 20_001, "over 10000 cells", id="tables"),
        pytest.param(f"seed = [{'1,' * 200_001}]", "expected `int`, got `array`", id="values"),
        pytest.param("seed = " + "[" * 2000, "nested too deeply", id="nested"),
        ('# a.b.c.d.e.f\n[[gemm]]\npattern = "a.b.c.d.e.f"', "`a.b.c.d.e.f` is not a step"),
    ],
)
def test_a_bad_plan_is_refused_with_its_cause(text, cause):
    Path("p.toml").write_text(text, encoding="utf-8")
    with pytest.raises(PowerbenchError, match=cause):
        resolved("p.toml")


def test_a_name_in_an_old_encoding_is_refused_and_not_mangled():
    text = '[[gemm]]\nexperiment = "élagué"\npattern = "sparsity=0.5"'
    Path("p.toml").write_text(text, encoding="utf-8")
    assert read_plan("p.toml")[1].gemm[0].experiment == "élagué"
    Path("p.toml").write_text(text, encoding="cp1252")
    with pytest.raises(PowerbenchError, match="Save it as UTF-8"):
        read_plan("p.toml")


def test_the_manuals_plan_resolves():
    manual = (ROOT / "docs" / "runs.md").read_text(encoding="utf-8")
    Path("p.toml").write_text(manual.split("```toml")[1].split("```")[0])
    assert len(gemms(resolved("p.toml").plan)) == 11


def test_what_a_backend_lacks_is_refused_before_the_run():
    Path("p.toml").write_text('[[gemm]]\ndtype = "fp16"')
    with pytest.raises(PowerbenchError, match=r"no GEMM with dtype fp16 in the cpu backend.*: fp32, fp64"):
        resolved("p.toml", "cpu")


def test_rounds_are_shuffled_by_the_seed_with_idle_outside():
    plan = resolved("quick").plan
    order = trial_order(plan)
    rounds = [[step.cell for step in order[2:] if step.round == number] for number in range(plan.rounds)]
    assert order == trial_order(plan)
    assert [step.cell for step in order[:2]] == [0, 1]
    assert all(cells[-1] == 2 and sorted(cells) == [2, 3, 4, 5, 6, 7] for cells in rounds)
    assert len({tuple(cells) for cells in rounds}) > 1
    assert Counter(step.key for step in order) == Counter(plan.steps())
    assert len({step.seed for step in order}) == len(order)


def test_a_calibration_sets_the_trial_length_and_is_copied_into_the_run():
    before = resolved("idle")
    slow = replace(DEFAULT_MODEL.responses[Source.BUFFER], period_s=0.25, smoothing_s=0.3)
    save_model(before.rig.device, SensorModel({Source.BUFFER: slow}, "2026-01-01T00:00:00+00:00"))
    after = resolved("idle")
    assert (before.plan.settle_s, before.plan.count_s) == (0.4, 1.0)
    assert (after.plan.settle_s, after.plan.count_s) == (0.61, 2.25)
    assert after.manifest.models[0].responses[Source.BUFFER] == slow


@pytest.mark.parametrize(("dtype", "cells"), [("fp16", 208), ("int8", 143), ("fp8", 143), ("tf32", 223), ("fp32", 288)])
def test_the_paper_plan_is_the_whole_grid(dtype, cells):
    plan = resolved("paper", dtype=dtype).plan
    assert len(gemms(plan)) == cells
    assert {(cell.dtype, cell.regime) for cell in gemms(plan)} == {(dtype, "uncapped")}
    assert [cell.bits for cell in plan.cells if isinstance(cell, FlipCell)] == list(range(33))
    assert [cell.experiment for cell in plan.cells if isinstance(cell, HoldCell)] == ["16-ones", "17-zeros", "idle"]


@pytest.mark.parametrize(("unit", "ops"), [("tensor", 20_000), ("simt", 10_000)])
def test_the_studys_own_rounds_counts_and_holds(unit, ops):
    plan = resolved("paper", study=True, dtype="fp16", unit=unit).plan
    assert plan.rounds == 10
    assert {cell.iterations for cell in plan.cells if isinstance(cell, GemmCell)} == {ops}
    assert {cell.iterations for cell in plan.cells if isinstance(cell, FlipCell)} == {10_000}
    assert {cell.hold_s for cell in plan.cells if isinstance(cell, HoldCell)} == {300}


def test_axes_multiply_and_each_op_gets_its_reference():
    Path("p.toml").write_text(
        '[[gemm]]\nexperiment = [11, "baseline"]\npoints = 3\ndtype = ["bf16", "int8"]\nm = [1, 8]'
    )
    plan = resolved("p.toml").plan
    assert [(cell.dtype, cell.size, cell.parameter) for cell in gemms(plan)] == [
        (dtype, (m, 256, 256), share) for dtype in ("bf16", "int8") for m in (1, 8) for share in (0, 0.5, 1, None)
    ]
    assert {cell.op for cell in plan.cells if cell.traits.is_reference} == {cell.op for cell in gemms(plan)}


def test_the_reference_recurs_evenly_with_one_seed_and_holds_come_before_any_load():
    plan = resolved("paper").plan
    order = trial_order(plan)
    assert Counter(step.key for step in order) == Counter(plan.steps())
    assert all(isinstance(plan.cells[step.cell], HoldCell) for step in order[1:10])
    places = [at for at, step in enumerate(order) if plan.cells[step.cell].traits.is_reference]
    assert len(places) == 3 * 18
    flips = [isinstance(plan.cells[step.cell], FlipCell) for step in order]
    assert {later - earlier - sum(flips[earlier:later]) for earlier, later in pairwise(places)} == {12, 13}
    assert sum(before != after for before, after in pairwise(flips)) <= 2 * plan.rounds
    assert len({order[at].seed for at in places}) == 1
    assert len({step.seed for step in order}) == len(order) - len(places) + 1


def test_what_does_not_fit_the_card_is_refused():
    prepared = resolved("paper")
    small = replace(prepared.rig, device=replace(prepared.rig.device, memory_bytes=2**19))
    with pytest.raises(PowerbenchError, match="needs 1 MiB, and Simulated GPU has 512 KiB"):
        resolve(*read_plan("paper"), small, DEFAULT_MODEL)
