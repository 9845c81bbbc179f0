"""After `profile`, a model is bit for bit as it was before, however the profile ended."""

import random
import signal
from itertools import count

import numpy as np
import pytest

import powerbench

torch = pytest.importorskip("torch")

from powerbench.profiler.byte_store import ByteStore  # noqa: E402

PLAIN_CALLS = 21


@torch.library.custom_op("powerbench_tests::jitter", mutates_args=["counter"])
def jitter(x: torch.Tensor, counter: torch.Tensor) -> torch.Tensor:
    """It draws from every default generator. Were its counter to run on in a replay, it would index out of bounds."""
    counter += 1
    x = x + x[counter]
    if _in_replays and _calls[0] == PLAIN_CALLS:
        _in_replays.pop()()
    return x + torch.rand(1) * random.random() * np.random.random()


_in_replays, _calls = [], [0]
"""What the operator's next replays do, the last first; and the finished calls of the newest Training's step."""


class Training:
    """Batch norm, dropout, autocast, Adam, a generator of its own and a custom operator."""

    def __init__(self, midway=lambda _: None):
        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        nn = torch.nn
        self.model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Dropout())
        self.optimizer = torch.optim.Adam(self.model.parameters(), foreach=True)
        self.generator, self.counter = torch.Generator().manual_seed(1), torch.tensor(0)
        self._midway = midway
        _calls[0] = 0

    def step(self):
        x = jitter(torch.randn(PLAIN_CALLS + 1, 2, 8, generator=self.generator), self.counter)
        self.optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = self.model(x).float().square().mean()
        loss.backward()
        self._midway(_calls[0] + 1)
        self.optimizer.step()
        _calls[0] += 1

    def state(self):
        tensors = [*self.model.state_dict().values(), *(each.grad for each in self.model.parameters())]
        tensors += [value for each in self.optimizer.state.values() for value in each.values()]
        tensors += [self.counter, self.generator.get_state(), torch.get_rng_state()]
        return (
            [each if each is None else each.numpy().tobytes() for each in tensors],
            random.getstate(),
            np.random.get_state()[1].tobytes(),
            np.random.get_state()[2],
        )


def untouched():
    return Training().state()


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def fail():
    raise RuntimeError("not again")


def test_the_documented_calls_are_made_and_have_no_effect():
    training = Training()
    profile = powerbench.profile(training.step, model=training.model, device="sim", calls=1)
    assert _calls[0] == profile.step_calls == 9 + 12 * 1
    assert training.state() == untouched()
    rows = profile.operators.set_index("name")
    assert rows.energy_j["powerbench_tests.jitter"] > 0
    assert not profile.operators.energy_j.isna().any()
    assert "were put back. A data loader's place" in " ".join(str(profile).split())
    assert "Sequential.1" in set(profile.modules.query("phase == 'backward'").name)


@pytest.mark.parametrize("call", [4, 7, PLAIN_CALLS])
def test_ctrl_c_lets_the_step_end(call, tmp_path):
    handler, training = signal.getsignal(signal.SIGINT), Training(lambda at: at == call and ctrl_c())
    with pytest.raises(KeyboardInterrupt):
        powerbench.profile(training.step, device="sim", calls=1, out=tmp_path / "run")
    assert _calls[0] == call
    assert training.state() == untouched()
    assert signal.getsignal(signal.SIGINT) is handler
    if call > 4:
        assert not (stopped := powerbench.load(tmp_path / "run")).complete
        assert (stopped.step_energy_j, stopped.operators.empty, "INCOMPLETE" in str(stopped)) == (None, True, True)


def test_ctrl_c_in_a_replay_puts_the_generators_back():
    training = Training()
    _in_replays[:] = [ctrl_c, lambda: None]
    with pytest.raises(KeyboardInterrupt):
        powerbench.profile(training.step, device="sim", calls=1)
    assert training.state() == untouched()


def test_a_replay_that_fails_is_a_named_row():
    training = Training()
    _in_replays[:] = [fail, lambda: None]
    profile = powerbench.profile(training.step, device="sim", calls=1)
    assert training.state() == untouched()
    row = profile.operators.set_index("name").loc["powerbench_tests.jitter"]
    assert (row.calls, np.isnan(row.energy_j), row["flags"]) == (1, True, ("not-replayed",))
    assert "not again" in " ".join(str(profile).split())


def test_an_error_of_the_step_comes_through_and_leaves_nothing_watching():
    training = Training(lambda at: at == PLAIN_CALLS and fail())
    with pytest.raises(RuntimeError, match="not again"):
        powerbench.profile(training.step, device="sim", calls=1)
    assert training.state() == untouched()
    assert (torch._C._len_torch_dispatch_stack(), torch.is_grad_enabled()) == (0, True)


def test_a_second_ctrl_c_stops_a_step_at_once():
    training = Training(lambda _: (ctrl_c(), ctrl_c()))
    with pytest.raises(KeyboardInterrupt):
        powerbench.profile(training.step, device="sim")
    assert _calls[0] == 0
    assert training.state() == untouched()


def test_no_ctrl_c_cuts_the_restoring_short(monkeypatch):
    training, write_back = Training(), ByteStore.write_back
    monkeypatch.setattr(ByteStore, "write_back", lambda *arguments: (ctrl_c(), ctrl_c(), write_back(*arguments)))
    with pytest.raises(KeyboardInterrupt):
        powerbench.profile(training.step, device="sim", calls=1)
    assert training.state() == untouched()


def test_a_refusal_after_the_first_calls_leaves_the_model_as_it_was():
    training = Training()
    with pytest.raises(powerbench.PowerbenchError, match="returns a function"):
        powerbench.profile(lambda: training.step() or fail, device="sim")
    assert _calls[0] == 1
    assert training.state() == untouched()


def test_with_little_memory_the_copies_go_to_a_file(monkeypatch):
    monkeypatch.setattr("powerbench.profiler.byte_store.free_host_bytes", lambda: 0)
    monkeypatch.setattr("powerbench.profiler.byte_store._CHUNK_BYTES", 10)
    training = Training()
    powerbench.profile(training.step, device="sim", calls=1)
    assert training.state() == untouched()

    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: open("/dev/full", "w+b"))  # noqa: SIM115
    with pytest.raises(powerbench.PowerbenchError, match=r"No space left.*Set TMPDIR"):
        powerbench.profile(training.step, device="sim", calls=1)
    assert _calls[0] == 0


@pytest.mark.parametrize(
    ("batches", "calls", "cure"),
    [
        (2, None, "after 2 calls, and this profile needs batches for at least 21. Give"),
        (20, 1, "after 20 calls, and this profile needs batches for 21. Give"),
        (30, 5, r"after 30 calls, and this profile needs batches for 69. With calls=1 \(--calls 1\) it needs 21"),
    ],
)
def test_a_loader_that_runs_out_is_told_how_many_batches_are_needed(batches, calls, cure):
    model, loader = torch.nn.BatchNorm1d(4), torch.utils.data.DataLoader(torch.randn(2 * batches, 4), batch_size=2)
    stream = iter(loader)
    with pytest.raises(powerbench.PowerbenchError, match=cure):
        powerbench.profile(lambda: model(next(stream)), device="sim", calls=calls)
    assert model.num_batches_tracked == 0


def test_as_many_batches_as_it_asks_for_are_enough():
    stream = iter(torch.utils.data.DataLoader(torch.randn(69, 4)))
    powerbench.profile(lambda: next(stream).exp(), device="sim", calls=5)
    assert next(stream, None) is None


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
