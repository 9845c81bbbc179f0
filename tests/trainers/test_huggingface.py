"""The callback in Hugging Face's real trainer."""

import json
import pickle
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
from pytest import approx  # noqa: PT013

import powerbench
from powerbench.meter.meter import METER
from powerbench.sim.gpu import AWAKE_W
from tests.support import wait_until
from tests.trainers import loads
from tests.trainers.loads import BATCH_S, BATCH_W, CHECKPOINT_S, EVALUATION_S, EVALUATION_W, TOKENS

ABSENT = [name for name in ("torch", "transformers", "accelerate", "tensorboard") if not find_spec(name)]
pytestmark = pytest.mark.skipif(bool(ABSENT), reason=f"no {', '.join(ABSENT)}")
STEP_J = 2 * BATCH_S * BATCH_W


@pytest.fixture
def job():
    return import_module("tests.trainers.huggingface_job")


@pytest.fixture
def on_card(job, driver):
    """A function that makes a trainer whose work is done on the simulated card."""
    work = {"on_batch": partial(loads.queue_batch, driver), "on_checkpoint": partial(loads.write_checkpoint, driver)}
    return lambda callback, **arguments: job.new_trainer(callback, **work, **arguments)


def test_tensorboard_and_the_stored_run_get_the_true_joules_of_each_phase(job, on_card, driver):
    schedule = {"eval_strategy": "steps", "eval_steps": 13, "save_strategy": "steps", "save_steps": 22}
    trainer = on_card(job.EnergyCallback("run", interval_s=3), max_steps=52, report_to="tensorboard", **schedule)
    summary = trainer.train().metrics

    logged = {tag: [value for _, value in points] for tag, points in loads.scalars("out").items()}
    entries = len(logged["train/energy/total_j"])
    assert entries >= 6
    assert logged["train/energy/j_per_tokens"] == approx([STEP_J / (2 * TOKENS)] * entries, rel=0.01)
    assert logged["train/energy/j_per_steps"] == approx([STEP_J] * entries, rel=0.01)
    assert logged["train/energy/power_w"] == approx([BATCH_W] * entries, rel=0.01)
    evaluation_j, checkpoint_j = 4 * EVALUATION_S * EVALUATION_W, 3 * CHECKPOINT_S * AWAKE_W
    assert summary["energy/evaluation_j"] == approx(evaluation_j, rel=0.03)
    assert summary["energy/checkpoint_j"] == approx(checkpoint_j, rel=0.03)
    assert summary["energy/total_j"] == approx(52 * STEP_J + evaluation_j + checkpoint_j, rel=0.005)
    assert driver.waits == 1, "only the end of the recording waits for the GPU"

    run = powerbench.load("run")
    totals = run.window_totals.set_index("name")
    assert (run.complete, totals.count_tokens["train"], totals.count_steps["train"]) == (True, 104 * TOKENS, 52)
    assert totals.j_per_tokens["train"] == approx(summary["energy/j_per_tokens"], rel=0.003)
    assert not {"log", "evaluate", "training_step", "_save_checkpoint"} & vars(trainer).keys()


def test_the_total_carries_on_from_a_checkpoint(job, on_card):
    on_card(job.EnergyCallback(), max_steps=40, save_strategy="steps", save_steps=40).train()
    assert json.loads(Path("out/checkpoint-40/trainer_state.json").read_text())["stateful_callbacks"]["powerbench"]
    resumed = on_card(job.EnergyCallback(), max_steps=50, restore_callback_states_from_checkpoint=True)
    summary = resumed.train(resume_from_checkpoint=True).metrics
    assert summary["energy/total_j"] == approx(50 * STEP_J - loads.QUEUED_S * BATCH_W, rel=0.01)
    assert 0 < summary["energy/estimated_j"] < 20 * STEP_J


def test_without_a_sensor_it_says_so_once_and_training_is_the_same(job, caplog):
    def losses(callback):
        trainer = job.new_trainer(callback, lambda _: None, max_steps=6, logging_steps=1)
        trainer.train()
        assert not [key for entry in trainer.state.log_history for key in entry if "energy" in key]
        return [entry.get("loss") for entry in trainer.state.log_history]

    assert losses(job.EnergyCallback(interval_s=0.001)) == losses(None)
    (warning,) = [record.getMessage() for record in caplog.records if record.name == "powerbench"]
    assert "no readable sensor" in warning


def test_ctrl_c_leaves_a_failed_run_and_a_trainer_that_can_train_again(job):
    callback = job.EnergyCallback("run", device="sim")

    def interrupt(_):
        if trainer.state.global_step == 2 and not Path("interrupted").exists():
            pickle.dumps(callback)
            Path("interrupted").touch()
            raise KeyboardInterrupt

    trainer = job.new_trainer(callback, interrupt, max_steps=3)
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    wait_until(lambda: "log" not in vars(trainer) and not METER._recorded)
    assert not METER.unfinished
    assert trainer.train().metrics["energy/simulated"] == 1
    run = powerbench.load("run")
    assert (run.complete, list(run.window_totals.count_steps)) == (False, [2])


def test_two_ranks_add_up_their_gpus_and_both_keep_a_checkpoint_apart(job):
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
    ]
    metrics = loads.run_ranks(*torchrun, "--local-addr=127.0.0.1", job.__file__, watts=[100, 300, 1000])
    assert metrics["energy/power_w"] == approx(400, rel=0.03)
    assert metrics["energy/j_per_steps"] / metrics["energy/j_per_tokens"] == approx(4 * TOKENS)
    assert metrics["energy/checkpoint_j"] > 0.95 * 3 * 400
    run = powerbench.load("run")
    totals = run.window_totals.set_index("name")
    assert (run.complete, totals.count_tokens["train"], totals.count_steps["train"]) == (True, 96 * TOKENS, 24)
    assert totals.energy_j.sum() == approx(metrics["energy/total_j"], rel=0.01)
