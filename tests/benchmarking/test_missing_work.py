"""Work that has not run is never a saving, and an honest op with a slow first call is not accused."""

import asyncio
import functools
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

import powerbench
from powerbench.core.flags import WORK_MISSING
from tests.benchmarking.test_bench import bench, costing
from tests.support import cli, cli_json, python

MATRIX = np.random.default_rng(0).normal(size=(64, 64))
needs_torch = pytest.mark.skipif(find_spec("torch") is None, reason="no PyTorch")


def work():
    return MATRIX @ MATRIX


def compile_():
    """Takes the CPU for as long as hundreds of calls of `work`."""
    until_s = time.thread_time() + 0.02
    while time.thread_time() < until_s:
        pass


def shuffled():
    return np.random.default_rng(0).normal(size=50_000)


def flags_of(ops, **options):
    run = bench(ops, max_s=0.1, **options)
    assert run.failures == {}
    return [sorted(WORK_MISSING.intersection(flags)) for flags in run.cells["flags"]]


async def coroutine():
    return work()


async def stream():
    yield work()


class Awaitable:
    def __await__(self):
        yield work()


class Thunk:
    def __init__(self, function):
        self.function = function


@dataclass
class Result:
    values: object


LAZY = {
    "async_generator": stream,
    "coroutine": lambda: (1.0, coroutine()),
    "map": lambda: map(np.square, MATRIX),
    "generator": lambda: {"rows": Result(row @ row for row in MATRIX)},
    "Awaitable": Awaitable,
    "Future": lambda: [Future()],
    "Thread": threading.Thread,
}


def test_an_op_that_returns_lazy_work_gets_no_figure():
    run = bench({"eager": work, "method": lambda: MATRIX.sum} | LAZY, max_s=0.1)
    assert list(run.cells.name) == ["eager"]
    assert "it returns a function" in run.failures["method"]
    for kind in LAZY:
        assert f"it returns a lazy {kind}, whose work has not run" in run.failures[kind]


@pytest.mark.parametrize("op", [lambda: Thunk(work), lambda: [Thunk(MATRIX)], lambda: Thunk(map(abs, [1]))])
def test_a_lazy_object_of_any_class_is_flagged(op):
    assert flags_of(op) == [["no-work-seen"]]


def memoized(finish):
    memo = {}

    def op():
        if not memo:
            memo["result"] = work()
        return finish(memo["result"])

    return op


def behind_a_module():
    module = type(np)("kernels")
    module.product = functools.cache(work)
    return lambda: module.product()


def read_only():
    result = work()
    result.flags.writeable = False
    return result


def draining():
    jobs = [compile_]

    def op():
        while jobs:
            jobs.pop()()

    return op


def called_before():
    op = functools.cache(lambda: float(work().sum()))
    op()
    return op


WORKS_ONCE = {
    "cached": lambda: functools.cache(work),
    "cached number": lambda: functools.cache(lambda: float(work().sum())),
    "cached, and called before": called_before,
    "copy of a cached result": lambda: functools.partial(lambda cached: cached().copy(), functools.cache(work)),
    "cached in a module": behind_a_module,
    "memo": lambda: memoized(lambda result: result),
    "copy from a memo": lambda: memoized(lambda result: (result.copy(),)),
    "read-only": lambda: functools.partial(lambda cached: (sum(range(999)), cached())[1], functools.cache(read_only)),
    "drains a list": draining,
    "sorts floats": lambda: functools.partial(shuffled().sort, kind="stable"),
    "sorts integers": lambda: functools.partial(shuffled().argsort().sort, kind="stable"),
    "sorts a list": lambda: shuffled().tolist().sort,
}


@pytest.mark.parametrize("name", WORKS_ONCE)
def test_an_op_that_works_only_once_is_flagged(name):
    assert flags_of(WORKS_ONCE[name]()) == [["works-once"]]


def test_an_op_whose_input_another_sorts_is_flagged_if_that_makes_it_cheaper():
    x = shuffled()
    ops = {"copy": lambda: np.sort(x, kind="stable"), "sine": lambda: x + 1, "in place": lambda: x.sort(kind="stable")}
    assert flags_of(ops) == [["works-once"], [], ["works-once"]]


def test_so_is_an_op_of_an_earlier_or_a_later_benchmark():
    x = shuffled()

    @powerbench.benchmark(way=["copy before", "in place", "copy after"])
    def sort(way):
        return lambda: (x if way == "in place" else x.copy()).sort(kind="stable")

    assert flags_of(sort) == [["works-once"]] * 3


class Honest:
    """Compiles, and allocates its output, in its first call."""

    def __init__(self, kernel):
        self.kernel, self.out = kernel, None

    def __call__(self):
        if self.out is None:
            compile_()
            self.out = np.zeros_like(MATRIX)
        return self.kernel(self.out)


def filling_indices_once():
    indices, is_filled = np.full(64, 10**9), []

    def op():
        if not is_filled:
            indices[:] = range(64)
            is_filled.append(True)
        assert indices.max() < 64
        return MATRIX[indices]

    return op


def test_honest_ops_are_not_flagged_and_keep_their_results():
    out, signed, kernel = np.zeros_like(MATRIX), MATRIX.copy(), Thunk(work)
    build = functools.cache(lambda: compile_() or work)
    packed = functools.cache(lambda: compile_() or MATRIX.T.copy())
    state = SimpleNamespace(x=np.ones((64, 64)))

    def fixed_point():
        state.x = np.abs(state.x)
        return state.x

    ops = {
        "new output": Honest(lambda _: work()),
        "kept output": Honest(lambda kept: np.matmul(MATRIX, MATRIX, out=kept)),
        "copy of a kept output": Honest(lambda kept: np.matmul(MATRIX, MATRIX, out=kept).copy()),
        "one row of a kept output": Honest(lambda kept: (np.copyto(kept[3], MATRIX[3]), kept)[1]),
        "returns nothing": Honest(lambda _: (work(), None)[1]),
        "returns a constant": Honest(lambda _: (work(), 4096)[1]),
        "cached kernel": lambda: build()(),
        "cached weights": lambda: packed() @ MATRIX,
        "cached part": lambda: (work(), packed()),
        "given output": lambda: np.matmul(MATRIX, MATRIX, out=out),
        "idempotent": lambda: np.abs(signed, out=signed),
        "fixed point": fixed_point,
        "fills indices": filling_indices_once(),
        "result in an object": lambda: Thunk(work()),
        "returns its kernel": lambda: (work(), kernel)[1],
        "slow, with an unknown result": lambda: Thunk(len([work() for _ in range(100)])),
        "runs a coroutine": lambda: asyncio.run(coroutine()),
        "result and a function": lambda: (work(), work),
    }
    assert dict(zip(ops, flags_of(ops), strict=True)) == {name: [] for name in ops}
    assert (np.array_equal(out, work()), np.array_equal(signed, np.abs(MATRIX)), (state.x == 1).all()) == (True,) * 3


def test_a_cache_is_left_with_its_true_result():
    op = memoized(np.copy)
    flags_of(op)
    assert np.array_equal(op(), work())


@needs_torch
def test_pytorchs_ops_are_judged_alike():
    import torch

    x = torch.from_numpy(MATRIX).bfloat16()
    cached, layer = functools.cache(lambda: x @ x), torch.nn.LazyLinear(8)
    ops = {"clone": lambda: cached().clone(), "lazy layer": lambda: layer(x.float()), "product": lambda: x @ x}
    jagged = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(3, 3)], layout=torch.jagged)
    assert flags_of(ops | {"jagged": lambda: 2 * jagged}) == [["works-once"], [], [], []]
    run = bench({"product": ops["product"], "meta": lambda: x.to("meta")}, max_s=0.1)
    assert "a lazy Tensor" in run.failures["meta"]


@pytest.mark.parametrize("cheat", [lambda: memoized(np.copy), lambda: lambda: Thunk(work)])
def test_a_flagged_op_wins_nothing_and_passes_no_gate(cheat):
    def measured(out, mine, **options):
        ops = {"slow": costing(2e-3, does=work), "fast": costing(1e-3, does=work), "mine": mine}
        return bench(ops, counts={"rows": 64}, out=out, max_s=5, **options).cells.set_index("name")

    measured("honest", costing(2e-3, does=work))
    cells = measured("cheats", costing(1e-5, does=cheat()))
    assert cells.loc["mine", ["effect", "effect_ci", "time_effect", "pareto", "cheapest", "fastest"]].isna().all()
    assert cells.loc["fast", ["pareto", "cheapest", "fastest"]].all()
    shown = cli("show", "cheats").stdout
    assert ("NOT COMPARED" in shown, "mine, against" in shown, "mine *" in shown) == (True, False, False)
    compared = cli_json("compare", "honest", "cheats", "--fail-above=5%", status=3)
    assert compared["gate"]["unresolved"] == ["mine"]
    assert compared["cells"][2]["energy"]["verdict"] == "unresolved"
    cli("report", "cheats")
    assert measured("against", costing(1e-5, does=cheat()), baseline="mine").effect.isna().all()


def test_a_flagged_cell_is_no_part_of_an_experiment():
    @powerbench.benchmark(pattern="11")
    def own(pattern):
        return costing(1e-5, does=memoized(np.copy)) if pattern == "11-sparsity=1" else costing(does=work)

    assert abs(bench(own).experiments.effect[0]) < 0.05


@pytest.mark.skipif(find_spec("jax") is None, reason="no JAX")
@pytest.mark.parametrize("returned", ["Result(last[0])", "None"])
def test_all_of_jaxs_work_ends_within_its_turn(returned):
    code = f"""
import types, jax, powerbench
class Result:
    def __init__(self, values): self.values = values
hidden = types.ModuleType("hidden")
hidden.x, hidden.last = jax.numpy.ones((300, 300)), [None]
hidden.f = jax.jit(lambda a: jax.numpy.tanh(a @ a))
was_done = []
def work():
    last = hidden.last
    last[0] = hidden.f(hidden.x)
    return {returned}
def next_op():
    if hidden.last[0] is not None:
        was_done.append(hidden.last[0].is_ready())
        hidden.last[0] = None
    return sum(range(1000))
run = powerbench.bench(dict(work=work, next=next_op), device="cpu", max_s=0.5)
assert len(was_done) > 2 and all(was_done), was_done
assert not {{"works-once", "no-work-seen"}} & set(run.cells["flags"][0]), run.cells["flags"]
"""
    python(code, JAX_PLATFORMS="cpu")
