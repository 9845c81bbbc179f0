"""The callback in Lightning's real trainer."""

import pickle
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import pytest
from pytest import approx  # noqa: PT013

import powerbench
from powerbench.meter.meter import METER
from powerbench.sim.gpu import AWAKE_W
from tests.trainers import loads
from tests.trainers.loads import BATCH_S, BATCH_W, CHECKPOINT_S, EVALUATION_S, EVALUATION_W, TOKENS

ABSENT = [name for name in ("torch", "lightning", "tensorboard") if not find_spec(name)]
pytestmark = pytest.mark.skipif(bool(ABSENT), reason=f"no {', '.join(ABSENT)}")
STEP_J = 2 * BATCH_S * BATCH_W


@pytest.fixture
def job():
    return import_module("tests.trainers.lightning_job")


@pytest.fixture
def model(job, driver):
    return job.Model(partial(loads.queue_batch, driver), partial(loads.write_checkpoint, driver))


def checkpoints(job, steps):
    return job.lightning.pytorch.callbacks.ModelCheckpoint("saved", "{step}", every_n_train_steps=steps, save_top_k=-1)


def test_tensorboard_gets_the_true_joules_with_validation_in_the_middle_of_a_step(job, model, driver):
    logger = job.lightning.pytorch.loggers.TensorBoardLogger("out")
    callbacks = checkpoints(job, 22), job.EnergyCallback(interval_s=3)
    job.new_trainer(*callbacks, logger=logger, max_steps=48, val_check_interval=21, limit_val_batches=1).fit(model)

    logged = {tag: [value for _, value in points] for tag, points in loads.scalars("out").items()}
    entries = len(logged["energy/total_j"])
    assert entries >= 6
    assert logged["energy/j_per_tokens"] == approx([STEP_J / (2 * TOKENS)] * entries, rel=0.01)
    assert logged["energy/j_per_steps"] == approx([STEP_J] * entries, rel=0.01)
    assert logged["energy/power_w"] == approx([BATCH_W] * entries, rel=0.01)
    evaluation_j, checkpoint_j = 3 * EVALUATION_S * EVALUATION_W, 2 * CHECKPOINT_S * AWAKE_W
    assert logged["energy/evaluation_j"][-1] == approx(evaluation_j, rel=0.03)
    assert logged["energy/checkpoint_j"][-1] == approx(checkpoint_j, rel=0.03)
    assert logged["energy/total_j"][-1] == approx(48 * STEP_J + evaluation_j + checkpoint_j, rel=0.005)
    assert driver.waits == 0


def test_the_total_carries_on_from_a_checkpoint_and_not_into_a_new_training(job, model):
    callback = job.EnergyCallback()
    job.new_trainer(callback, checkpoints(job, 32), max_steps=40).fit(model)
    job.new_trainer(callback, max_steps=48).fit(model, ckpt_path="saved/step=32.ckpt")
    assert callback.metrics["energy/total_j"] == approx(48 * STEP_J - loads.QUEUED_S * BATCH_W, rel=0.01)
    job.new_trainer(callback, max_steps=8).fit(model)
    assert callback.metrics["energy/total_j"] == approx(8 * STEP_J, rel=0.01)


def test_an_error_reaches_the_user_and_leaves_a_failed_run(job):
    def fail(_):
        if trainer.global_step == 2:
            pickle.loads(pickle.dumps((trainer.save_checkpoint, trainer.callbacks)))
            raise OSError("a link went down")

    trainer = job.new_trainer(job.EnergyCallback("run", device="sim"), max_steps=5)
    model = job.Model(Unpickled(fail))
    with pytest.raises(OSError, match="a link went down"):
        trainer.fit(model)
    run = powerbench.load("run")
    assert (run.complete, "a link went down" in str(run), METER.unfinished) == (False, True, set())
    assert "save_checkpoint" not in vars(trainer)


class Unpickled:
    """A function that a pickle leaves out."""

    def __init__(self, function):
        self.function = function

    def __call__(self, argument):
        self.function(argument)

    def __reduce__(self):
        return int, ()


@pytest.mark.parametrize(("strategy", "watts"), [("ddp_spawn", [250]), ("ddp", [100, 300])])
def test_two_ranks_count_each_gpu_once(job, strategy, watts):
    metrics = loads.run_ranks(job.__file__, strategy, watts=watts)
    assert metrics["energy/power_w"] == approx(sum(watts), rel=0.03)
    assert metrics["energy/j_per_steps"] / metrics["energy/j_per_tokens"] == approx(4 * TOKENS)
    run = powerbench.load("run")
    totals = run.window_totals.set_index("name")
    assert (run.complete, totals.count_tokens["train"], totals.count_steps["train"]) == (True, 96 * TOKENS, 24)
    # On a GPU that ranks share, the run has the time in which any of them had a window open.
    assert totals.energy_j["train"] == approx(metrics["energy/total_j"], rel=0.01 if len(watts) == 2 else 0.25)
