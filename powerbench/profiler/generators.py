"""Saves random generators: the defaults of PyTorch, NumPy and Python, and those that a step holds."""

import random
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from powerbench.profiler.saved_tensors import Undo

GENERATOR_TYPES = (torch.Generator, np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)


def save_generators(reached: Iterable[Any]) -> Iterator[Undo]:
    """Yield what puts back the default generators, and each generator among some objects."""
    yield partial(random.setstate, random.getstate())
    yield partial(np.random.set_state, np.random.get_state(legacy=False))
    if not torch.cuda.is_initialized():
        yield _rewind_gpu_generators
    for value in (torch.default_generator, *torch.cuda.default_generators, *reached):
        kind = type(value)
        if kind is torch.Generator:
            yield partial(value.set_state, value.get_state())
        elif issubclass(kind, np.random.RandomState):
            yield partial(value.set_state, value.get_state(legacy=False))
        elif issubclass(kind, np.random.BitGenerator):
            yield partial(setattr, value, "state", value.state)
        elif issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
            yield partial(value.setstate, value.getstate())


def _rewind_gpu_generators() -> None:
    """Take the GPUs' generators back to their seeds. They exist by now if the step was the first to use CUDA."""
    for generator in torch.cuda.default_generators:
        generator.manual_seed(generator.initial_seed())
