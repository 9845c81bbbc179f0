"""Whatever its habits, a program that is profiled midway goes on exactly as one that is not."""

import copy
import functools
import logging
import random
import sys
import threading
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import pytest

import powerbench

torch = pytest.importorskip("torch")
nn, optim = torch.nn, torch.optim
HABITS = []


def habit(make):
    """Adds a function that sets a program up, and returns a step whose result shows all of that program's state."""
    HABITS.append(make)
    return make


def net():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))


def loss_of(model):
    return model(torch.randn(6, 4)).square().mean()


def training(model, optimizer, after=lambda: 0.0):
    def step():
        optimizer.zero_grad()
        (loss := loss_of(model)).backward()
        optimizer.step()
        return loss.item(), after(), [buffer.tolist() for buffer in model.buffers()]

    return step


@habit
def fused_optimizer_and_schedulers():
    model = net()
    optimizer = optim.AdamW(model.parameters(), torch.tensor(0.01), fused=True)
    stages = [optim.lr_scheduler.LinearLR(optimizer), optim.lr_scheduler.CosineAnnealingLR(optimizer, 9)]
    return training(model, optimizer, optim.lr_scheduler.SequentialLR(optimizer, stages, [4]).step)


@habit
def foreach_optimizer_and_averaged_model():
    model = net()
    average = optim.swa_utils.AveragedModel(model, multi_avg_fn=optim.swa_utils.get_ema_multi_avg_fn(0.9)).eval()
    optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9, foreach=True)
    return training(model, optimizer, lambda: average.update_parameters(model) or loss_of(average).item())


@habit
def average_that_replaces_its_tensors():
    class Average:
        __slots__ = ("shadow", "updates")

        def update(self):
            self.updates = getattr(self, "updates", 0) + 1
            for name, parameter in model.named_parameters():
                self.shadow[name] = self.shadow[name].lerp(parameter.detach(), 1 / (1 + self.updates))
            return [each.tolist() for each in self.shadow.values()]

    model, average = net(), Average()
    average.shadow = copy.deepcopy(model.state_dict())
    return training(model, optim.RMSprop(model.parameters()), average.update)


@habit
def scheduler_with_no_state_dict():
    class WarmUp:
        def __init__(self, optimizer):
            self.optimizer, self.steps = optimizer, 0

        def __call__(self):
            self.steps += 1
            self.optimizer.param_groups[0]["lr"] = 1e-3 * self.steps

    model = net()
    optimizer = optim.Adam(model.parameters())
    return training(model, optimizer, WarmUp(optimizer))


@habit
def gradient_scaler_and_accumulation():
    """It takes its first step only after the calls that warm up and are watched."""

    class Trainer:
        def __init__(self):
            self.model, self.batches = net(), 0
            self.optimizer = optim.Adam(self.model.parameters(), 0.1)
            self.scaler = torch.amp.GradScaler("cpu", growth_interval=1)

        def step(self):
            self.scaler.scale(loss := loss_of(self.model)).backward()
            self.batches += 1
            if self.batches % 8 == 0:
                self.scaler.step(self.optimizer)
                self.scaler.update()
                self.optimizer.zero_grad(set_to_none=False)
            return loss.item(), self.scaler.get_scale()

    return Trainer().step


@habit
def lazy_modules():
    model = nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.LazyLinear(2))
    return training(model, optim.Adam(model.parameters()))


@habit
def sparse_gradients_that_accumulate():
    table = nn.Embedding(9, 3, sparse=True)
    optimizer = optim.SparseAdam(table.parameters(), 0.1)

    def step():
        table(torch.randint(9, (4,))).square().sum().backward()
        optimizer.step()
        return table.weight.tolist()

    return step


@habit
def updates_by_hand():
    weight, bias, state = torch.ones(4, requires_grad=True), torch.zeros(1), {"moment": torch.zeros(4)}

    def step():
        nonlocal bias
        (weight * torch.randn(4) + bias).square().sum().backward()
        weight.grad.data = weight.grad.data / 2
        state["moment"] = state["moment"] / 2 + weight.grad
        weight.data = weight.data - 0.01 * state["moment"]
        bias = bias + 1
        return weight.tolist()

    return step


@habit
def optimizer_in_the_backward_pass():
    model = net()
    for parameter in model.parameters():
        optimizer = optim.Adam([parameter])
        parameter.register_post_accumulate_grad_hook(lambda _, own=optimizer: own.step() or own.zero_grad())
    return lambda: ((loss := loss_of(model)).backward(), loss.item())


@habit
def backward_pass_alone():
    weight = torch.ones(3, requires_grad=True)
    loss = weight.exp().sum()
    return lambda: (
        loss.backward(retain_graph=True),
        loss.grad_fn.next_functions[0][0].next_functions[0][0].variable.grad.tolist(),
    )


@habit
def modes_and_frozen_layers():
    model = net()

    def step():
        loss = loss_of(model)
        model.train(not model.training)
        model[0].requires_grad_(not model.training)
        return loss.item(), model[0].bias.requires_grad, loss.grad_fn.name()

    return lambda: (model[0].weight.requires_grad, step())


@habit
def static_cache_of_inference_tensors():
    @dataclass
    class Cache:
        keys: torch.Tensor
        length: int = 0

    @torch.inference_mode()
    def decode(cache):
        cache.keys[cache.length] = torch.randn(4)
        cache.length += 1
        return cache.keys.sum().item()

    with torch.inference_mode():
        return functools.partial(decode, Cache(torch.zeros(64, 4)))


@habit
def cache_that_grows():
    def decode(cache):
        cache[0] = tuple(torch.cat((each, torch.randn(1, 4))) for each in cache[0])
        return cache[0][0].sum().item()

    return functools.partial(decode, cache=[(torch.zeros(0, 4), torch.zeros(0, 4))])


@habit
def observers_that_resize_their_buffers():
    observer = torch.ao.quantization.PerChannelMinMaxObserver()
    return lambda: (observer(torch.randn(3, 4)).shape, observer.max_val.tolist())


@habit
def generators_of_its_own():
    own = torch.Generator(), np.random.default_rng(1), np.random.RandomState(2), random.Random(3)
    return lambda: (torch.rand(1, generator=own[0]).item(), *(each.random() for each in (*own[1:], random, np.random)))


@habit
def loop_in_a_generator():
    def loop(step):
        while True:
            yield step()

    model = net()
    return loop(training(model, optim.Adam(model.parameters()))).__next__


@habit
def globals_of_another_module():
    script = ModuleType("script")
    script.model, script.total = net(), torch.zeros(1)
    script.update = training(script.model, optim.Adam(script.model.parameters()))
    exec("def main():\n    global total\n    total = total + 1\n    return update(), total.item()", vars(script))
    return lambda: script.main()


@habit
def scripted_model():
    if not hasattr(torch.jit, "script"):
        pytest.skip("this PyTorch has no TorchScript")
    model = torch.jit.script(net())
    return lambda: (loss_of(model).item(), [buffer.tolist() for buffer in model.buffers()])


def results_of(make, earlier_calls, interlude):
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    step = make()
    for _ in range(earlier_calls):
        step()
    interlude(step)
    return [step() for _ in range(10)]


def profile(step):
    return powerbench.profile(step, device="sim")


@pytest.fixture(autouse=True)
def _nothing_is_logged(caplog):
    yield
    assert not [record for record in caplog.get_records("call") if record.name == "powerbench"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("earlier_calls", [0, 2])
@pytest.mark.parametrize("make", HABITS)
def test_a_program_goes_on_as_if_it_had_not_been_profiled(make, earlier_calls):
    expected = results_of(make, earlier_calls, lambda _: None)
    assert results_of(make, earlier_calls, profile) == expected
    assert results_of(make, earlier_calls, lambda step: step()) != expected


@pytest.mark.parametrize("wrapper", ["ddp", "fsdp"])
def test_a_distributed_model_goes_on_as_if_it_had_not_been_profiled(wrapper):
    from torch.distributed import fsdp

    if wrapper == "fsdp" and torch.__version__ < "2.9":
        pytest.skip("FSDP is tested on the CPU from PyTorch 2.9")

    def make():
        if wrapper == "ddp":
            model = nn.parallel.DistributedDataParallel(net(), gradient_as_bucket_view=True)
        else:
            model, mesh = net(), torch.distributed.init_device_mesh("cpu", (1,))
            for part in (model[0], model):
                fsdp.fully_shard(part, mesh=mesh)
        return training(model, optim.Adam(model.parameters()))

    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        for earlier_calls in (0, 2):
            assert results_of(make, earlier_calls, profile) == results_of(make, earlier_calls, lambda _: None)
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("set_to_none", [True, False])
def test_tensors_keep_their_identity_and_their_addresses(set_to_none):
    model = net()
    optimizer = optim.Adam(model.parameters())

    def step():
        optimizer.zero_grad(set_to_none)
        loss_of(model).backward()
        optimizer.step()
        model[0].bias.data = model[0].bias.data + 1
        model[1].running_mean = model[1].running_mean + 1

    def tensors():
        moments = [value for each in optimizer.state.values() for value in each.values()]
        return [*model.parameters(), *model.buffers(), *moments, *(each.grad for each in model.parameters())]

    def described():
        return [(id(each), each.data_ptr(), each.tolist()) for each in tensors()]

    step()
    # A gradient that the step frees lives on only if something else holds it.
    held = tensors() if set_to_none else None
    before = described()
    profile(step)
    assert described() == before
    del held


def test_gradients_that_the_step_frees_are_not_kept_on_the_device():
    from torch.multiprocessing.reductions import StorageWeakRef

    model = net()
    step, is_kept = training(model, optim.SGD(model.parameters())), []
    step()
    old, values = StorageWeakRef(model[0].weight.grad.untyped_storage()), model[0].weight.grad.tolist()
    assert not old.expired()
    profile(lambda: (step(), is_kept.append(not old.expired())))
    assert (any(is_kept), model[0].weight.grad.tolist()) == (False, values)


@pytest.mark.filterwarnings("ignore")
def test_tensors_of_every_layout_are_put_back():
    dense = torch.eye(4)
    written = [
        dense.to_sparse(),
        dense.to_sparse_csr(),
        dense.to(torch.complex64).conj(),
        torch.nested.nested_tensor([dense[0], dense[1, :2]]),
        torch.nested.nested_tensor([dense[:1], dense[1:]], layout=torch.jagged),
    ]
    only_held = [
        dense.to("meta"),
        dense.to_mkldnn(),
        torch.empty(0),
        torch.quantize_per_tensor(dense, 1, 0, torch.qint8),
    ]
    before = str(written)

    def step():
        for tensor in written:
            tensor.mul_(2)
        return len(only_held)

    profile(step)
    assert (str(written), written[-1].values().sum()) == (before, 4)


def test_a_file_that_is_mapped_read_only_is_not_written(tmp_path):
    np.save(tmp_path / "data.npy", np.ones(5000, np.float32))
    with pytest.warns(UserWarning, match="not writable"):
        data = torch.from_numpy(np.load(tmp_path / "data.npy", mmap_mode="r"))
    assert profile(data.exp).step_energy_j > 0


def test_another_threads_work_and_plain_counters_are_left_alone():
    other, x, calls = torch.zeros(1), torch.ones(9), 0
    thread = threading.Thread(target=other.add_, args=(1,))

    def step():
        nonlocal calls
        calls += 1
        if calls == 5:
            thread.start(), thread.join()
        x.exp()

    assert (profile(step).step_calls, other.item()) == (calls, 1)


def test_a_model_that_cannot_be_found_is_warned_of(monkeypatch):
    model, warnings = net(), []
    monkeypatch.setattr(sys, "hidden_step", training(model, optim.SGD(model.parameters())), raising=False)
    monkeypatch.setattr(
        logging.getLogger("powerbench"), "warning", lambda text, *values: warnings.append(text % values)
    )
    profile(lambda: sys.hidden_step())
    assert "6 parameters changed during the profile and were not put back" in warnings.pop()
    before = model[0].weight.tolist()
    powerbench.profile(lambda: sys.hidden_step(), model=model, device="sim")
    assert (model[0].weight.tolist(), warnings) == (before, [])


def test_the_callers_autocast_forgets_the_trained_weights():
    model, x = nn.Linear(4, 4), torch.ones(4)

    def step():
        model.weight.data += 1
        model(x)

    with torch.autocast("cpu"):
        expected = copy.deepcopy(model)(x)
        profile(step)
        assert model(x).equal(expected)
