"""Triton kernels, against stand-ins for Triton's and Inductor's launchers. Their kernels compute with NumPy."""

import inspect
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

import powerbench
from powerbench.sim.gpu import AWAKE_W

torch = pytest.importorskip("torch")


class JITFunction:
    def __init__(self, function):
        self.function, self.__name__, self.signature = function, function.__name__, inspect.signature(function)
        self.grids = []

    def __getitem__(self, grid):
        return lambda *args, **kwargs: self.run(*args, grid=grid, warmup=False, **kwargs)

    def run(self, *args, grid, warmup, **kwargs):
        if not warmup:
            bound = self.signature.bind(*args, **kwargs)
            bound.apply_defaults()
            self.grids.append(grid(bound.arguments) if callable(grid) else grid)
            self.function(*args, **kwargs)


class CachingAutotuner:
    def __init__(self, function, name, is_custom=False):
        self.function, self.inductor_meta, self.custom_kernel = function, {"kernel_name": name}, is_custom
        self.fn, self.mutated_arg_names = SimpleNamespace(arg_names=list(inspect.signature(function).parameters)), []

    def run(self, *args, stream):
        self.function(*args)


@dataclass
class TensorDescriptor:
    base: object
    block_shape: list


@pytest.fixture(autouse=True)
def _launchers(monkeypatch):
    monkeypatch.setenv("POWERBENCH_SIM", '{"heating_w_per_c": 0}')
    monkeypatch.setitem(sys.modules, "triton.runtime.jit", sys.modules[__name__])
    monkeypatch.setitem(sys.modules, "torch._inductor.runtime.triton_heuristics", sys.modules[__name__])


def rows_of(step):
    return powerbench.profile(step, device="sim").operators.set_index("name")


def test_a_kernel_is_replayed_on_copies_with_the_grid_that_it_had():
    @JITFunction
    def shrink(x, n, BLOCK=1024):
        x.numpy()[:n] *= 1e-20

    def step():
        for n in (1 << 16, 1 << 17):
            shrink.run(torch.empty(n), n, grid=None, warmup=True)
            shrink[lambda meta: (n // meta["BLOCK"],)](torch.ones(n), n)  # noqa: B023
        n = 0

    row = rows_of(step).loc["triton.shrink"]
    assert (row.calls, row["flags"], set(shrink.grids)) == (2, (), {(64,), (128,)})
    assert row.power_w == pytest.approx(AWAKE_W + 200, rel=0.04)


def test_zeros_that_a_kernel_writes_over_inputs_which_are_put_back_are_no_drift():
    from powerbench.profiler.capture import Capture
    from powerbench.profiler.replay import GroupReplay
    from powerbench.profiler.watching import watch

    @JITFunction
    def drop_out(x):
        x.numpy()[: len(x) // 2] = 0
        x.numpy()[:] *= 2

    capture = Capture(earlier := Capture(), room_bytes=1 << 30)
    for observer in (earlier, capture):
        watch(lambda: drop_out[(1,)](torch.ones(4096)), None, observer)
    replay = GroupReplay(capture.groups_on(torch.device("cpu"))[-1])
    replay.restores.calls[0]()
    assert not replay.has_drifted()


def test_a_kernel_that_reaches_beyond_its_tensor_finds_the_whole_storage():
    values, seen = torch.arange(100_000.0), set()

    @JITFunction
    def read_around(x):
        seen.add(tuple(x.as_strided((2,), (99_999,), 0).tolist()))

    assert rows_of(lambda: read_around[(1,)](values[50_000:50_001])).energy_j["triton.read_around"] > 0
    assert seen == {(0, 99_999)}


def test_the_tensor_of_a_descriptor_is_copied():
    written_to = []

    @JITFunction
    def fill(descriptor):
        assert descriptor.block_shape == [8]
        written_to.append(descriptor.base.data_ptr())

    x = torch.ones(4096)
    profile = powerbench.profile(lambda: fill[(1,)](descriptor=TensorDescriptor(x, [8])), device="sim")
    assert profile.operators.set_index("name").energy_j["triton.fill"] > 0
    assert written_to.count(x.data_ptr()) == profile.step_calls < len(written_to)


@pytest.mark.parametrize("address_of", [lambda x: x.data_ptr(), lambda x: torch.tensor([x.data_ptr()]), lambda x: {x}])
def test_a_kernel_that_may_reach_the_users_memory_is_not_replayed(address_of):
    x = torch.ones(1 << 24)
    kernel, address = JITFunction(lambda x, address: None), address_of(x)
    profile = powerbench.profile(lambda: kernel[(1,)](x[:8].exp(), address), device="sim")
    assert len(kernel.grids) == profile.step_calls
    assert "may hold the address of other memory" in " ".join(str(profile).split())


def test_inductors_kernels_are_told_apart_and_read_only_their_inputs():
    def add(in_ptr0, out_ptr0, xnumel):
        out_ptr0.numpy()[:] = in_ptr0.numpy() + 1

    kernels = [CachingAutotuner(add, "triton_poi_fused_add_view_0"), CachingAutotuner(add, "mine_1", is_custom=True)]
    x = torch.ones(1 << 16)
    profile = powerbench.profile(
        lambda: [kernel.run(x, torch.zeros(1 << 16), 1 << 16, stream=7) for kernel in kernels], device="sim"
    )
    rows = profile.shapes.set_index("name")
    assert [rows["shape"][name] for name in ("fused add", "triton.mine")] == ["65536 float32", "65536, 65536 float32"]
    assert rows.power_w["fused add"] == pytest.approx(AWAKE_W + 200, rel=0.03)
