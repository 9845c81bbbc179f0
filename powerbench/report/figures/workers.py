"""Draws a page's pictures on several cores."""

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor

_FEWEST_PICTURES_TO_FORK = 12
_MOST_WORKERS = 16
_inherited: list[Callable[[], str]] = []
"""In a worker, the functions that draw the pictures."""


def drawn_in_forks(pictures: Sequence[Callable[[], str]]) -> list[str]:
    """Call each drawing function, in forked workers if there are enough of them, and return their pictures in order.

    Since it forks, it is only for our own commands, once their threads have ended.
    """
    # A new interpreter would take as long to load Matplotlib as to draw, and only Linux forks safely.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    if len(pictures) < _FEWEST_PICTURES_TO_FORK or cores < 2:
        return [draw() for draw in pictures]
    workers = min(cores, len(pictures) // 2, _MOST_WORKERS)
    context = multiprocessing.get_context("fork")
    # Or each fork would copy the whole heap as it collects.
    gc.freeze()
    with ProcessPoolExecutor(workers, context, initializer=_start_worker, initargs=(pictures,)) as pool:
        return list(pool.map(_draw_in_worker, range(len(pictures))))


def _start_worker(pictures: Sequence[Callable[[], str]]) -> None:
    """Set up a forked worker: it keeps the drawing functions, and leaves Ctrl-C to its parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _inherited[:] = pictures


def _draw_in_worker(index: int) -> str:
    """Draw the picture with this index, by the function that the worker inherited, and return it."""
    return _inherited[index]()
