"""What the callbacks share, without a trainer."""

from importlib import import_module
from importlib.util import find_spec

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

from powerbench import PowerbenchError
from powerbench.core.energy import Energy
from powerbench.sim.gpu import AWAKE_W
from tests.support import python

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="no PyTorch")


def shared(name):
    """Import a module only once a test needs it, since it loads PyTorch."""
    return import_module(f"powerbench.trainers.{name}")


def new_meter(count=None, replicas=1):
    options = shared("options").CallbackOptions.checked(None, 0, count, interval_s=2)
    return shared("training_meter").TrainingMeter(options, (), first_step=0, state=None, replicas=replicas)


def test_joules_and_tokens_are_of_the_same_work_however_far_the_host_runs_ahead(driver):
    meter, clock, logged = new_meter(lambda tokens: {"tokens": tokens}), driver.gpu.clock, []
    for step in range(120):
        tokens = 100 * (1 + step // 7 % 4)
        before_ns = clock.now_ns()
        meter.begin_batch(tokens)
        driver.launch(tokens / 1000, 400, host_s=0)
        meter.end_step()
        logged.append(meter.new_metrics())
        meter.state()
        assert clock.now_ns() == before_ns, "the loop has waited"
        clock.sleep(0.1 if step < 40 else 0.3)
    per_token_j = [metrics["energy/j_per_tokens"] for metrics in [*logged, meter.finish()] if metrics]
    assert (len(per_token_j) > 5, driver.waits) == (True, 0)
    assert per_token_j == approx([(AWAKE_W + 400) / 1000] * len(per_token_j), rel=0.01)


def test_a_unit_that_some_batches_could_not_count_is_left_out(driver, caplog):
    meter = new_meter(lambda batch: {"tokens": 1 / (batch % 3)})
    for batch in range(1, 8):
        meter.begin_batch(batch)
        driver.launch(0.5, 400)
        meter.end_step()
    metrics = meter.finish()
    assert ("energy/j_per_tokens" in metrics, metrics["energy/j_per_steps"]) == (False, approx(260, rel=0.02))
    assert (len(caplog.records), "ZeroDivisionError" in caplog.text) == (1, True)


def test_ranks_that_are_given_the_same_batch_share_its_count(driver):
    meter = new_meter(lambda _: {"tokens": 100}, replicas=4)
    meter.begin_batch(0)
    driver.launch(1, 400)
    meter.end_step()
    metrics = meter.finish()
    assert metrics["energy/total_j"] / metrics["energy/j_per_tokens"] == approx(25)


def test_a_fault_of_the_meter_does_not_stop_training(driver, monkeypatch, caplog):
    meter = new_meter(lambda _: {"tokens": 1})
    monkeypatch.setattr(shared("collector").IntervalCollector, "_work_out", lambda *_: 1 / 0)
    for _ in range(20):
        meter.begin_batch(0)
        driver.gpu.clock.sleep(0.5)
        meter.end_step()
    assert (meter.finish(), len(caplog.records), "training goes on" in caplog.text) == ({}, 1, True)


def test_what_a_batch_counts():
    import torch

    count_batch = shared("work").count_batch
    ids, images = torch.ones(2, 5), torch.ones(6, 3, 4, 4)
    assert count_batch({"input_ids": ids}) == {"tokens": 10}
    assert count_batch({"input_ids": ids, "attention_mask": torch.tensor([[1, 1, 2, 2, 0]] * 2)}) == {"tokens": 8}
    assert count_batch(images) == count_batch([images, torch.ones(6), torch.tensor(1), "name"]) == {"samples": 6}
    assert count_batch([images, ids]) == count_batch((list(images), [{}] * 6)) == {}


@given(st.lists(st.tuples(st.floats(0.01, 3), st.sampled_from("ab")), min_size=1, max_size=4), st.integers(1, 70))
def test_ranks_that_disagree_on_the_time_still_count_every_joule_and_token_once(ranks, steps):
    intervals, work = shared("intervals"), shared("work")
    train = intervals.TrainerPhase.TRAIN
    by_rank = []
    for step_s, gpu in ranks:
        ends = [step for step in range(1, steps) if intervals.ends_interval(step, step_s, 2.0)]
        by_rank.append([])
        for start, end in zip([0, *ends], [*ends, None], strict=True):
            length = (end or steps) - start
            counted = work.CountedWork(length / len(ranks), length, {"tokens": 10 * length})
            by_rank[-1].append(intervals.StepInterval({gpu: {train: Energy(length, 7 * length)}}, counted, end))
    fewest, taken = min(map(len, by_rank)), []
    while (interval := intervals.take_common(by_rank)) is not None:
        taken.append(interval)
        assert interval.energy(train).energy_j == approx(7 * len({gpu for _, gpu in ranks}) * interval.work.steps)
        assert interval.work.amounts == {"tokens": approx(10 * len(ranks) * interval.work.steps)}
    assert (len(taken), sum(interval.work.steps for interval in taken)) == (fewest, approx(steps))


def test_the_default_is_the_device_that_the_model_is_on():
    code = """
import torch
from powerbench.trainers.devices import training_targets
def measured(*names):
    try:
        return ",".join(target.id for target in training_targets(None, set(map(torch.device, names))))
    except Exception as error:
        return type(error).__name__
print(measured("cpu"), measured("cuda", "cuda:0", "cpu"), measured("cuda:0", "cuda:2"), measured("mps"))
"""
    assert python(code, cards=[{}, {}, {}]) == "cpu 0 0,2 SensorError"


@pytest.mark.parametrize("wrong", [{"interval_s": 0}, {"interval_s": "5"}, {"count": "tokens"}, {"device": []}])
def test_a_wrong_argument_is_refused_before_training(wrong):
    with pytest.raises(PowerbenchError, match=next(iter(wrong))):
        shared("options").CallbackOptions.checked(
            **{"out": None, "device": None, "count": None, "interval_s": 5} | wrong
        )
