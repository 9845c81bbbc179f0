"""Passes messages between a job's ranks through the key-value store that `torch.distributed` has already set up.

A collective would wait for the GPU, and would hang the job if a rank had failed or had no callback.
"""

import itertools
import os
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
import torch.distributed as distributed

from powerbench.core.clock import NS, HostClock

_Message = TypeVar("_Message")
_POLL_S = 0.01
_trainings = itertools.count()


class Ranks:
    """This process's place among the ranks of one training. Without `torch.distributed`, it is the only one."""

    def __init__(self, first_step: int) -> None:
        is_distributed = distributed.is_available() and distributed.is_initialized()
        self.rank: int = distributed.get_rank() if is_distributed else 0
        self.size: int = distributed.get_world_size() if is_distributed else 1
        self._store: Any = None
        if self.size > 1:
            # The store outlives a training, and under torchrun even the workers.
            restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
            prefix = f"powerbench/{restarts}/{next(_trainings)}/{first_step}"
            self._store = distributed.PrefixStore(prefix, distributed.distributed_c10d._get_default_store())

    def post(self, topic: str, message: object = None) -> None:
        """Leave this rank's message on a topic."""
        self._store.set(f"{topic}/{self.rank}", msgspec.json.encode(message))

    def have_posted(self, topic: str, ranks: Sequence[int], wait_s: float = 0.0) -> bool:
        """Return whether all these ranks have posted on a topic, or do so within `wait_s`."""
        clock = HostClock()
        until_ns = clock.now_ns() + wait_s * NS
        # The store's own wait would keep PyTorch's threads from using it meanwhile.
        while not self._store.check([f"{topic}/{rank}" for rank in ranks]):
            if clock.now_ns() >= until_ns:
                return False
            clock.sleep(_POLL_S)
        return True

    def read(self, topic: str, rank: int, kind: type[_Message]) -> _Message:
        """Return a message that a rank has posted."""
        return msgspec.json.decode(self._store.get(f"{topic}/{rank}"), type=kind)

    def remove(self, topic: str, rank: int) -> None:
        """Remove a message, so that the store does not grow with the job's length."""
        self._store.delete_key(f"{topic}/{rank}")
