"""Counts the tokens or samples in a trainer's batches, without waiting for the GPU that holds them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from powerbench.core.errors import PowerbenchError

STEPS = "steps"
CountFunction = Callable[[Any], Mapping[str, Any]]
"""Is given a batch, and returns the amount of each unit in it, as a number or a tensor of one element."""
_NOT_COPIED = torch.iinfo(torch.int64).min


def count_batch(batch: Any) -> dict[str, Any]:
    """Return a batch's tokens if it has `input_ids`, and else its samples. Return nothing if that is unclear."""
    if isinstance(batch, Mapping) and torch.is_tensor(ids := batch.get("input_ids")):
        mask: Any = batch.get("attention_mask")
        has_mask = torch.is_tensor(mask) and mask.shape == batch["input_ids"].shape
        return {"tokens": torch.count_nonzero(mask) if has_mask else torch.numel(ids)}
    # Tensors that lie deeper are often single samples, whose first dimension is something else.
    members = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, list | tuple) else [batch]
    sizes = {len(member) for member in members if torch.is_tensor(member) and member.ndim}
    return {"samples": sizes.pop()} if len(sizes) == 1 else {}


@dataclass(frozen=True)
class CountedWork:
    """The work of some batches, on one rank or on several."""

    steps: float = 0.0
    batches: int = 0
    amounts: dict[str, float] = field(default_factory=dict)
    """The amount of each unit that every one of the batches counted."""

    @staticmethod
    def total(parts: Iterable["CountedWork"]) -> "CountedWork":
        """Add up some work. A unit that some batches lack is dropped, since their joules would be charged to it."""
        parts = list(parts)
        counted = [part.amounts for part in parts if part.batches]
        units = [unit for unit in counted[0] if all(unit in amounts for amounts in counted)] if counted else []
        return CountedWork(
            steps=sum(part.steps for part in parts),
            batches=sum(part.batches for part in parts),
            amounts={unit: sum(amounts[unit] for amounts in counted) for unit in units},
        )


class BatchCounter:
    """Collects one window's work. Amounts that are tensors stay on their device until the window ends."""

    def __init__(self) -> None:
        self.steps = 0
        self._batches = 0
        self._batches_by_unit = Counter[str]()
        self._numbers = defaultdict[str, float](float)
        self._tensors = defaultdict[str, list[Any]](list)
        self._copies: dict[str, Any] = {}

    def add_batch(self, amounts: Mapping[str, Any]) -> None:
        """Add the amounts of one batch."""
        self._batches += 1
        for unit, amount in amounts.items():
            if unit == STEPS:
                raise PowerbenchError("the callback counts `steps` itself. Give the unit another name.")
            if not torch.is_tensor(amount):
                self._numbers[unit] += float(amount)
            elif amount.numel() == 1:
                self._tensors[unit].append(amount.detach().reshape(()) if amount.ndim or amount.grad_fn else amount)
            else:
                raise PowerbenchError(f"the count of {unit} must be one number, not a tensor of {amount.numel()}")
            self._batches_by_unit[unit] += 1

    def start_copies(self) -> None:
        """Queue the sum of each unit's tensors, and its copy to the host."""
        for unit, tensors in self._tensors.items():
            stacked = torch.stack(tensors)
            total = stacked.sum(dtype=torch.float64 if stacked.is_floating_point() else torch.int64)
            # Only a copy to pinned memory is sure not to wait.
            copy = torch.full((), _NOT_COPIED, dtype=total.dtype, device="cpu", pin_memory=total.is_cuda)
            self._copies[unit] = copy.copy_(total, non_blocking=total.is_cuda)
        self._tensors.clear()

    @property
    def has_arrived(self) -> bool:
        """Whether the copies are done. Asking CUDA that, from another thread, could break the capture of a graph."""
        return all(copy.item() != _NOT_COPIED for copy in self._copies.values())

    def work(self, ranks: int, replicas: int) -> CountedWork:
        """Return this rank's share of the work: `ranks` take each step together, and `replicas` get the same batch."""
        amounts = {
            unit: (self._numbers[unit] + float(self._copies.get(unit, 0))) / replicas
            for unit, batches in self._batches_by_unit.items()
            if batches == self._batches
        }
        return CountedWork(self.steps / ranks, self._batches, amounts)
