"""`profile` inside regions that Inductor compiled for the CPU, and `compare` of an eager and a compiled profile."""

import json

import pytest

import powerbench
from powerbench.sim.gpu import AWAKE_W
from tests.support import python

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(torch.__version__ < "2.9", reason="needs PyTorch 2.9")
MODEL = """
import os, powerbench, torch
from torch import nn
from torch._inductor.output_code import CompiledFxGraph
os.chdir({folder!r})
torch.set_num_threads(1)
torch.manual_seed(0)

class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(64, 512, bias=False), nn.SiLU(), nn.Linear(512, 64, bias=False)

    def forward(self, x):
        return self.down(self.act(self.up(x)).sin())

model, x = nn.Sequential(Mlp(), Mlp(), Mlp()), torch.randn(256, 64)
compiled, function = torch.compile(model), torch.compile(lambda x: model(x))

def profile(forward, out, **options):
    def step():
        model.zero_grad()
        forward(x).sum().backward()
    step()
    with torch.compiler.set_stance("fail_on_recompile"):
        powerbench.profile(step, device="sim", out=out, **options)
"""
COLD = """
profile(model, "eager")
profile(compiled, "compiled", model=model)
os.environ["POWERBENCH_SIM"] = '{"heating_w_per_c": 0, "limit_w": 500}'
profile(compiled, "capped")
"""
WARM = """
from torch._dynamo.utils import counters
profile(function, "warm")
assert counters["inductor"]["fxgraph_cache_hit"], counters

# This stands in for a CUDA graph, inside which no launch can be seen.
def as_cuda_graph(call):
    def replay(inputs):
        assert not torch._C._len_torch_dispatch_stack()
        return call(inputs)
    return replay

import gc
graphs = [value for value in gc.get_objects() if type(value) is CompiledFxGraph and value.current_callable]
calls = [graph.current_callable for graph in graphs]
for graph, call in zip(graphs, calls):
    graph.cudagraph_info, graph.current_callable = object(), as_cuda_graph(call)
    if graph.fx_kwargs["is_backward"]:
        # Inductor may instead split a region into partitions, and give each a CUDA graph.
        code = call.__globals__
        code["partition_0"], code["runner"].partitions = call, [as_cuda_graph(call)]
        exec("def call(inputs): return runner.partitions[0](inputs)", code)
        graph.current_callable, runner = code["call"], code["runner"]
partitions = runner.partitions
profile(function, "graphs")
assert runner.partitions is partitions
for graph, call in zip(graphs, calls):
    graph.cudagraph_info, graph.current_callable = None, call
    graph.source_code += "\\nkernel = async_compile.cuda('')"
profile(function, "unwatchable")
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A folder of profiles of one model. The second process finds all its kernels in Inductor's caches."""
    folder = tmp_path_factory.mktemp("compiled")
    for code in (COLD, WARM):
        python(MODEL.format(folder=str(folder)) + code, POWERBENCH_SIM='{"heating_w_per_c": 0, "limit_w": 900}')
    return folder


def calls_of(table):
    return {(row.name, row.phase): row.calls for row in table.query("calls > 0").itertuples()}


def test_each_kernel_has_a_row_that_names_its_operators(runs):
    profile = powerbench.load(runs / "compiled")
    calls = calls_of(profile.operators)
    assert [calls[name, "forward"] for name in ("aten.mm", "fused silu+sin")] == [6, 3]
    assert calls["aten.mm", "backward"] == 11
    (backward,) = profile.operators.query("kind == 'fused' and phase == 'backward'").itertuples()
    assert (backward.calls, "cos" in backward.name) == (3, True)
    # It reads two tensors and overwrites one of them, which its replay puts back at a cost that is taken out.
    seconds = 3 * (2e-6 + 2 * 4 * 256 * 512 / 2e10)
    assert (backward.time_s, backward.energy_j) == pytest.approx((seconds, seconds * (AWAKE_W + 200)), rel=0.04)
    assert profile.cells.kernel.str.contains("restores alone").any()


@pytest.mark.parametrize("name", ["compiled", "capped", "warm", "graphs"])
def test_the_kernels_sum_to_the_step(runs, name):
    profile = powerbench.load(runs / name)
    assert abs(profile.unexplained_j) < 0.03 * profile.step_energy_j
    assert ("(power limit)" in set(profile.operators.name)) == (name == "capped")
    assert calls_of(profile.operators) == calls_of(powerbench.load(runs / "compiled").operators)


@pytest.mark.parametrize("name", ["compiled", "warm"])
def test_each_kernel_is_in_its_module(runs, name):
    calls = calls_of(powerbench.load(runs / name).modules)
    for layer in ("Sequential.1", "Sequential.2"):
        names = layer, f"{layer}.up", f"{layer}.down"
        assert [calls[name, phase] for phase in ("forward", "backward") for name in names] == [1, 1, 1, 1, 2, 2]


def test_a_region_whose_launches_cannot_be_seen_is_one_row(runs):
    rows = powerbench.load(runs / "unwatchable").operators
    assert sorted(rows.query("kind == 'compiled' and energy_j > 0").phase) == ["backward", "forward"]
    assert "fused" not in set(rows.kind)


def test_compare_tells_where_compiling_saved(runs, command):
    eager, compiled = (powerbench.load(runs / name) for name in ("eager", "compiled"))
    changes = json.loads(command("compare", eager.path, compiled.path, "--json"))["profile"]
    kinds, modules = ({row["name"]: row for row in changes[key]} for key in ("kinds", "modules"))
    saved_j = compiled.step_energy_j - eager.step_energy_j
    assert changes["step"]["change_j"] == pytest.approx(saved_j) == sum(row["change_j"] for row in kinds.values())
    assert changes["kinds"][0]["name"] == "element-wise"
    assert (kinds["element-wise"]["b_j"], kinds["fused"]["a_j"]) == (0, 0)
    low, high = kinds["matrix product"]["change_ci_j"]
    assert low < 0 < high
    # The activation was fused, not saved, so only the layers that hold it are compared.
    assert set(modules) == {"Sequential", "Sequential.0-2", "(no module)"}
    assert modules["Sequential.0-2"]["change_j"] == pytest.approx(saved_j, rel=0.15)
    # Where a whole region is one row, its layers' work is in no module, and is no saving of theirs.
    opaque = json.loads(command("compare", compiled.path, runs / "unwatchable", "--json"))["profile"]
    assert [row["name"] for row in opaque["modules"]] == ["(no module)"]
    shown = command("compare", eager.path, compiled.path)
    assert ("change by kind" in shown, "Sequential.0-2" in shown) == (True, True)


@pytest.mark.parametrize(
    ("kernel", "name", "kind"),
    [
        ("triton_per_fused__to_copy_add_mean_mul_pow_rsqrt_12", "fused to_copy+add+mean+mul+pow+rsqrt", "fused"),
        ("triton_poi_fused__unsafe_view_addmm_gelu_view_3", "fused gelu", "fused"),
        ("triton_red_fused__log_softmax_nll_loss_forward_1", "fused log_softmax+nll_loss_forward", "fused"),
        ("triton_poi_fused_add_copy__div_0", "fused add+copy_+div", "fused"),
        ("triton_poi_fused_convolution_0", "fused kernel for convolution", "fused"),
        ("triton_for_fused_0", "fused kernel", "fused"),
        ("triton_poi_fused_not_an_operator_7", "fused not_an_operator", "fused"),
        ("triton_tem_fused_addmm_relu_t_2", "fused addmm+relu", "matrix product"),
        ("triton_tem_fused_flex_attention_0", "fused flex_attention", "attention"),
    ],
)
def test_a_generated_kernels_name(kernel, name, kind):
    from powerbench.profiler.kernel_names import describe_generated

    assert describe_generated(kernel, is_template="_tem_" in kernel) == (name, kind)


def test_one_kernel_may_cast_the_weights_of_several_modules():
    from powerbench.profiler.dataflow import Dataflow

    weights = torch.empty(4, 2), torch.empty(2, 4)
    casts, x = [weight.half() for weight in weights], torch.empty(8)
    flow = Dataflow()
    flow.enter_region(zip(weights, ("Net.mlp.up", "Net.mlp.down"), strict=True))
    places = [flow.add_kernel("Net", weights, casts), *(flow.add_kernel("Net", [x, cast], []) for cast in casts)]
    flow.settle(outside="")
    assert [place.module for place in places] == ["Net.mlp", "Net.mlp.up", "Net.mlp.down"]


def test_work_that_moved_to_a_parent_is_no_sure_saving(monkeypatch, command):
    model, x = torch.nn.Sequential(torch.nn.Tanh()), torch.randn(512, 512)
    model.forward = lambda: (model[0](x), model[0](x))
    eager = powerbench.profile(lambda: model(), device="sim")
    model.forward = lambda: (model[0](x), x.sin())
    monkeypatch.setattr("powerbench.profiler.changes.FUSED", "element-wise")
    moved = powerbench.profile(lambda: model(), device="sim")
    modules = json.loads(command("compare", eager.path, moved.path, "--json"))["profile"]["modules"]
    (inner,) = (row for row in modules if row["name"] == "Sequential.0")
    assert inner["change_j"] < -0.4 * inner["a_j"] < 0 < inner["change_ci_j"][1]


def test_a_cast_passes_its_module_on_and_a_reused_buffer_does_not():
    from powerbench.profiler.dataflow import Dataflow

    weight, cast, gradient, stored = (torch.empty(4, 4) for _ in range(4))
    x, y = torch.empty(2, 4), torch.empty(2, 4)
    flow = Dataflow()
    flow.enter_region([(weight, "Net.linear")])
    places = [
        flow.add_kernel("Net", [weight], [cast]),
        flow.add_kernel("Net", [x, cast], [y]),
        flow.add_kernel("Net", [x, y], [cast]),
        flow.add_kernel("Net", [x, cast], [y]),
        flow.add_kernel("Net", [x, torch.empty(2, 4)], [gradient]),
        flow.add_kernel("Net", [gradient], [stored]),
    ]
    flow.add_gradient([stored], "Net.linear")
    flow.settle(outside="")
    assert [place.module for place in places] == ["Net.linear"] * 2 + ["Net"] * 2 + ["Net.linear"] * 2
