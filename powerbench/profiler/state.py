"""Keeps the user's state whole: a step ends before Ctrl-C takes effect, and replays leave no generator moved."""

import random
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np
import torch


class UserStep:
    """Wraps the user's step function, to count its calls and to let each call end before Ctrl-C takes effect."""

    def __init__(self, function: Callable[[], object]) -> None:
        self.function = function
        self.calls = 0
        self._defers_ctrl_c = False
        self._has_deferred_ctrl_c = False
        self._previous_handler: Any = None

    def __call__(self) -> object:
        with self.uninterrupted():
            self.calls += 1
            return self.function()

    @contextmanager
    def handling_ctrl_c(self) -> Iterator[None]:
        """Take over Ctrl-C for the block, so that `uninterrupted` can defer it. Off the main thread it does nothing."""
        self._previous_handler = signal.getsignal(signal.SIGINT)
        if not callable(self._previous_handler) or threading.current_thread() is not threading.main_thread():
            yield
            return
        signal.signal(signal.SIGINT, self._on_ctrl_c)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, self._previous_handler)

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Defer a first Ctrl-C until the block ends. A second one takes effect at once."""
        self._defers_ctrl_c = True
        try:
            yield
        finally:
            self._defers_ctrl_c = False
            if self._has_deferred_ctrl_c:
                self._on_ctrl_c(signal.SIGINT, None)

    @contextmanager
    def keeping_generators(self, device: Any) -> Iterator[None]:
        """Restore the default random generators of PyTorch, Python and NumPy when the block ends.

        A custom operator may use any of them.
        """
        gpu_state = torch.cuda.get_rng_state(device) if device.type == "cuda" else None
        torch_state = torch.get_rng_state()
        python_state = random.getstate()
        numpy_state = np.random.get_state(legacy=False)
        try:
            yield
        finally:
            with self.uninterrupted():
                torch.set_rng_state(torch_state)
                random.setstate(python_state)
                np.random.set_state(numpy_state)
                if gpu_state is not None:
                    torch.cuda.set_rng_state(gpu_state, device)

    def _on_ctrl_c(self, signal_number: int, frame: FrameType | None) -> None:
        """Hold back a first Ctrl-C in an uninterrupted block, and pass any other to the previous handler."""
        self._has_deferred_ctrl_c = self._defers_ctrl_c and not self._has_deferred_ctrl_c
        if not self._has_deferred_ctrl_c:
            self._previous_handler(signal_number, frame)
