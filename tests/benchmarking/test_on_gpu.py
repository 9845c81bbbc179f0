"""`bench` with the real libraries. Each test has a process of its own, so that no context outlives it."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

import powerbench
from tests.support import ROOT, cli_json, environment, python

pytestmark = pytest.mark.gpu
_PRELUDE = """
import powerbench, torch
from pytest import approx, raises

def timed_s(op, calls=200):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    op(), start.record(), [op() is None for _ in range(calls)], end.record(), end.synchronize()
    return start.elapsed_time(end) / 1000 / calls

x = torch.randn(1 << 26, device="cuda")
"""


def needs(*modules):
    return pytest.mark.skipif(not all(map(find_spec, modules)), reason=f"needs {' and '.join(modules)}")


def example(name, *options):
    run = cli_json("bench", ROOT / "examples" / f"bench_{name}.py", "--check", "--max-s=1", "--no-report", *options)
    assert (run["device"]["kind"], run["device"]["simulated"], run["failures"]) == ("gpu", False, [])
    return run["cells"]


@needs("torch")
def test_twice_the_work_costs_twice_as_much_on_any_stream():
    code = """
side = torch.cuda.Stream()
def aside():
    with torch.cuda.stream(side):
        return x + x
cells = powerbench.bench({"once": lambda: x + x, "twice": lambda: (x + x, x + x)[1], "aside": aside}, max_s=4).cells
assert list(cells.timing) == ["events"] * 3, cells.timing
assert cells.time_per_op_s[0] == approx(timed_s(lambda: x + x), rel=0.03), cells.time_per_op_s
assert list(cells.effect[1:]) == approx([1, 0], abs=0.04), cells.effect
assert {flag for each in cells["flags"] for flag in each} <= {"precision-not-reached"}, cells["flags"]
"""
    python(_PRELUDE + code)


@needs("torch")
def test_a_failed_capture_leaves_the_others_and_a_fault_names_its_op():
    code = """
run = powerbench.bench({"syncs": lambda: x[:8].sum().item(), "plain": lambda: x + x}, max_s=1, graph=True)
assert (list(run.failures), list(run.cells.timing)) == (["syncs"], ["graph"]), run.failures
assert run.cells.time_per_op_s[0] == approx(timed_s(lambda: x + x), rel=0.03), run.cells.time_per_op_s
beyond = torch.tensor([len(x)], device="cuda")
with raises(powerbench.PowerbenchError, match="asserts broke the CUDA context"):
    powerbench.bench({"plain": lambda: x + x, "asserts": lambda: x[beyond]})
"""
    python(_PRELUDE + code)


@needs("torch")
def test_repeat_reaches_one_percent_on_a_large_product():
    code = """
a = torch.randn(4096, 4096, device="cuda", dtype=torch.float16)
a @ a
found = powerbench.measure().repeat(lambda: a @ a, precision=0.01, max_s=8)
assert "precision-not-reached" not in found.flags, found
"""
    python(_PRELUDE + code)


@needs("torch", "triton")
def test_a_graph_and_rotation_cure_a_small_triton_kernel():
    cures = {"waits-for-python", "inputs-in-cache"}
    plain, cured = example("triton"), example("triton", "--graph", "--rotate")
    assert [cures & set(cell["flags"]) for cell in plain] == [cures, cures, set(), set()]
    assert [cures & set(cell["flags"]) for cell in cured] == [set()] * 4
    assert not any({"works-once", "no-work-seen"} & set(cell["flags"]) for cell in plain + cured)
    assert cured[1]["time_per_op_s"] < plain[1]["time_per_op_s"] / 2
    assert cured[3]["energy_per_op_j"] == pytest.approx(plain[3]["energy_per_op_j"], rel=0.05)


@pytest.mark.parametrize(
    ("name", "options", "timing"),
    [
        pytest.param("torch", (), "events", marks=needs("torch")),
        pytest.param("cupy", (), "events", marks=needs("cupy")),
        pytest.param("cupy", ("--graph",), "graph", marks=needs("cupy")),
        pytest.param("jax", (), "host", marks=needs("jax")),
        pytest.param("opencl", (), "host", marks=pytest.mark.opencl),
    ],
)
def test_fusing_saves_energy(name, options, timing):
    fused = example(name, *options)[1]
    assert (fused["timing"], fused["effect_ci"][1] < -0.2, fused["pareto"]) == (timing, True, True), fused


@needs("torch", "triton")
def test_compiling_is_kept_out_of_the_figure():
    subprocess.run([sys.executable, ROOT / "examples" / "bench_compile.py", "0", "run"], env=environment(), check=True)
    assert -0.8 < powerbench.load("run").cells.effect[1] < -0.4


@needs("torch")
def test_an_op_that_skips_its_work_is_flagged_and_a_tiny_one_is_not():
    code = """
import functools
cached, out, tiny = functools.cache(lambda: x + x), torch.empty(1 << 20, device="cuda"), x[:8]
ops = {
    "plain": lambda: x + x,
    "into an output": lambda: torch.sin(x[: len(out)], out=out),
    "tiny": lambda: tiny + 1,
    "waits": lambda: tiny.sum().item(),
    "cached": cached,
    "clone": lambda: cached().clone(),
    "nothing": lambda: None,
}
if torch.cuda.get_device_capability() >= (9, 0):
    ops["on the host"] = lambda: sum(range(10_000))
cells = powerbench.bench(ops, max_s=15).cells
flagged = [bool({"works-once", "no-work-seen"} & set(flags)) for flags in cells["flags"]]
assert flagged == [False] * 4 + [True] * (len(ops) - 4), cells["flags"]
"""
    python(_PRELUDE + code)


@needs("torch")
def test_set_ups_that_each_take_most_of_the_memory_cost_what_one_does_alone():
    code = """
@powerbench.benchmark(copy=[1, 2, 3])
def large(copy):
    weights = torch.empty(int(0.6 * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device="cuda")
    return {"once": lambda: (weights, x + x)[1], "twice": lambda: (weights, x + x, x + x)[2]}
alone_j = powerbench.bench(lambda: x + x, max_s=4).cells.energy_per_op_j[0]
run = powerbench.bench(large)
assert (run.failures, "set up alone" in " ".join(str(run).split())) == ({}, True), run.failures
assert list(run.cells.energy_per_op_j[::2]) == approx([alone_j] * 3, rel=0.03), (run.cells.energy_per_op_j, alone_j)
assert list(run.cells.effect[1::2]) == approx([1] * 3, abs=0.04), run.cells.effect
"""
    python(_PRELUDE + code)


@needs("torch", "triton")
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_cell_of_a_sweep_takes_as_long_as_it_does_alone(mode):
    code = f"""
def softmax(width):
    rows, compiled = x.view(-1, width), torch.compile(lambda rows: (2 * rows).softmax(-1), mode={mode!r})
    return lambda: compiled(rows)
run = powerbench.bench(powerbench.benchmark(width=[16384, 1024, 64])(softmax))
assert (run.failures, "works-once" in run.cells["flags"].sum()) == ({{}}, False), run
torch.compiler.reset()
timed_s(alone := softmax(64))
assert run.cells.time_per_op_s[2] == approx(timed_s(alone), rel=0.03), run.cells.time_per_op_s
"""
    python(_PRELUDE + code)


@needs("jax")
def test_a_jax_op_costs_the_same_whatever_it_returns():
    code = """
import jax, powerbench, types
from pytest import approx
f, x = jax.jit(lambda a: jax.numpy.sin(a) * 0.5 + 1), jax.numpy.ones((8192, 8192))
ops = {"array": lambda: f(x), "object": lambda: types.SimpleNamespace(y=f(x)), "nothing": lambda: (f(x), None)[1]}
run = powerbench.bench(ops, max_s=6)
assert run.device["kind"] == "gpu"
assert [*run.cells.effect[1:], *run.cells.time_effect[1:]] == approx([0] * 4, abs=0.03), run
"""
    python(code, XLA_PYTHON_CLIENT_PREALLOCATE="false")


@pytest.mark.pycuda
def test_pycudas_own_context_is_timed_by_events():
    cells = example("pycuda")
    assert [cell["timing"] for cell in cells] == ["events"] * 3
    # It moves 512 MiB, and no memory delivers 10 TB/s.
    assert min(cell["time_per_op_s"] for cell in cells) > 2**29 / 1e13
