"""Saves the state that a step can reach before its first call, and puts it back after the profile."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager

import torch

from powerbench.profiler.byte_store import ByteStore
from powerbench.profiler.generators import save_generators
from powerbench.profiler.reach import living, reachable_from
from powerbench.profiler.saved_objects import save_objects
from powerbench.profiler.saved_tensors import SavedTensors, Undo
from powerbench.profiler.torch_internals import plain_tensor_methods, version_of, wait_for_gpus, weak_tensor
from powerbench.profiler.user_step import UserStep
from powerbench.usercode.errors import failure_of

_LOG = logging.getLogger("powerbench")


@contextmanager
def restoring_state(step: UserStep, model: object) -> Iterator[None]:
    """Leave the state that the step and the model lead to as it was, however the block ends."""
    with closing(ByteStore()) as store:
        with _handling_tensors():
            undos = _save(step.function, model, store)
        try:
            yield
        finally:
            with step.deferring_ctrl_c(times=float("inf")), _handling_tensors():
                _undo_all(undos)


@contextmanager
def _handling_tensors() -> Iterator[None]:
    """Have tensors act the same whatever their subclass, and whichever modes the caller has set."""
    with torch.inference_mode(False), torch.no_grad(), plain_tensor_methods():
        yield


def _save(function: object, model: object, store: ByteStore) -> list[Undo]:
    """Save all the state that can be reached, and return the functions that put it back, in their order."""
    wait_for_gpus()
    reached = reachable_from(function, model)
    tensors = SavedTensors(store)
    for value in reached:
        if issubclass(type(value), torch.Tensor):
            tensors.add(value)
    return [
        wait_for_gpus,
        *save_objects(reached),
        *tensors.undos(),
        *save_generators(reached),
        # Inside `autocast`, PyTorch would go on using its casts of the trained weights.
        torch.clear_autocast_cache,
        wait_for_gpus,
        _check_of_other_parameters(set(map(id, reached))),
    ]


def _check_of_other_parameters(saved_ids: set[int]) -> Undo:
    """Return a function that warns if parameters which were not saved have changed."""
    others = (parameter for parameter in living(torch.nn.Parameter) if id(parameter) not in saved_ids)
    versions = [(weak_tensor(parameter), version_of(parameter)) for parameter in others]

    def warn_of_changes() -> None:
        """Count the parameters that were written to, and warn if there are any."""
        changed = sum((now := parameter()) is not None and version_of(now) != old for parameter, old in versions)
        if changed:
            _LOG.warning(
                "powerbench: %d parameters changed during the profile and were not put back, since the step's code "
                "does not lead to them. If the step trains them, have it name its model and its optimizer.",
                changed,
            )

    return warn_of_changes


def _undo_all(undos: list[Undo]) -> None:
    """Call each function, also after one has failed. Warn of failures, since raising would hide the step's error."""
    reasons = []
    for undo in undos:
        try:
            undo()
        except Exception as error:
            reasons.append(failure_of("", error).reason)
    if reasons:
        _LOG.warning("powerbench: some of the step's state could not be put back after the profile: %s", reasons[0])
