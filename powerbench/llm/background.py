"""Runs a coroutine on a thread of its own, so that a signal never lands inside its event loop."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

_Result = TypeVar("_Result")


def run_to_end(coroutine: Coroutine[Any, Any, _Result]) -> _Result:
    """Return a coroutine's result. If the wait is interrupted, as by Ctrl-C, the coroutine is cancelled first."""
    started: Future[asyncio.Task[_Result]] = Future()

    async def run_as_task() -> _Result:
        task = asyncio.create_task(coroutine)
        started.set_result(task)
        return await task

    with ThreadPoolExecutor(1, "powerbench-client") as thread:
        outcome = thread.submit(asyncio.run, run_as_task())
        try:
            return outcome.result()
        except KeyboardInterrupt:
            task = started.result()
            # The loop may have closed meanwhile.
            with suppress(RuntimeError):
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise
