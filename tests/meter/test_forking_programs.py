"""Generated programs of blocks, hooks, threads, tasks and forks, in real time, on a card of constant power."""

import numpy as np
import pytest

import powerbench
from tests.support import python

PROGRAM = """
import asyncio, os, random, threading, time, powerbench
from powerbench import measure

def run(draw, depth):
    '''Run two random parts, and return how many windows they and their children closed.'''
    def inner():
        return run(draw, depth + 1) if depth < 2 else time.sleep(draw.uniform(0.01, 0.05)) or 0
    def block():
        with measure(draw.choice("abc")) as window:
            window.count(windows=1)
            return 1 + inner()
    def hook():
        window = measure(draw.choice("abc")).start()
        closed = inner()
        window.stop().count(windows=1)
        return 1 + closed
    def thread():
        results = []
        (worker := threading.Thread(target=lambda: results.append(block()))).start()
        worker.join()
        return results[0]
    def tasks():
        async def request():
            with measure("request") as window:
                await asyncio.sleep(0.02)
            return window.count(windows=1).counts["windows"]
        async def serve():
            return int(sum(await asyncio.gather(request(), request())))
        return asyncio.run(serve())
    def fork():
        if (pid := os.fork()) == 0:
            os._exit(block())
        closed = block()
        return closed + os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return sum(draw.choice((block, hook, thread, tasks, fork, fork))() for _ in range(2))

with powerbench.recording("run", device=0):
    print(run(random.Random(SEED), 1))
"""


@pytest.mark.parametrize("seed", range(4))
def test_the_program_ends_every_window_is_stored_once_and_shares_add_up(seed):
    closed = int(python(PROGRAM.replace("SEED", str(seed)), cards=[{"watts": 100}]))
    run = powerbench.load("run")
    totals = run.window_totals
    assert (totals["count"].sum(), totals.count_windows.sum(), run.complete) == (closed, closed, True)

    windows = run.windows.dropna(subset="path").sort_values("start_s")
    ends_s = np.maximum.accumulate(windows.start_s + windows.duration_s).to_numpy()
    any_open_s = np.sum(ends_s - np.maximum(windows.start_s, np.append(-np.inf, ends_s[:-1])))
    outermost = totals[~totals.path.str.contains(" / ")]
    assert outermost.share_j.sum() == pytest.approx(100 * any_open_s, rel=0.02)
