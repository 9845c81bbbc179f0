"""After `profile`, a model is bit for bit as plain calls of its step would have left it."""

import random
import signal
from itertools import count

import numpy as np
import pytest

import powerbench

torch = pytest.importorskip("torch")
PLAIN_CALLS = 21


@torch.library.custom_op("powerbench_tests::jitter", mutates_args=["counter"])
def jitter(x: torch.Tensor, counter: torch.Tensor) -> torch.Tensor:
    """It draws from every default generator. Were its counter to run on in a replay, it would index out of bounds."""
    counter += 1
    x = x + x[counter]
    if _in_replays and _training[0].calls == PLAIN_CALLS:
        _in_replays.pop()()
    return x + torch.rand(1) * random.random() * np.random.random()


_in_replays, _training = [], []
"""What the operator's next replays do, the last first; and the newest Training."""


class Training:
    """Batch norm, dropout, autocast, Adam, a generator of its own and a custom operator."""

    def __init__(self, midway=lambda _: None):
        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        nn = torch.nn
        self.model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Dropout())
        self.optimizer = torch.optim.Adam(self.model.parameters(), foreach=True)
        self.generator, self.counter = torch.Generator().manual_seed(1), torch.tensor(0)
        self.calls, self._midway = 0, midway
        _training[:] = [self]

    def step(self):
        x = jitter(torch.randn(PLAIN_CALLS + 1, 2, 8, generator=self.generator), self.counter)
        self.optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = self.model(x).float().square().mean()
        loss.backward()
        self._midway(self.calls + 1)
        self.optimizer.step()
        self.calls += 1

    def state(self):
        tensors = [*self.model.state_dict().values(), *(each.grad for each in self.model.parameters())]
        tensors += [value for each in self.optimizer.state.values() for value in each.values()]
        tensors += [self.counter, self.generator.get_state(), torch.get_rng_state()]
        return (
            [each.numpy().tobytes() for each in tensors],
            random.getstate(),
            np.random.get_state()[1].tobytes(),
            np.random.get_state()[2],
        )


def after_plain_calls(calls):
    training = Training()
    for _ in range(calls):
        training.step()
    return training.state()


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def fail():
    raise RuntimeError("not again")


def test_only_the_documented_calls_have_any_effect():
    training = Training()
    profile = powerbench.profile(training.step, model=training.model, device="sim", calls=1)
    assert training.calls == profile.step_calls == 9 + 12 * 1
    assert training.state() == after_plain_calls(PLAIN_CALLS)
    rows = profile.operators.set_index("name")
    assert rows.energy_j["powerbench_tests.jitter"] > 0
    assert not profile.operators.energy_j.isna().any()
    assert "Sequential.1" in set(profile.modules.query("phase == 'backward'").name)


@pytest.mark.parametrize("call", [4, 7, PLAIN_CALLS])
def test_ctrl_c_lets_the_step_end(call, tmp_path):
    handler, training = signal.getsignal(signal.SIGINT), Training(lambda at: at == call and ctrl_c())
    with pytest.raises(KeyboardInterrupt):
        powerbench.profile(training.step, device="sim", calls=1, out=tmp_path / "run")
    assert training.state() == after_plain_calls(call)
    assert signal.getsignal(signal.SIGINT) is handler
    if call > 4:
        assert not (stopped := powerbench.load(tmp_path / "run")).complete
        assert (stopped.step_energy_j, stopped.operators.empty, "INCOMPLETE" in str(stopped)) == (None, True, True)


def test_ctrl_c_in_a_replay_puts_the_generators_back():
    training = Training()
    _in_replays[:] = [ctrl_c, lambda: None]
    with pytest.raises(KeyboardInterrupt):
        powerbench.profile(training.step, device="sim", calls=1)
    assert training.state() == after_plain_calls(PLAIN_CALLS)


def test_a_replay_that_fails_is_a_named_row():
    training = Training()
    _in_replays[:] = [fail, lambda: None]
    profile = powerbench.profile(training.step, device="sim", calls=1)
    assert training.state() == after_plain_calls(PLAIN_CALLS)
    row = profile.operators.set_index("name").loc["powerbench_tests.jitter"]
    assert (row.calls, np.isnan(row.energy_j), row["flags"]) == (1, True, ("not-replayed",))
    assert "not again" in " ".join(str(profile).split())


def test_an_error_of_the_step_comes_through_and_leaves_nothing_watching():
    training = Training(lambda at: at == PLAIN_CALLS and fail())
    with pytest.raises(RuntimeError, match="not again"):
        powerbench.profile(training.step, device="sim", calls=1)
    found, plain = training.state(), Training(lambda at: at == PLAIN_CALLS and fail())
    with pytest.raises(RuntimeError, match="not again"):
        [plain.step() for _ in range(PLAIN_CALLS)]
    assert found == plain.state()
    assert (torch._C._len_torch_dispatch_stack(), torch.is_grad_enabled()) == (0, True)


def test_a_second_ctrl_c_stops_a_step_at_once():
    training = Training(lambda _: (ctrl_c(), ctrl_c()))
    with pytest.raises(KeyboardInterrupt):
        powerbench.profile(training.step, device="sim")
    assert training.calls == 0


def test_operators_with_outside_effects_are_never_replayed(tmp_path):
    logged, x = count(), torch.ones(64)

    @torch.library.custom_op("powerbench_tests::log", mutates_args=())
    def log(x: torch.Tensor) -> None:
        next(logged)

    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        profile = powerbench.profile(lambda: (log(x.exp()), torch.distributed.all_reduce(x)), device="sim")
    finally:
        torch.distributed.destroy_process_group()
    assert next(logged) == profile.step_calls
    unknown = profile.operators[profile.operators.energy_j.isna()]
    assert set(unknown.name) == {"powerbench_tests.log", "c10d.allreduce_", "(waiting)"}
