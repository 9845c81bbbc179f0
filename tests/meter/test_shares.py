"""Windows that overlap: live, and stored."""

import random

import numpy as np
import pytest

from powerbench.energy.windows import enclosing_windows, shares_j
from powerbench.meter import nesting
from tests.meter.test_measure import check


def random_windows(draw):
    """Rows of parent, start and end. Each lies within its parent, and some marks coincide."""
    rows = []
    for _ in range(draw.randint(1, 14)):
        parent = draw.randint(-1, len(rows) - 1)
        low, high = rows[parent][1:] if parent >= 0 else (0, 40)
        rows.append((parent, *sorted(draw.sample(range(low, high + 1), 2))))
    return rows


def by_definition(rows, watts):
    shares = [0.0] * len(rows)

    def divide(parent, second, joules):
        inside = [at for at, row in enumerate(rows) if row[0] == parent and row[1] <= second < row[2]]
        for at in inside:
            shares[at] += joules / len(inside)
            divide(at, second, joules / len(inside))

    for second, joules in enumerate(watts):
        divide(-1, second, joules)
    return shares


def live(rows, running_j):
    outermost, inner, pages = nesting.Level(), {}, {}
    marks = [(row[1], 1, at) for at, row in enumerate(rows)] + [(row[2], -1, -at) for at, row in enumerate(rows)]
    for t_ns, by, at in sorted(marks):
        level = inner.get(rows[abs(at)][0], outermost)
        if by > 0:
            pages[at], inner[at] = level.pages, nesting.Level(level)
        level.change(t_ns, by)
    found = (nesting.parts(pages[at], *row[1:]) for at, row in enumerate(rows))
    return [np.diff(running_j[t_ns]) @ part for t_ns, part in found]


def test_live_and_stored_shares_follow_the_definition(monkeypatch):
    monkeypatch.setattr(nesting, "_PAGE_CHANGES", 3)
    draw = random.Random(0)
    for _ in range(200):
        rows, watts = random_windows(draw), [draw.uniform(50, 700) for _ in range(40)]
        table, running_j = np.array(rows), np.append(0, np.cumsum(watts))
        assert shares_j(table[:, 0], table[:, 1:], running_j[table[:, 1:]]) == pytest.approx(by_definition(rows, watts))
        assert live(rows, running_j) == pytest.approx(by_definition(rows, watts))


def test_a_stored_window_is_held_by_the_nearest_that_covers_it_on_its_device():
    parent, start_ns, end_ns = np.array([(-1, 0, 9), (0, 1, 5), (1, 2, 4), (1, 3, 7), (2, 3, 4), (1, 4, 12)]).T
    assert enclosing_windows(parent, start_ns, end_ns, np.arange(6) != 2).tolist() == [-1, 0, 1, 0, 1, -1]


def test_shares_add_up_to_the_board_for_tasks_and_threads():
    check("""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor
    async def request(at):
        with measure("request") as whole:
            with measure("decode") as part:
                await asyncio.sleep(0.1 + 0.02 * at)
        return whole, part
    async def serve():
        return await asyncio.gather(*map(request, range(8)))
    def work(at):
        with measure("request", device=at % 2) as window:
            everyone.wait()
            time.sleep(0.2)
        return window
    def busy_s(windows):
        marks = [each._window.marks() for each in windows]
        return (max(end for _, end in marks) - min(start for start, _ in marks)) / 1e9

    with measure("tasks") as tasks:
        wholes, parts = zip(*asyncio.run(serve()))
    everyone = threading.Barrier(4)
    with measure("threads") as threads, ThreadPoolExecutor(4) as pool:
        workers = list(pool.map(work, range(4)))
    with measure(device=0) as one:
        other = measure(device=1).start()
    with measure(device=0) as next_one:
        time.sleep(0.05)
    other.stop()

    assert sum(each.share_j for each in wholes) == approx(350 * busy_s(wholes), rel=0.01)
    assert all(each.power_w == approx(350, rel=0.01) and Flag.OVERLAPPING in each.flags for each in wholes + parts)
    assert all(part.share_j < 1.01 * whole.share_j for whole, part in zip(wholes, parts))
    for own, watts in ((workers[::2], 100), (workers[1::2], 250)):
        assert sum(each.share_j for each in own) == approx(watts * busy_s(own), rel=0.01)
    for alone in (tasks, threads, other, next_one):
        assert alone.share_j == alone.energy_j and Flag.OVERLAPPING not in alone.flags
    """)


def test_a_window_that_outlives_its_block_takes_that_blocks_place():
    check("""
    with measure(device=0) as first:
        late = measure(device=0).start()
        time.sleep(0.1)
    with measure(device=0) as second:
        time.sleep(0.2)
    late.stop()
    assert Flag.OVERLAPPING not in first.flags and second.share_j == approx(second.energy_j / 2)
    assert late.share_j == approx(late.energy_j - second.share_j, rel=0.01)
    """)
