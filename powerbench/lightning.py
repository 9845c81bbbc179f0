"""`EnergyCallback` for the `Trainer` of PyTorch Lightning. docs/trainers.md describes what it logs."""

import inspect
import os
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from powerbench.meter.targets import Devices
from powerbench.trainers.intervals import TrainerPhase
from powerbench.trainers.options import INTERVAL_S, CallbackOptions
from powerbench.trainers.training_meter import STATE_KEY, TrainingMeter
from powerbench.trainers.work import CountFunction
from powerbench.trainers.wrapping import wrapped

# Lightning is published under two names, and the trainer of either takes the callbacks of the other.
if TYPE_CHECKING or find_spec("lightning") or not find_spec("pytorch_lightning"):
    from lightning.pytorch import Callback  # type: ignore[import-not-found, unused-ignore]
else:
    from pytorch_lightning import Callback

__all__ = ["EnergyCallback"]


class EnergyCallback(Callback):  # type: ignore[misc, unused-ignore]
    """Logs joules a token or a sample, joules a step, watts and the total joules to a `Trainer`'s loggers.

    Args:
        out: A new folder in which to store the training as a run, for `powerbench show`. By default none is stored.
        device: The GPUs that this rank measures, as in `powerbench.measure`. The default is those that it trains on.
        count: A function of a batch that returns its work, such as `{"tokens": 4096}`. By default a batch counts its
            `input_ids` without padding, or else its samples.
        interval_s: The least seconds of training between two results.

    Attributes:
        metrics: On rank 0, the numbers that were logged last. After training, they are those of the whole of it.

    Example:
        >>> Trainer(callbacks=[EnergyCallback()]).fit(model, loader)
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
        self._state: dict[str, float] | None = None
        """Between trainings, the totals that the next one carries on from."""
        self._step = 0
        self._sees_batches = True

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_meter": None}

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Start to meter. No hook tells that a checkpoint begins, so `save_checkpoint` is wrapped until the end."""
        self._abandon(None)
        data_parallel_ranks = (trainer.distributed_sampler_kwargs or {}).get("num_replicas", trainer.world_size)
        self.metrics = {}
        self._step = trainer.global_step
        # A step that takes the data loader's iterator draws its own batches.
        self._sees_batches = "dataloader_iter" not in inspect.signature(pl_module.training_step).parameters
        self._meter = meter = TrainingMeter(
            self._options,
            {trainer.strategy.root_device, *(parameter.device for parameter in pl_module.parameters())},
            first_step=trainer.global_step,
            state=self._state,
            replicas=max(trainer.world_size // data_parallel_ranks, 1),
        )
        meter.exits.enter_context(wrapped(trainer, "save_checkpoint", partial(_save_checkpoint, meter)))

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        """Charge training with the wait for an epoch's first batch."""
        if self._meter is not None:
            self._meter.enter(TrainerPhase.TRAIN)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        """Count a batch, before the model can change it."""
        if self._meter is not None:
            self._meter.begin_batch(batch if self._sees_batches else None)

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        """Count a step if any optimizer took one, and log the newest numbers if the trainer logs at this step."""
        if self._meter is not None and trainer.global_step != self._step:
            self._step = trainer.global_step
            self._meter.end_step()
            if trainer._logger_connector.should_update_logs:
                self._log(trainer, self._meter.new_metrics())

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        """Keep validation apart from training."""
        if self._meter is not None:
            self._meter.enter(TrainerPhase.EVALUATION)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        """Log the numbers of the whole training."""
        if self._meter is not None:
            metrics = self._meter.finish()
            self._state, self._meter = self._meter.state(), None
            self._log(trainer, metrics)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        """End the metering after an error or Ctrl-C."""
        self._abandon(exception)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Put the totals in a checkpoint."""
        checkpoint[STATE_KEY] = self._state if self._meter is None else self._meter.state()

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Take the totals from the checkpoint that training resumes from."""
        if trainer.state.fn == "fit":
            self._state = checkpoint.get(STATE_KEY)

    def _abandon(self, error: BaseException | None) -> None:
        """End a training that has not reached its end, if there is one."""
        if self._meter is not None:
            self._meter.abandon(error)
            self._state, self._meter = self._meter.state(), None

    def _log(self, trainer: Any, metrics: dict[str, float]) -> None:
        """Hand some numbers to each logger, at the step that Lightning's own monitors use."""
        if metrics:
            self.metrics = metrics
            for logger in trainer.loggers:
                logger.log_metrics(metrics, step=trainer.fit_loop.epoch_loop._batches_that_stepped)


def _save_checkpoint(meter: TrainingMeter, save: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Save a checkpoint in a window of its own. Lightning keeps all ranks in this call until it is written."""
    meter.enter(TrainerPhase.CHECKPOINT)
    return save(*args, **kwargs)
