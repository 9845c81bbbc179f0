"""Which window lies in which, and how those side by side share the energy: live, and stored."""

import asyncio
import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import powerbench
from powerbench import Flag, PowerbenchError, measure
from powerbench.energy.windows.shares import shares_j


def random_windows(draw):
    """Rows of parent, start and end. Each lies within its parent, and some marks coincide."""
    rows = []
    for _ in range(draw.randint(1, 14)):
        parent = draw.randint(-1, len(rows) - 1)
        low, high = rows[parent][1:] if parent >= 0 else (0, 40)
        rows.append((parent, *sorted(draw.sample(range(low, high + 1), 2))))
    return rows


def by_definition(rows, watts, claims):
    shares = [0.0] * len(rows)

    def claim_of(at):
        return max([claims[at], *(claim_of(inner) for inner, row in enumerate(rows) if row[0] == at)])

    def divide(parent, second, joules):
        inside = [at for at, row in enumerate(rows) if row[0] == parent and row[1] <= second < row[2]]
        inside = [at for at in inside if claim_of(at) == max(map(claim_of, inside))]
        for at in inside:
            shares[at] += joules / len(inside)
            divide(at, second, joules / len(inside))

    for second, joules in enumerate(watts):
        divide(-1, second, joules)
    return shares


def test_shares_follow_the_definition():
    draw = random.Random(0)
    for trial in range(400):
        rows, watts = random_windows(draw), [draw.uniform(50, 700) for _ in range(40)]
        table, running_j = np.array(rows), np.append(0, np.cumsum(watts))
        claims = [draw.randint(0, 2 * (trial % 2)) for _ in rows]
        shares = shares_j(table[:, 0], table[:, 1:], running_j[table[:, 1:]], np.array(claims))
        assert shares == pytest.approx(by_definition(rows, watts, claims))


@pytest.fixture
def paths(driver):
    """A function that records a program, and returns the path of each name of its windows, with any flags."""

    def record(program):
        with powerbench.recording("run"):
            program(lambda: driver.launch(0.3, 200))
        found = powerbench.load("run").window_totals
        return {" ".join((path, *flags)) for path, flags in zip(found.path, found["flags"], strict=True)}

    return record


def test_hooks_nest_in_time_and_a_token_costs_the_whole_step(paths):
    windows = []

    def program(work):
        epoch = measure("epoch").start()
        step = measure("step").start()
        work()
        windows.extend((step.stop().count(tokens=10), epoch.stop().count(tokens=10)))

    assert paths(program) == {"epoch", "epoch / step"}
    assert [window.joules_per["tokens"] for window in windows] == pytest.approx([windows[0].energy_j / 10] * 2)


@pytest.mark.parametrize("names", [("request", "request"), ("request 1", "request 22"), (None, None)])
def test_started_windows_of_one_name_are_side_by_side(driver, names):
    first, second = (measure(name).start() for name in names)
    driver.launch(0.3, 200)
    second.stop(), first.stop()
    assert first.share_j == pytest.approx(first.energy_j / 2) == pytest.approx(second.share_j)


def test_a_window_that_outlasts_another_is_beside_it_whenever_that_is_read(driver):
    with measure("early") as early:
        late = measure("late").start()
        driver.launch(0.3, 200)
    assert early.share_j == pytest.approx(early.energy_j / 2)
    driver.launch(0.3, 200)
    assert late.stop().share_j + early.share_j == pytest.approx(late.energy_j, rel=0.01)


def test_parent_says_it_outright(paths):
    def program(work):
        def request(parent):
            with measure("request", parent=parent):
                work()

        with measure("serve") as serve, ThreadPoolExecutor(1) as pool:
            pool.submit(request, serve).result()
        with measure("train"):
            request(None)
        with pytest.raises(PowerbenchError, match="has not started"):
            request(measure())
        with pytest.raises(PowerbenchError, match="parent must be"):
            request("serve")

    assert paths(program) == {"serve", "serve / request", "train overlapping", "request overlapping"}


def test_a_generator_holds_its_own_windows_and_not_its_callers(paths):
    def program(work):
        def tokens():
            with measure("stream"):
                with measure("decode"):
                    work()
                yield

        for _ in tokens():
            with measure("send"):
                work()

    assert paths(program) == {"stream overlapping", "stream / decode", "send overlapping"}


def test_a_context_manager_made_from_a_generator_holds_its_block(paths):
    def program(work):
        @contextlib.contextmanager
        def phase(name):
            with measure(name):
                yield

        with phase("a"), contextlib.ExitStack() as exits:
            exits.enter_context(measure("b"))
            with measure("c"):
                work()

    assert paths(program) == {"a", "a / b", "a / b / c"}


@pytest.mark.parametrize(
    ("name", "outlasts", "expected"),
    [
        ("request", False, {"serve 0 nesting-guessed", "serve 0 / request nesting-guessed"}),
        ("request", True, {"serve 0 overlapping", "request overlapping"}),
        ("serve 1", False, {"serve 0 overlapping", "serve 1 overlapping"}),
    ],
)
def test_a_threads_window_is_guessed_to_lie_in_the_main_threads(paths, name, outlasts, expected):
    def program(work):
        with ThreadPoolExecutor(1) as pool:
            with measure("serve 0"):
                other = pool.submit(measure(name).start).result()
                work()
                if not outlasts:
                    pool.submit(other.stop).result()
            if outlasts:
                work()
                pool.submit(other.stop).result()

    assert paths(program) == expected


def test_a_step_with_the_hosts_times_lies_in_an_epoch_with_the_gpus(driver):
    driver.launch(0.2, 200)
    with measure("epoch") as epoch, measure("step", sync=False) as step:
        driver.gpu.clock.sleep(0.5)
    assert Flag.OVERLAPPING not in epoch.flags + step.flags


def generated_program(draw, driver, windows, depth=0):
    """Run a random program of blocks, hooks, tasks, threads and generators. It returns what a plain one would."""

    def new_window():
        windows.append(measure(draw.choice("abcd")))
        return windows[-1]

    def inner():
        return generated_program(draw, driver, windows, depth + 1) if depth < 2 else work()

    def work():
        driver.launch(draw.uniform(0.2, 0.4), draw.uniform(0, 500), host_s=draw.choice((1e-5, 0.1)))
        return 1

    def block():
        with new_window():
            return inner()

    def crossing_hooks():
        first, done, second = new_window().start(), work(), new_window().start()
        done += inner()
        first.stop(), work(), second.stop()
        return done

    def tasks():
        async def request():
            with new_window():
                work()
                await asyncio.sleep(0)
                return work()

        async def serve():
            return sum(await asyncio.gather(request(), request(), request()))

        return asyncio.run(serve())

    def thread():
        results = []
        (worker := threading.Thread(target=lambda: results.append(block()))).start()
        worker.join()
        return results[0]

    def generator():
        def items():
            with new_window():
                yield work()

        return sum(item + block() for item in items())

    return sum(draw.choice((block, block, crossing_hooks, tasks, thread, generator))() for _ in range(2))


@pytest.mark.parametrize("seed", range(12))
def test_joules_are_conserved_and_the_same_live_and_stored_and_the_program_never_waits(driver, seed):
    windows = []
    with powerbench.recording("run"):
        assert generated_program(random.Random(seed), driver, windows) >= 2
        assert driver.waits == 0
    run = powerbench.load("run")
    stored = run.windows.dropna(subset="path")
    live = live_rows(windows)
    stored_rows = sorted(zip(stored.name, stored.duration_s.round(5), stored.energy_j, stored.share_j, strict=True))
    assert [row[:2] for row in stored_rows] == [row[:2] for row in live]
    assert np.array([row[2:] for row in stored_rows]) == pytest.approx(np.array([row[2:] for row in live]), rel=0.03)

    marks = np.array([(window._span().start_ns, window._span().end_ns) for window in windows])
    cuts_s = (np.unique(marks) - driver.gpu.origin_ns) / 1e9
    is_open = ((marks[:, :1] < np.unique(marks)[1:]) & (np.unique(marks)[:-1] < marks[:, 1:])).any(axis=0)
    board_j = np.diff([driver.gpu.energy_j(t_s) for t_s in cuts_s]) @ is_open
    shares = run.window_totals.set_index("path").share_j
    assert shares[[" / " not in path for path in shares.index]].sum() == pytest.approx(board_j, rel=0.01)
    for path, share_j in shares.items():
        children = [other for other in shares.index if other.rpartition(" / ")[0] == path]
        assert shares[children].sum() <= 1.02 * share_j


def live_rows(windows):
    return sorted((window.name, round(window.duration_s, 5), window.energy_j, window.share_j) for window in windows)
