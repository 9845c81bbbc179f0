"""Replays in CUDA graphs: on a stand-in for the driver, whose kernels have a known energy, and on a real GPU."""

from dataclasses import replace

import pytest

import powerbench
from powerbench.campaign.rig import sim_rig
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import AWAKE_W, SimGpu
from powerbench.sim.spec import SimSpec
from powerbench.usercode import cuda_context, sites
from tests.standins import cuda_driver
from tests.support import ROOT, cli_json, python

torch = pytest.importorskip("torch")


def test_graphs_keep_the_host_out_of_an_operators_figure(monkeypatch):
    from powerbench.profiler.players import CudaPlayer

    gpu = SimGpu(SimSpec(heating_w_per_c=0), SimClock())
    gpu.hold_contexts(1)
    driver = cuda_driver.Driver(gpu)

    def captured(calls, count, *_):
        driver.capturing, driver.nodes = 0, []
        try:
            calls(count)
        finally:
            driver.capturing = None
        return lambda nodes=driver.nodes: [driver.launch(*each, host_s=0) for each in nodes], None

    @torch.library.custom_op("powerbench_tests::kernel", mutates_args=())
    def kernel(x: torch.Tensor, watts: int, waits: bool) -> torch.Tensor:
        if waits and driver.capturing is not None:
            raise RuntimeError("called a synchronizing CUDA operation")
        driver.launch(3e-3, watts, host_s=1e-5 if waits else 7e-3)
        return x.clone()

    monkeypatch.setattr(cuda_context, "load_driver", lambda: driver)
    monkeypatch.setattr(sites, "HostClock", lambda: gpu.clock)
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: driver.launch(cycles / 1.7e9, 30))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1 << 30, 1 << 30))
    monkeypatch.setattr("gc.collect", lambda: 0)
    for module in ("profiler.players", "usercode.jobs"):
        monkeypatch.setattr(f"powerbench.{module}.captured", captured)
    player = CudaPlayer(replace(sim_rig(gpu), backend="cuda"), sites.Sites().of([]), torch.device("cpu"))
    monkeypatch.setattr("powerbench.profiler.profiling._choose_player", lambda *_: player)
    a, b, c = map(torch.ones, (1, 2, 3))
    profile = powerbench.profile(lambda: (kernel(a, 500, False), kernel(b, 100, False), kernel(c, 300, True)), calls=25)
    rows = profile.shapes.fillna({"shape": ""}).set_index("shape")
    truths_j = {f"{n} float32": 3e-3 * (AWAKE_W + watts) for n, watts in ((1, 500), (2, 100), (3, 300))}
    assert rows.energy_j.to_dict() == pytest.approx(truths_j | {"": 5e-3 * AWAKE_W}, rel=0.03)
    assert abs(profile.unexplained_j) < 0.02 * profile.step_energy_j
    assert sorted(profile.cells.kernel.str.count("with pauses")[3:6]) == [0, 0, 1]


@pytest.mark.gpu
@pytest.mark.parametrize("earlier_calls", [0, 2])
def test_on_a_gpu_a_profile_changes_nothing(earlier_calls):
    """In a process of its own, so that no context outlives it."""
    code = f"""
import powerbench, torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(64, 64, 3), nn.BatchNorm2d(64), nn.ReLU(True), nn.Dropout()).cuda()
optimizer, x = torch.optim.AdamW(model.parameters(), fused=True), torch.randn(64, 64, 64, 64).pin_memory()
scaler = torch.amp.GradScaler(init_scale=4.0, growth_interval=50)

def step():
    optimizer.zero_grad()
    with torch.autocast("cuda", torch.float16):
        loss = model(x.to("cuda", non_blocking=True)).float().square().mean()
    scaler.scale(loss).backward(), scaler.step(optimizer), scaler.update(), loss.item()

def state():
    moments = [value for each in optimizer.state.values() for value in each.values()]
    kept = [*model.state_dict().values(), *moments]
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    values = [each.tolist() for each in (*kept, *gradients, torch.cuda.get_rng_state())]
    return values, [each.data_ptr() for each in kept], scaler.state_dict()

for _ in range({earlier_calls}):
    step()
before = state()
profile = powerbench.profile(step, calls=20)
assert state() == before
assert profile.operators.query("name != '(waiting)'").energy_j.gt(0).all(), str(profile)
print(profile.step_calls)
"""
    assert python(code) == str(9 + 12 * 20)


@pytest.mark.gpu
def test_on_a_gpu_saving_the_state_takes_none_of_its_memory():
    code = """
import torch
from powerbench.profiler.snapshot import restoring_state
from powerbench.profiler.user_step import UserStep
weight = torch.nn.Parameter(torch.ones(1 << 26, device="cuda"))

def step():
    weight.grad = None
    weight.grad = torch.full_like(weight, weight[0].item())
    weight.data.add_(weight.grad)

step()
torch.cuda.reset_peak_memory_stats()
with restoring_state(UserStep(step, None), None):
    step()
print(torch.cuda.max_memory_allocated() // weight.nbytes, weight[-1].item(), weight.grad[-1].item())
"""
    assert python(code) == "2 2.0 1.0"


@pytest.mark.gpu
def test_on_a_gpu_what_a_cuda_graph_writes_is_put_back():
    code = """
import powerbench, torch
hidden, x, graph = torch.zeros(1 << 20, device="cuda"), torch.ones(1 << 24, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    hidden.add_(1)
powerbench.profile(lambda: (x.exp(), graph.replay()), calls=20)
print(hidden.max().item())
"""
    assert python(code) == "0.0"


@pytest.mark.gpu
def test_on_a_gpu_windows_are_phases_and_stay_out_of_a_recording():
    code = """
import powerbench, torch
from powerbench import measure
x = torch.randn(2048, 2048, device="cuda", requires_grad=True)
x.register_hook(measure("hook")(lambda gradient: gradient * 2))

def step():
    with measure("product"):
        y = x @ x
    y.sum().backward()

with powerbench.recording() as path, measure("job"):
    step()
    profile = powerbench.profile(step, calls=20)
totals = powerbench.load(path).window_totals
assert dict(zip(totals.name, totals["count"])) == {"job": 1, "product": 1, "hook": 1}, totals
print(*sorted(profile.phases.query("calls > 0 and energy_j > 0").name))
"""
    assert python(code) == "backward forward hook product"


@pytest.mark.gpu
def test_on_a_gpu_attention_with_dropout_is_replayed():
    code = """
import powerbench, torch
layer, x = torch.nn.TransformerEncoderLayer(256, 4, batch_first=True).cuda(), torch.randn(32, 256, 256, device="cuda")
operators = powerbench.profile(lambda: layer(x).sum().backward(), calls=20).operators
print(*operators.query("kind == 'attention' and energy_j > 0").phase.sort_values())
"""
    assert python(code) == "backward forward"


@pytest.mark.gpu
def test_on_a_gpu_a_step_that_fills_the_memory_is_replayed_in_parts():
    code = """
import powerbench, torch
x = torch.randn(1 << 27, device="cuda")
held = torch.empty(torch.cuda.mem_get_info()[0] - (4 << 30), dtype=torch.uint8, device="cuda")
profile = powerbench.profile(lambda: [f(x).shape for f in (torch.exp, torch.sin, torch.neg, torch.abs)], calls=100)
assert abs(profile.unexplained_j) < 0.05 * profile.step_energy_j, str(profile)
print(profile.operators.dropna(subset="kind").energy_j.count(), profile.cells.kernel.str.contains("in part 2").sum())
"""
    assert python(code) == "4 1"


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_on_a_gpu_a_compiled_step_has_a_row_for_each_kernel(mode):
    code = f"""
import powerbench, torch
from torch import nn
layers = (nn.TransformerEncoderLayer(1024, 8, 4096, activation="gelu", batch_first=True) for _ in range(2))
model, x = nn.Sequential(*layers).cuda().bfloat16(), torch.randn(16, 512, 1024, device="cuda", dtype=torch.bfloat16)
compiled, optimizer = torch.compile(model, mode={mode!r}), torch.optim.SGD(model.parameters(), 1e-4)

def step():
    optimizer.zero_grad()
    compiled(x).float().square().mean().backward()
    optimizer.step()

for _ in range(3):
    step()
before = [parameter.clone() for parameter in model.parameters()]
with torch.compiler.set_stance("fail_on_recompile"):
    profile = powerbench.profile(step, model=model)
    assert all(map(torch.equal, before, model.parameters()))
    step()
assert all(parameter.isfinite().all() for parameter in model.parameters())
assert abs(profile.unexplained_j) < 0.03 * profile.step_energy_j, str(profile)
assert not {{"not-replayed", "replay-drifts"}} & set(profile.operators["flags"].sum()), str(profile)
modules = profile.modules.set_index(["name", "phase"]).energy_j
assert modules["Sequential.1.linear2", "backward"] > modules["Sequential.1.linear2", "forward"] > 0, str(profile)
rows = profile.operators.query("energy_j > 0")
assert rows.name.str.contains("fused .*gelu").any(), str(profile)
for kind in ("fused", "matrix product", "attention"):
    print(*sorted(set(rows.query("kind == @kind").phase)))
"""
    assert python(code).splitlines() == ["backward forward"] * 3


@pytest.mark.gpu
def test_on_a_gpu_a_triton_kernel_that_is_called_directly_has_a_row(tmp_path):
    pytest.importorskip("triton")
    (file := tmp_path / "halving.py").write_text("""
import powerbench, torch, triton
import triton.language as tl

@triton.autotune([triton.Config({"BLOCK": size}) for size in (1024, 2048)], key=["n"])
@triton.jit
def halve(pointer, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(pointer + offsets, tl.load(pointer + offsets, offsets < n) / 2, offsets < n)

@powerbench.benchmark
def step():
    x = torch.randn(1 << 26, device="cuda")
    return lambda: halve[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x.neg(), x.numel()) and None
""")
    run = cli_json("profile", file, "--no-report")
    rows = {row["name"]: row for row in run["operators"]}
    # Both read and write the same bytes. On the zeros that repeats would leave, halving would cost far less.
    assert rows["triton.halve"]["energy_j"] == pytest.approx(rows["aten.neg"]["energy_j"], rel=0.15)
    assert abs(run["unexplained_share"]) < 0.03


@pytest.mark.gpu
def test_on_a_gpu_decoding_one_token_at_a_time_mostly_waits():
    run = cli_json("profile", ROOT / "examples" / "profile_models.py", "-k", "decode", "--no-report")
    assert run["operators"][0]["name"] == "(waiting)"
    assert "not-replayed" not in run["step_flags"]
    assert abs(run["unexplained_share"]) < 0.1
