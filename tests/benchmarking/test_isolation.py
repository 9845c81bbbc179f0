"""A cell measures what it would alone, where set-ups compete for memory or for `torch.compile`'s cache."""

import gc
import math
import weakref
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import powerbench
from powerbench.results.loading import load_run
from powerbench.sim.gpu import AWAKE_W
from powerbench.usercode import host_memory
from tests.benchmarking.test_bench import bench, costing, raising
from tests.support import cli, cli_json

needs_torch = pytest.mark.skipif(find_spec("torch") is None, reason="no PyTorch")


@pytest.fixture(autouse=True)
def _no_heating_and_quick_collections(monkeypatch, _own_folders):
    monkeypatch.setenv("POWERBENCH_SIM", '{"heating_w_per_c": 0}')
    # Garbage is collected before each trial, which is slow with all that other tests have imported.
    gc.freeze()
    yield
    gc.unfreeze()


def isolation_of(run):
    (cause,) = {cell.isolation for cell in load_run(run.path).stored.manifest.plan.cells}
    return cause


class Block:
    """Memory that only the garbage collector frees, as a model's often is."""

    def __init__(self, size):
        self.size, self.itself = size, self


class Device:
    """An allocator that raises as PyTorch's does."""

    def __init__(self, size=math.inf):
        self.size, self.blocks, self.peak, self.allocations = size, weakref.WeakSet(), 0, 0

    @property
    def used(self):
        return sum(block.size for block in self.blocks)

    def require(self, size):
        if self.used + size > self.size:
            raise RuntimeError("CUDA out of memory.")

    def allocate(self, size):
        self.require(size)
        self.blocks.add(block := Block(size))
        self.peak, self.allocations = max(self.peak, self.used), self.allocations + 1
        return block


def sweep_on(device, sizes):
    @powerbench.benchmark(size=sizes)
    def model(size):
        weights = device.allocate(size)
        return {name: costing(size * cost_s, does=lambda: weights.size) for name, cost_s in (("a", 2e-4), ("b", 1e-4))}

    return model


def test_a_sweep_that_fits_is_set_up_once():
    device = Device(100)
    run = bench(sweep_on(device, [10, 20, 30]))
    assert (isolation_of(run), device.allocations) == (None, 3)


@pytest.mark.parametrize("check", [False, True])
def test_a_sweep_that_does_not_fit_is_measured_one_cell_at_a_time(check, caplog):
    run = bench(sweep_on(Device(35), [10, 20, 40, 30]), check=check)
    assert (isolation_of(run), run.complete, list(run.failures)) == ("memory", True, ["model size=40"])
    assert list(run.cells.energy_per_op_j[::2]) == pytest.approx(
        [size * 2e-4 * (AWAKE_W + 200) for size in (10, 20, 30)], rel=0.005
    )
    assert list(run.cells.effect[1::2]) == pytest.approx([-0.5] * 3, abs=0.005)
    assert list(run.cells.checked[1::2]) == [check] * 3
    assert caplog.text.count("size=40 failed") == 1
    assert "do not fit in memory together" in " ".join(cli("show", run.path).stdout.split())


def test_an_op_whose_working_memory_later_set_ups_take_is_isolated():
    device = Device(35)

    @powerbench.benchmark(workspace=[20, 0, 1])
    def model(workspace):
        weights = device.allocate(10)
        return costing(does=lambda: device.require(workspace) or weights.size)

    run = bench(model)
    assert (isolation_of(run), run.failures, len(run.cells)) == ("memory", {}, 3)


def test_two_models_that_each_fill_the_memory_are_compared():
    device = Device(15)

    def model(seconds):
        weights = device.allocate(10)
        return costing(seconds, does=lambda: weights.size)

    @powerbench.benchmark
    def small():
        return model(1e-3)

    @powerbench.benchmark
    def large():
        return model(2e-3)

    cells = bench([small, large], baseline="large").cells
    assert (list(cells.name), cells.effect[1]) == (["large", "small"], pytest.approx(-0.5, abs=0.005))


def test_the_host_is_not_filled_since_it_would_kill_the_process(monkeypatch):
    host = Device()
    monkeypatch.setattr(host_memory, "used_host_bytes", lambda: host.used)
    monkeypatch.setattr(host_memory, "free_host_bytes", lambda: 100)
    assert (isolation_of(bench(sweep_on(host, [40, 50, 60]))), host.peak) == ("memory", 60)


def test_drift_is_in_the_interval_of_isolated_cells(monkeypatch):
    monkeypatch.setenv("POWERBENCH_SIM", '{"drift_w_per_s": 1}')
    run = bench({"a": costing(), "b": costing()}, isolate=True, max_s=20)
    low, high = run.cells.effect_ci[1]
    assert (isolation_of(run), low < 0 < high, run.trials.end_s.max() < 20) == ("asked", True, True)


def test_an_isolated_run_resumes_in_isolation_and_is_not_gated_against_another_kind():
    device, stop = Device(), raising(KeyboardInterrupt)

    @powerbench.benchmark(size=[10, 20])
    def model(size):
        weights = device.allocate(size)
        return costing(size * 1e-4, does=lambda: stop() or weights.size)

    with pytest.raises(KeyboardInterrupt):
        bench(model, out="run", isolate=True)
    assert (bench(model, out="run", resume=True).complete, device.peak) == (True, 20)
    bench(model, out="together")
    assert "differ in set-ups" in cli_json("compare", "together", "run", "--fail-above=5%", status=3)["gate"]["reason"]


def test_a_set_up_that_fails_in_a_later_round_costs_only_its_own_cell():
    @powerbench.benchmark(n=[1, 2])
    def model(n):
        if n == 1 and Path("run/manifest.json").exists():
            raise OSError("the weights are gone")
        return costing()

    run = bench(model, out="run", isolate=True)
    assert (list(run.cells.n), run.complete, "weights are gone" in run.failures["model n=1"]) == ([2], True, True)


def test_flags_are_found_in_isolation_too():
    x = np.random.default_rng(0).normal(size=50_000)

    @powerbench.benchmark(way=["sorts", "decays", "reads"])
    def model(way):
        y = np.ones(100)
        ops = {"sorts": lambda: x.sort(kind="stable"), "decays": lambda: np.divide(y, 2, out=y), "reads": y.sum}
        return costing(does=ops[way])

    flags = bench(model, isolate=True, precision=0.5).cells["flags"]
    assert list(flags) == [("works-once",), ("inputs-change",), ()]


class Compiler:
    """A backend for `torch.compile` that notes what serves each number of rows in the run's trials."""

    def __init__(self):
        import torch

        torch.compiler.reset()
        self.torch, self.served, self.builds = torch, defaultdict(set), 0

    def __call__(self, graph, inputs):
        is_dynamic = any(isinstance(value, self.torch.SymInt) for value in inputs)
        kind, self.builds = ("dynamic" if is_dynamic else "static"), self.builds + 1

        def run(*arguments):
            if Path("run/manifest.json").exists():
                self.served[len(next(filter(self.torch.is_tensor, arguments)))].add(kind)
            return graph(*arguments)

        return run

    def op(self, rows, function=lambda x: x.sin() + 1, **options):
        x, compiled = self.torch.randn(rows, 8), self.torch.compile(function, backend=self, **options)
        return costing(0.02, does=lambda: compiled(x))


@needs_torch
@pytest.mark.parametrize(("shapes", "options"), [(3, {}), (10, {"dynamic": False})])
@pytest.mark.parametrize("as_axis", [True, False])
def test_each_shape_runs_the_graph_that_it_would_alone(shapes, options, as_axis):
    compiler, sizes = Compiler(), range(2, 2 + shapes)
    sweep = powerbench.benchmark(rows=sizes)(lambda rows: compiler.op(rows, **options))
    run = bench(sweep if as_axis else {f"{rows} rows": compiler.op(rows, **options) for rows in sizes}, out="run")
    assert (isolation_of(run), compiler.served) == ("compiler", {rows: {"static"} for rows in sizes})


@needs_torch
def test_a_graph_that_another_set_up_dropped_is_not_compiled_in_a_trial():
    compiler = Compiler()

    @powerbench.benchmark
    def first():
        return compiler.op(2)

    @powerbench.benchmark
    def second():
        compiler.torch.compiler.reset()
        return costing()

    assert isolation_of(bench([first, second])) == "compiler"


@needs_torch
def test_a_shape_that_the_program_compiled_earlier_does_not_make_the_graph_dynamic():
    compiler = Compiler()
    compiler.op(2)()
    bench(compiler.op(3), out="run")
    assert compiler.served == {3: {"static"}}


@needs_torch
def test_the_check_is_of_the_graph_that_is_measured():
    torch, x = (compiler := Compiler()).torch, compiler.torch.ones(4, 8)

    def wrong_if_static(graph, inputs):
        is_dynamic = any(isinstance(value, torch.SymInt) for value in inputs)
        return graph if is_dynamic or len(inputs[0]) == 4 else lambda *arguments: [2 * graph(*arguments)[0]]

    total = torch.compile(lambda rows: rows.sum(), backend=wrong_if_static)
    ops = {"4 rows": costing(0.02, does=lambda: total(x)), "2 rows": costing(0.02, does=lambda: total(x.view(2, 16)))}
    assert list(bench(ops, check=True).failures) == ["2 rows"]


@needs_torch
def test_cells_that_share_no_graph_or_differ_only_in_their_data_stay_together():
    compiler = Compiler()
    others = {
        "eager": costing(),
        "sine": compiler.op(2, lambda x: x.sin()),
        "cosine": compiler.op(3, lambda x: x.cos()),
    }
    patterns = powerbench.benchmark(pattern=["random", "sparsity=0.5"], rows=4)(lambda pattern, rows: compiler.op(rows))
    assert (isolation_of(bench(others)), isolation_of(bench(patterns)), compiler.builds) == (None, None, 3)
