"""`EnergyCallback` for the `Trainer` of Hugging Face's transformers. docs/trainers.md describes what it logs."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from types import FrameType
from typing import Any

import torch
from transformers import Trainer, TrainerCallback  # type: ignore[import-not-found, unused-ignore]

from powerbench.core.errors import PowerbenchError
from powerbench.meter.targets import Devices
from powerbench.trainers.intervals import TrainerPhase
from powerbench.trainers.options import INTERVAL_S, CallbackOptions
from powerbench.trainers.training_meter import STATE_KEY, TrainingMeter
from powerbench.trainers.work import CountFunction
from powerbench.trainers.wrapping import wrapped

__all__ = ["EnergyCallback"]


class EnergyCallback(TrainerCallback):  # type: ignore[misc, unused-ignore]
    """Adds joules a token, joules a step, watts and the total joules to a `Trainer`'s logs.

    Args:
        out: A new folder in which to store the training as a run, for `powerbench show`. By default none is stored.
        device: The GPUs that this rank measures, as in `powerbench.measure`. The default is those that it trains on.
        count: A function of a batch that returns its work, such as `{"tokens": 4096}`. By default a batch counts its
            `input_ids` without padding, or else its samples.
        interval_s: The least seconds of training between two results.

    Attributes:
        metrics: On rank 0, the numbers that were logged last. After training, they are those of the whole of it.

    Example:
        >>> Trainer(model, arguments, train_dataset=dataset, callbacks=[EnergyCallback()]).train()
    """

    def __init__(
        self,
        out: str | os.PathLike[str] | None = None,
        *,
        device: Devices = None,
        count: CountFunction | None = None,
        interval_s: float = INTERVAL_S,
    ) -> None:
        self.metrics: dict[str, float] = {}
        self._options = CallbackOptions.checked(out, device, count, interval_s)
        self._meter: TrainingMeter | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_meter": None}

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Start to meter, and wrap four of the trainer's methods until training ends.

        A callback is shown no batch, is not told when an evaluation or a checkpoint begins, and gets the logs only
        after TensorBoard and the other loggers have written them.
        """
        if self._meter is not None:
            self._meter.abandon()
        trainer, is_training = _calling_trainer()
        devices = {args.device, *(parameter.device for parameter in trainer.model.parameters())}
        if args.n_gpu > 1:
            devices |= {torch.device(args.device.type, index) for index in range(args.n_gpu)}
        self.metrics = {}
        self._meter = meter = TrainingMeter(
            self._options,
            devices,
            first_step=state.global_step,
            state=state.stateful_callbacks.get(STATE_KEY),
            replicas=_replicas(trainer),
            is_training=is_training,
        )
        wrappers = {
            "training_step": partial(_training_step, meter),
            "evaluate": partial(_evaluate, meter),
            "_save_checkpoint": partial(_save_checkpoint, meter, trainer),
            "log": partial(self._log, meter),
        }
        for name, wrapper in wrappers.items():
            meter.exits.enter_context(wrapped(trainer, name, wrapper))

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Charge training with the start of the data loader."""
        if self._meter is not None:
            self._meter.enter(TrainerPhase.TRAIN)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Count an optimizer step."""
        if self._meter is not None:
            self._meter.end_step()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """End the metering, if the trainer's summary has not done so."""
        if self._meter is not None:
            self.metrics = self._meter.finish() or self.metrics
            self._meter = None

    def _log(self, meter: TrainingMeter, log: Callable[..., Any], logs: Any, *args: Any, **kwargs: Any) -> Any:
        """Add the newest numbers to an entry with the training loss, and those of the whole training to the summary."""
        is_summary = "train_loss" in logs and "train_runtime" in logs
        if metrics := meter.finish() if is_summary else meter.new_metrics() if "loss" in logs else {}:
            self.metrics = metrics
            logs.update(metrics)
        return log(logs, *args, **kwargs)


def _training_step(
    meter: TrainingMeter, training_step: Callable[..., Any], model: Any, inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    """Count a batch, and train on it."""
    meter.begin_batch(inputs)
    return training_step(model, inputs, *args, **kwargs)


def _evaluate(meter: TrainingMeter, evaluate: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Evaluate in a window of its own."""
    meter.enter(TrainerPhase.EVALUATION)
    return evaluate(*args, **kwargs)


def _save_checkpoint(meter: TrainingMeter, trainer: Any, save: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Save a checkpoint in a window of its own, with the totals in its trainer_state.json."""
    meter.enter(TrainerPhase.CHECKPOINT)
    trainer.state.stateful_callbacks[STATE_KEY] = meter.state()
    # A checkpoint that the trainer did not schedule, as on a signal, may be one rank's alone.
    with meter.checkpointing_together(trainer.state.global_step) if trainer.control.should_save else nullcontext():
        return save(*args, **kwargs)


def _replicas(trainer: Any) -> int:
    """Return how many ranks are given the same batch, by tensor and context parallelism."""
    replicas = 1
    for name in ("get_tp_size", "get_cp_size"):
        replicas *= getattr(trainer, name)() if hasattr(trainer, name) else 1
    return replicas


def _calling_trainer() -> tuple[Any, Callable[[], bool]]:
    """Return the trainer that is calling a hook, and a function that tells any thread whether it is still training.

    Hooks are not given their trainer, and none is called on an error or on Ctrl-C. So both are read from the stack.
    """
    for frame in _outward(sys._getframe()):
        if isinstance(trainer := frame.f_locals.get("self"), Trainer):
            break
    else:
        raise PowerbenchError("this EnergyCallback works only in a transformers.Trainer")
    # Holding the frame itself would keep its tensors alive after an error.
    thread, code = threading.get_ident(), frame.f_code
    return trainer, lambda: any(caller.f_code is code for caller in _outward(sys._current_frames().get(thread)))


def _outward(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield a frame and then those of its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back
