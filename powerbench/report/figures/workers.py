"""Draws a page's pictures on several cores."""

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor

_FEWEST, _MOST_WORKERS = 12, 16
_inherited: list[Callable[[], str]] = []


def drawn_in_forks(pictures: Sequence[Callable[[], str]]) -> list[str]:
    """What each function draws. It forks, so it is for our own commands, once their threads have ended."""
    # A new interpreter would take as long to load Matplotlib as to draw, and only Linux forks safely.
    if sys.platform != "linux" or len(pictures) < _FEWEST or (cores := len(os.sched_getaffinity(0))) < 2:
        return [draw() for draw in pictures]
    workers, context = min(cores, len(pictures) // 2, _MOST_WORKERS), multiprocessing.get_context("fork")
    # Or each fork would copy the whole heap as it collects.
    gc.freeze()
    with ProcessPoolExecutor(workers, context, _start, (pictures,)) as pool:
        return list(pool.map(_draw, range(len(pictures))))


def _start(pictures: Sequence[Callable[[], str]]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _inherited[:] = pictures


def _draw(index: int) -> str:
    return _inherited[index]()
