"""The gate on recordings: it goes by counted work and by totals, and a pass needs evidence."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import powerbench
from powerbench.core.flags import Flag
from powerbench.report.comparison import compare
from powerbench.report.gate import FIT_FLAGS, gate
from powerbench.results.loading import load_run
from powerbench.sim.gpu import AWAKE_W
from tests.recordings import recorded
from tests.support import cli, cli_json, environment

STEP_J = 0.1 * (AWAKE_W + 300)
RANKS = ["pass", "unresolved", "fail"]


def judged(a, b, per=None, allowed=()):
    return gate(a, b, compare(a, b, 0.05, per), 0.1, allowed)


def usual(program):
    program.steps(tokens=512)


def mostly_outside(program):
    usual(program)
    program.work(4)


def with_loader(program, seconds=0.15):
    for _ in range(20):
        with program.beside("load"):
            program.steps(1, seconds, tokens=512)


def with_idle_loader(program):
    """Its loader is done half way, so the steps' share doubles."""
    with program.beside("load"):
        program.steps(10, tokens=512)
    program.steps(10, tokens=512)


def with_phases(program, seconds=0.1, tokens=512, setup_s=0.3):
    with program.window("setup"):
        program.work(setup_s)
    with program.window("epoch"):
        for _ in range(20):
            with program.window("step", tokens=tokens), program.window("forward"):
                program.work(seconds)


def counted_twice(program):
    """Its new windows count the same tokens again, and must not thin out the energy outside them."""
    for _ in range(20):
        with program.beside("load"):
            program.steps(1, tokens=512)
    program.steps(20, 0.1, name="log", tokens=512)


CASES = {
    "the same": (usual, usual, "pass"),
    "the same, mostly outside its windows": (mostly_outside, mostly_outside, "pass"),
    "the same, with windows that ran once": (with_phases, with_phases, "pass"),
    "the same, beside a loader": (with_idle_loader, with_idle_loader, "pass"),
    "the same, for twice as long": (usual, lambda p: p.steps(40, tokens=512), "pass"),
    "a larger batch that costs less": (usual, lambda p: p.steps(20, 0.2, tokens=4096), "pass"),
    "the same, with phases": (with_phases, lambda p: with_phases(p, 0.2, 4096), "pass"),
    "a quarter of the tokens": (usual, lambda p: p.steps(tokens=128), "fail"),
    "twice the steps of half the batch": (usual, lambda p: p.steps(40, tokens=256), "fail"),
    "three times the energy, outside the windows": (usual, mostly_outside, "fail"),
    "slower, beside a loader's windows": (usual, with_loader, "fail"),
    "new windows that count again": (usual, counted_twice, "fail"),
    "a window that ran once costs more": (with_phases, lambda p: with_phases(p, setup_s=0.4), "unresolved"),
    "no tokens at all": (usual, lambda p: p.steps(tokens=0), "unresolved"),
    "no longer counted": (usual, lambda p: p.steps(), "unresolved"),
    "counted in another unit": (usual, lambda p: p.steps(samples=512), "unresolved"),
    "renamed": (usual, lambda p: p.steps(name="iteration", tokens=512), "unresolved"),
    "nothing repeats": (lambda p: p.steps(1, 2), lambda p: p.steps(1, 2), "unresolved"),
    "uncounted, the same": (lambda p: p.steps(), lambda p: p.steps(), "pass"),
    "uncounted, slower": (lambda p: p.steps(), lambda p: p.steps(seconds=0.15), "fail"),
    "uncounted, twice the steps": (lambda p: p.steps(), lambda p: p.steps(40), "unresolved"),
}


@pytest.mark.parametrize("case", CASES)
def test_each_program_gets_its_verdict(case):
    a, b, verdict = CASES[case]
    found = judged(recorded(a, seed=1), recorded(b, seed=2))
    assert found.verdict == verdict, found.reason


def test_a_loaders_windows_do_not_move_what_is_judged():
    rows = compare(recorded(usual), recorded(lambda p: with_loader(p, 0.1)), 0.05).cells
    assert [(row.name, row.per) for row in rows] == [("all", "tokens"), ("step", "tokens")]
    assert [row.energy.b for row in rows] == pytest.approx([STEP_J / 512] * 2, rel=0.01)


def test_units_that_disagree_must_be_chosen_between():
    a = recorded(lambda p: p.steps(samples=8, tokens=512), "a")
    b = recorded(lambda p: p.steps(samples=8, tokens=128), "b")
    assert [judged(a, b, per).verdict for per in (None, "samples", "tokens")] == ["unresolved", "pass", "fail"]
    assert "Choose a unit with --per" in judged(a, b).reason
    assert "step (+300" in cli("compare", "a", "b", "--fail-above=10%", "--per=tokens", status=1).stdout
    refused = cli("compare", "a", "b", "--fail-above=10%", "--per=token", status=3).stderr
    assert "These are counted: samples, tokens" in refused


def test_a_foreign_process_on_either_side_proves_nothing_unless_it_is_allowed():
    free, shared = recorded(usual, "free"), recorded(usual, "shared", foreign_processes=1)
    assert [judged(*pair).verdict for pair in ((free, shared), (shared, free))] == ["unresolved"] * 2
    assert "foreign-process" in judged(free, shared).reason
    cli("compare", "free", "shared", "--fail-above=10%", "--allow-flag=foreign-process")
    assert "Did you mean" in cli("compare", "free", "free", "--fail-above=1%", "--allow-flag=foreign", status=3).stderr


def test_the_eighteenth_gpu_must_be_the_same():
    run = recorded(usual)

    def on(uuids):
        devices = tuple(replace(run.manifest.devices[0], uuid=f"GPU-{uuid}") for uuid in uuids)
        manifest = replace(run.manifest, devices=devices, ids=("sim", *map(str, range(17))))
        return replace(run, manifest=manifest, totals=run.totals * 18)

    assert judged(on(range(18)), on(range(18))).verdict == "pass"
    found = judged(on(range(18)), on([*range(17), 99]))
    assert (found.verdict, "GPU-17, against GPU-99" in found.reason) == ("unresolved", True)


@pytest.mark.parametrize(
    ("ending", "failure"),
    [
        ("raise RuntimeError('out of memory')", "RuntimeError: out of memory"),
        ("exit(2)", "SystemExit: 2"),
        ("exit()", ""),
    ],
)
def test_an_exception_that_leaves_a_recording_fails_the_run(ending, failure):
    code = f"import powerbench\nwith powerbench.recording('run', device='sim'):\n    {ending}"
    subprocess.run([sys.executable, "-c", code], env=environment(), capture_output=True)
    run = powerbench.load("run")
    assert (run.complete, list(run.failures.values())) == (not failure, [f"it raised {failure}"] if failure else [])
    if failure:
        assert "FAILED" in cli("show", "run").stdout
        assert "Run A failed" in cli("compare", "run", "run", "--fail-above=10%", status=3).stdout


def test_show_and_the_page_open_with_the_cost_of_a_unit():
    def program(p):
        with p.window("epoch", tokens=20 * 512):
            p.steps(tokens=512, samples=4)
        p.work(2)

    recorded(program, "run")
    document = cli_json("show", "run")
    step = document["window_totals"][1]
    assert (step["j_per_tokens"], step["tokens_per_s"]) == pytest.approx((STEP_J / 512, 5120), rel=0.01)
    assert step["j_per_tokens_ci"][0] < STEP_J / 512 < step["j_per_tokens_ci"][1] < 1.03 * STEP_J / 512
    assert document["work"]["counts"] == {"tokens": 20 * 512, "samples": 80}
    assert document["work"]["j_per_tokens"] == pytest.approx(2 * STEP_J / 512, rel=0.01)
    table = powerbench.load("run").window_totals
    assert (table.j_per_samples_ci[1], table.samples_per_s[1]) == (tuple(step["j_per_samples_ci"]), pytest.approx(40))
    assert "The whole run did 10,240 tokens: 16" in cli("show", "run").stdout
    assert "did 80 samples" in cli("show", "run", "--per=samples").stdout
    cli("report", "run", "--per=samples")
    page = Path("run/report.html").read_text()
    assert page.index("did 80 samples") < page.index("Energy, by samples") < page.index('id="trace')


programs = st.fixed_dictionaries(
    {
        "count": st.integers(2, 25),
        "seconds": st.sampled_from([0.1, 0.105, 0.12, 0.2]),
        "tokens": st.sampled_from([400, 512, 600]),
    }
)
generated = settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])


@given(a=programs, b=programs, more_w=st.floats(0, 150), outside_s=st.sampled_from([0, 0.1, 1]))
@generated
def test_more_energy_in_the_newer_run_never_improves_the_verdict(a, b, more_w, outside_s):
    def costlier(program):
        program.steps(**b, watts=300 + more_w)
        if outside_s:
            program.work(outside_s)

    old = recorded(lambda p: p.steps(**a), noise=0)
    before, after = (judged(old, recorded(new, noise=0)) for new in (lambda p: p.steps(**b), costlier))
    assert RANKS.index(after.verdict) >= RANKS.index(before.verdict)


def cut(file, kept):
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])


def flip(file, place):
    data = bytearray(file.read_bytes())
    data[int(place * len(data))] ^= 4
    file.write_bytes(data)


@given(a=programs, b=programs, data=st.data())
@generated
def test_a_run_that_loses_evidence_never_comes_to_pass(a, b, data):
    programs = [lambda p: p.steps(**a), lambda p: p.steps(**b, watts=500)]
    runs = [recorded(program) for program in programs]
    if judged(*runs).verdict == "pass":
        return
    side = data.draw(st.integers(0, 1))
    spoiled = [
        recorded(programs[side], **fault)
        for fault in ({"buffer_lost": (1.2, 9)}, {"frozen": (0, 99)}, {"sensor_lost_s": 1.3}, {"counter_gain": 0.6})
    ]
    spoiled.append(recorded(lambda p: p.steps(**(a, b)[side] | {"tokens": 0}, watts=(300, 500)[side])))
    for flag in set(Flag) - FIT_FLAGS:
        spoiled.append(replace(runs[side], totals=(runs[side].totals[0].flagged(flag),)))
    for pattern in ("readings.arrows", "windows.jsonl", "measured/*.bin", "measured/*.jsonl"):
        copy = Path(shutil.copytree(runs[side].path, f"{runs[side].path}-{len(spoiled)}"))
        data.draw(st.sampled_from([cut, flip]))(next(copy.glob(pattern)), data.draw(st.floats(0.05, 0.9)))
        spoiled.append(load_run(copy).result)
    for run in spoiled:
        pair = (run, runs[1]) if side == 0 else (runs[0], run)
        assert judged(*pair).verdict != "pass", json.dumps(run.damage)
