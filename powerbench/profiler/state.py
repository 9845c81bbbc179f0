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


class Step:
    """The user's function, which counts its calls."""

    def __init__(self, function: Callable[[], object]) -> None:
        self.function = function
        self.calls = 0
        self._is_held = self._is_interrupted = False
        self._handler: Any = None

    def __call__(self) -> object:
        with self.uninterrupted():
            self.calls += 1
            return self.function()

    @contextmanager
    def handling_ctrl_c(self) -> Iterator[None]:
        """Within this, `uninterrupted` has its effect. Only the main thread is ever interrupted."""
        self._handler = signal.getsignal(signal.SIGINT)
        if not callable(self._handler) or threading.current_thread() is not threading.main_thread():
            yield
            return
        signal.signal(signal.SIGINT, self._on_ctrl_c)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, self._handler)

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """A first Ctrl-C takes effect as the block ends, and a second at once."""
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = False
            if self._is_interrupted:
                self._on_ctrl_c(signal.SIGINT, None)

    @contextmanager
    def generators_kept(self, device: Any) -> Iterator[None]:
        """Puts back PyTorch's default generators, and those of Python and NumPy, which a custom operator may use."""
        on_gpu = torch.cuda.get_rng_state(device) if device.type == "cuda" else None
        of_torch, of_python, of_numpy = torch.get_rng_state(), random.getstate(), np.random.get_state(legacy=False)
        try:
            yield
        finally:
            with self.uninterrupted():
                torch.set_rng_state(of_torch)
                random.setstate(of_python)
                np.random.set_state(of_numpy)
                if on_gpu is not None:
                    torch.cuda.set_rng_state(on_gpu, device)

    def _on_ctrl_c(self, number: int, frame: FrameType | None) -> None:
        self._is_interrupted = self._is_held and not self._is_interrupted
        if not self._is_interrupted:
            self._handler(number, frame)
