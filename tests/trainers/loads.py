"""What the tests' models do to the simulated card, and what a callback must then log."""

import json
import subprocess
import sys
from pathlib import Path

from powerbench.sim.gpu import AWAKE_W
from tests.support import environment

BATCH_S, BATCH_W = 0.25, AWAKE_W + 400
EVALUATION_S, EVALUATION_W = 1.5, AWAKE_W + 100
CHECKPOINT_S = 2.0
QUEUED_S = 1.0
"""The host runs this far ahead of the GPU. A checkpoint's total lacks what is still in the queue."""
LENGTHS = (3, 8, 5, 4)
"""The tokens of a batch's rows, which are padded to the longest."""
TOKENS = sum(LENGTHS)


def rows(batches):
    """Return the rows of so many batches."""
    import torch

    masks = [(torch.arange(max(LENGTHS)) < length).long() for length in LENGTHS * batches]
    return [{"input_ids": 7 * mask, "attention_mask": mask, "labels": 7 * mask} for mask in masks]


def queue_batch(driver, is_training):
    """Queue a batch's work, and wait only if the queue is full."""
    seconds, watts = (BATCH_S, BATCH_W) if is_training else (EVALUATION_S, EVALUATION_W)
    driver.launch(seconds, watts - AWAKE_W)
    driver.gpu.clock.sleep(driver._busy_until_s[0] - driver.gpu.now_s() - QUEUED_S)


def write_checkpoint(driver):
    """Wait for the GPU, and leave it idle for as long as a checkpoint takes."""
    driver.gpu.clock.sleep(max(driver._busy_until_s[0] - driver.gpu.now_s(), 0) + CHECKPOINT_S)


def scalars(folder):
    """Return the steps and values that TensorBoard reads under each tag."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (file,) = Path(folder).rglob("events.out.tfevents.*")
    events = EventAccumulator(str(file)).Reload()
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def run_ranks(*arguments, watts):
    """Run a job on stand-ins for cards of these powers, and return the numbers that it left in metrics.json."""
    env = environment(cards=[{"watts": card_w} for card_w in watts], OMP_NUM_THREADS="1")
    done = subprocess.run([sys.executable, *map(str, arguments)], env=env, capture_output=True, text=True)
    assert (done.returncode, "powerbench:" in done.stderr) == (0, False), done.stderr
    return json.loads(Path("metrics.json").read_text())
