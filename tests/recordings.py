"""Stores recordings of made-up programs on the simulated GPU, in simulated time."""

from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

from powerbench.core.response import DEFAULT_MODEL
from powerbench.core.run import FORMAT_VERSION, WHOLE_RECORDING, Manifest, Window
from powerbench.core.window_table import ShareClaim
from powerbench.results.loading import load_run
from powerbench.sim.sensor import sim_device
from powerbench.store.window_log import WindowKind, WindowLog, WindowRow
from powerbench.store.writer import RunWriter
from tests.support import Simulation


class Program:
    """What a recorded program can do."""

    def __init__(self, sim, path):
        self._sim, self._log, self._open, self._numbers = sim, WindowLog(path), [0], count(1)
        self.path, self.gpu = path, sim.gpu
        self._cards = (sim_device(sim.gpu.spec).card,)

    def work(self, seconds, watts=300):
        """Returns the true joules."""
        return self._sim.true_j(*self._sim.work(seconds, watts))

    @contextmanager
    def window(self, name, **counts):
        with self._row(name, self._open[-1]) as number:
            self._open.append(number)
            yield
            self._open.pop()
        self._log.add_counts(number, counts)

    def beside(self, name):
        """A window of another thread or process."""
        return self._row(name, 0)

    @contextmanager
    def _row(self, name, parent):
        number, start_ns = next(self._numbers), self._sim.gpu.clock.now_ns()
        yield number
        kind = WindowKind(name, self._cards, by_default=True, parent_is_guess=False, flags=())
        self._log.add_row(WindowRow(kind, number, parent, start_ns, self._sim.gpu.clock.now_ns()), ShareClaim.USES_GPU)

    def steps(self, count=20, seconds=0.1, watts=300, name="step", **counts):
        for _ in range(count):
            with self.window(name, **counts):
                self.work(seconds, watts)


def recorded(program, path=None, metrics=None, **spec):
    """Runs `program(Program)` in a recording, and returns the run's results."""
    path = Path(path or mkdtemp(dir="."))
    path.mkdir(exist_ok=True)
    sim = Simulation(**{"heating_w_per_c": 0} | spec)
    manifest = Manifest(
        FORMAT_VERSION, "recording", (sim_device(sim.gpu.spec),), (DEFAULT_MODEL,), ids=("sim",), metrics=metrics
    )
    with closing(RunWriter(path, manifest, sim.gpu.clock)) as writer:
        _, start_ns = sim.idle(1)
        program(Program(sim, path))
        end_ns = sim.gpu.clock.now_ns()
        sim.trace()
        writer.add_readings(0, sim.readings)
        writer.add_mark(Window(WHOLE_RECORDING, start_ns, end_ns))
    return load_run(path).result


def recorded_gpus(loads, path=None, **spec):
    """Records one simulated GPU for each of `loads`, which are lists of seconds and watts, and returns the results."""
    path = Path(path or mkdtemp(dir="."))
    path.mkdir(exist_ok=True)
    sims = [Simulation(**{"heating_w_per_c": 0, "uuid": f"SIM-{i}", "seed": i} | spec) for i in range(len(loads))]
    devices, ids = tuple(sim_device(sim.gpu.spec) for sim in sims), tuple(map(str, range(len(sims))))
    manifest = Manifest(FORMAT_VERSION, "recording", devices, (DEFAULT_MODEL,) * len(sims), ids=ids)
    with closing(RunWriter(path, manifest, sims[0].gpu.clock)) as writer:
        for index, (sim, load) in enumerate(zip(sims, loads, strict=True)):
            _, start_ns = sim.idle(1)
            end_ns = [sim.work(seconds, watts) for seconds, watts in load][-1][1]
            sim.trace()
            writer.add_readings(index, sim.readings)
        writer.add_mark(Window(WHOLE_RECORDING, start_ns, end_ns))
    return load_run(path).result
