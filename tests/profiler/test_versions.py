"""What each version of PyTorch can profile, and how the rest is refused. .ci/versions runs this at both ends."""

import re

import pytest

import powerbench
from tests.support import ROOT, python

torch = pytest.importorskip("torch")
WATCHES_COMPILED_CODE = torch.__version__ >= "2.9"
COMPILED_TRAINING = """
import powerbench, pytest, torch
from torch import nn
torch.set_num_threads(1)
model, x = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)), torch.randn(16, 8)
optimizer, calls = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), []

def step():
    calls.append(None)
    optimizer.zero_grad()
    compiled(x).sin().sum().backward()
    optimizer.step()

def state():
    return [each.tolist() for each in model.state_dict().values()], len(optimizer.state)

before = state()
"""


@pytest.mark.skipif(not WATCHES_COMPILED_CODE, reason="needs PyTorch 2.9")
def test_a_compiled_step_is_profiled_compiled_and_stays_so():
    code = """
compiled = torch.compile(model)
rows = powerbench.profile(step, device="sim").operators
assert state() == before
assert "aten.native_batch_norm" not in set(rows.name)
print(*sorted(set(rows.query("kind == 'fused' and energy_j > 0").phase)))
with torch.compiler.set_stance("fail_on_recompile"):
    print(type(compiled(x).grad_fn).__name__)
"""
    assert python(COMPILED_TRAINING + code).split() == ["backward", "forward", "CompiledFunctionBackward"]


@pytest.mark.parametrize(("compiles_in_the_step", "calls"), [(False, 0), (True, 3)])
def test_before_2_9_a_compiled_step_is_refused_and_stays_compiled(compiles_in_the_step, calls):
    code = f"""
if {WATCHES_COMPILED_CODE}:
    torch.__version__ = type(torch.__version__)("2.8.0a0+nv25.6")
powerbench.profile(x.exp, device="sim")
make = lambda: torch.compile(model, backend="aot_eager")
compiled = (lambda x: make()(x)) if {compiles_in_the_step} else make()
with pytest.raises(powerbench.PowerbenchError, match="uses torch.compile, for which profile needs PyTorch 2.9"):
    powerbench.profile(step, device="sim")
assert state() == before
print(len(calls), type(compiled(x).grad_fn).__name__)
"""
    assert python(COMPILED_TRAINING + code) == f"{calls} CompiledFunctionBackward"


def test_a_version_that_is_too_old_is_refused_before_the_first_call(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.5.1+cu124")
    with pytest.raises(powerbench.PowerbenchError, match=r"needs PyTorch 2\.6 or newer, and this is 2\.5\.1"):
        powerbench.profile(lambda: 1 / 0, device="sim")


def test_a_version_that_lacks_a_private_name_is_refused_before_the_first_call():
    code = """
import powerbench, pytest, torch
del torch._C._current_autograd_node
with pytest.raises(powerbench.PowerbenchError) as raised:
    powerbench.profile(lambda: 1 / 0, device="sim")
print(raised.value)
"""
    assert "which lacks torch._C._current_autograd_node" in python(code)


def test_only_the_adapter_uses_private_names():
    private = re.compile(r"torch[\w.]*\._[a-zA-Z]|(function|tensor|storage|node)(\(\))?\._[a-z]|unittest")
    files = (ROOT / "powerbench" / "profiler").glob("*.py")
    assert [file.name for file in files if private.search(file.read_text(encoding="utf-8"))] == ["torch_internals.py"]


def test_operators_on_fake_tensors_are_no_work():
    from torch._subclasses import FakeTensorMode

    def step():
        with FakeTensorMode():
            shape = torch.ones(64).sin().shape
        torch.ones(shape).exp()

    rows = powerbench.profile(step, device="sim").operators.dropna(subset="calls")
    assert dict(zip(rows.name, rows.calls, strict=True)) == {"aten.ones": 1, "aten.exp": 1}


def test_inference_mode_has_the_rows_of_no_grad():
    nn = torch.nn
    layers = nn.Conv1d(2, 8, 3), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(30, 16), nn.LayerNorm(16), nn.Flatten()
    model, x = nn.Sequential(*layers).eval(), torch.randn(4, 2, 32)
    plain, inference = (
        powerbench.profile(mode()(lambda: model(x).mT.reshape(-1).softmax(0)), device="sim")
        for mode in (torch.no_grad, torch.inference_mode)
    )
    columns = ["name", "shape", "calls"]
    assert inference.shapes[columns].equals(plain.shapes[columns])
    assert inference.step_energy_j == pytest.approx(plain.step_energy_j, rel=0.01)
