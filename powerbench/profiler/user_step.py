"""Calls the user's step: counts the calls, lets each end before Ctrl-C takes effect, and tells if its data runs out."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from powerbench.core.errors import PowerbenchError
from powerbench.core.step_windows import StepWindows
from powerbench.profiler.torch_internals import current_autograd_node

_BATCHES = 12
"""The step has four turns, each with one batch to warm up and two that are measured."""
_SINGLE_CALLS = 9
"""Three calls warm the step up, two are watched, and one trails each turn."""


class UserStep:
    """Wraps the user's step function. `calls_in_batch` is the number that the user chose, if any."""

    def __init__(self, function: Callable[[], object], calls_in_batch: int | None) -> None:
        self.function = function
        self.calls = 0
        self.calls_in_batch = calls_in_batch
        """The calls in each batch. If the user chose no number, it is set once the step's time is known."""
        self.windows = StepWindows(self._is_running)
        self._thread = threading.current_thread()
        self._is_batch_chosen = calls_in_batch is not None
        self._most_deferred = 0.0
        self._deferred = 0
        self._previous_handler: Any = None

    def __call__(self) -> object:
        with self.deferring_ctrl_c(times=1):
            self.calls += 1
            try:
                return self.function()
            except (StopIteration, RuntimeError) as error:
                # Inside a generator, Python turns StopIteration into a RuntimeError.
                if isinstance(error, StopIteration) or isinstance(error.__cause__, StopIteration):
                    raise PowerbenchError(self._describe_shortage()) from error
                raise

    @contextmanager
    def handling_ctrl_c(self) -> Iterator[None]:
        """Take over Ctrl-C for the block, so that it can be deferred. Off the main thread it does nothing."""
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
    def deferring_ctrl_c(self, times: float) -> Iterator[None]:
        """Defer Ctrl-C until the block ends, unless it is pressed more than so many times."""
        self._most_deferred = times
        try:
            yield
        finally:
            self._most_deferred = 0
            if self._deferred:
                self._on_ctrl_c(signal.SIGINT, None)

    def _is_running(self) -> bool:
        """Whether the calling thread does the step's work. PyTorch runs a GPU's backward pass on its own thread."""
        return threading.current_thread() is self._thread or current_autograd_node() is not None

    def _on_ctrl_c(self, signal_number: int, frame: FrameType | None) -> None:
        """Hold back a Ctrl-C that may be deferred, and pass any other to the previous handler."""
        if self._deferred < self._most_deferred:
            self._deferred += 1
        else:
            self._deferred = 0
            self._previous_handler(signal_number, frame)

    def _describe_shortage(self) -> str:
        """Say that the step's data ran out in this call, how much a profile needs, and how to make do with less."""
        needed = max(_SINGLE_CALLS + _BATCHES * (self.calls_in_batch or 1), self.calls)
        amount = f"{needed:,}" if self._is_batch_chosen else f"at least {needed:,}"
        fewest = _SINGLE_CALLS + _BATCHES
        fewer = f" With calls=1 (--calls 1) it needs {fewest}." if needed > fewest else ""
        return (
            f"the step's data ran out after {self.calls - 1:,} calls, and this profile needs batches for {amount}."
            f"{fewer} Give every call the same batch, or wrap the loader in itertools.cycle."
        )
