"""Records several devices for any length of time, and can store what it sees as a run."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from powerbench.core.clock import NS, Clock
from powerbench.core.energy import Energy
from powerbench.core.errors import DiskError, PowerbenchError, SensorError
from powerbench.core.formats import printable
from powerbench.core.run import FORMAT_VERSION, WHOLE_RECORDING, Failure, JobTask, Manifest, Window
from powerbench.core.trace import Reading, Trace
from powerbench.energy.windows import Accumulator, RunningTotal
from powerbench.meter.meter import METER
from powerbench.meter.targets import Target
from powerbench.sensors.sampler import Sampler, Sink

if TYPE_CHECKING:
    from powerbench.store.writer import RunWriter

_FLUSH_READINGS = 2000
Sampling = Callable[[Target, Sink], AbstractContextManager[Sampler | None]]
"""Hands a target's readings to a sink while it is entered."""


class Recorder:
    """Samples its targets while it is entered, and gives the energy of windows, one figure for each target."""

    def __init__(
        self,
        targets: Sequence[Target],
        clock: Clock,
        path: Path | None,
        command: Sequence[str] | None = None,
        task: JobTask | None = None,
        sampling: Sampling | None = None,
    ) -> None:
        self.targets = targets
        self.clock = clock
        self._path, self._sampling = path, sampling or self._own_sampler
        self.manifest = Manifest(
            format=FORMAT_VERSION,
            kind="recording",
            devices=tuple(target.device for target in targets),
            models=tuple(target.model for target in targets),
            ids=tuple(target.id for target in targets),
            command=None if command is None else tuple(map(printable, command)),
            task=task,
        )
        self.windows: list[Window] = []
        """The windows that it has closed, whether or not they could be stored."""
        self.also_keep: Callable[[int, list[Reading]], None] | None = None
        """Is given each target's index and new readings, by one thread at a time."""
        self._lock = threading.Lock()
        self._accumulators = [Accumulator(target.device, target.model) for target in targets]
        self._waiting: list[list[Reading]] = [[] for _ in targets]
        self._samplers: list[Sampler] = []
        self._writer: RunWriter | None = None
        self._exits = ExitStack()
        self._last_end_ns: int | None = None
        self.failures: tuple[Failure, ...] = ()
        """The ways in which the measured program did not do its work."""
        self.storage_failure: PowerbenchError | None = None
        """Why storing stopped, or never began. Measuring goes on."""

    def __enter__(self) -> Self:
        with ExitStack() as exits:
            if self._path is not None:
                self._start_storing(self._path, exits)
            for index, target in enumerate(self.targets):
                if sampler := exits.enter_context(self._sampling(target, partial(self._keep, index))):
                    self._samplers.append(sampler)
            if self._path is not None:
                exits.enter_context(METER.storing_in(self._path))
            self.clock.sleep(max(target.lead_s for target in self.targets))
            self.start_ns = self.clock.now_ns()
            self.whole = self.open(self.start_ns)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._exits:
            end_ns = self._last_end_ns or self.clock.now_ns()
            # Where no file can be made, a process could neither store its windows nor leave word of that.
            self._store(lambda writer: writer.check_room())
            self.close(self.whole, WHOLE_RECORDING, self.start_ns, end_ns)

    @property
    def began_storing(self) -> bool:
        """Whether the run's files were made. They were not if it has no path, or if the disk was full."""
        return self._writer is not None

    @property
    def folder(self) -> Path | None:
        """The folder of the run that is being stored, if one is."""
        return self._path

    @property
    def all_sensors_lost(self) -> SensorError | None:
        failures = [sampler.failure for sampler in self._samplers]
        return SensorError(f"the sampler died: {failures[0]}") if failures and all(failures) else None

    @property
    def sensor_failures(self) -> list[str]:
        return list(dict.fromkeys(str(sampler.failure) for sampler in self._samplers if sampler.failure))

    def open(self, start_ns: int) -> list[RunningTotal]:
        with self._lock:
            return [each.open(start_ns) for each in self._accumulators]

    def end(self, window: list[RunningTotal], end_ns: int) -> None:
        """Have a window count no reading past its end, however much later it is closed."""
        self._last_end_ns = end_ns
        with self._lock:
            for total in window:
                total.end_ns = end_ns

    def close(self, window: list[RunningTotal], name: str, start_ns: int, end_ns: int) -> list[Energy]:
        """Close a window and give its energy, once the sensors have reported its end."""
        self.end(window, end_ns)
        self.catch_up(end_ns)
        self.store_window(name, start_ns, end_ns)
        return self.so_far(window, end_ns)

    def fail(self, failure: Failure) -> None:
        """Store the run as failed. If that cannot be written, neither is its end, so it never looks complete."""
        self.failures += (failure,)
        self._store(lambda writer: writer.revise(failures=self.failures))

    def store_window(self, name: str, start_ns: int, end_ns: int) -> None:
        window = Window(name, start_ns, end_ns)
        self.windows.append(window)
        self._store(lambda writer: writer.add_mark(window))

    def catch_up(self, until_ns: int) -> None:
        self.clock.sleep((until_ns - self.clock.now_ns()) / NS + max(target.tail_s for target in self.targets))
        for sampler in self._samplers:
            sampler.refresh()

    def so_far(self, window: list[RunningTotal], now_ns: int) -> list[Energy]:
        with self._lock:
            self._flush()
            return [each.energy(total, now_ns) for each, total in zip(self._accumulators, window, strict=True)]

    def recent(self, start_ns: int, end_ns: int, own_processes: int | None = None) -> list[Energy]:
        """The energy of a window within the last few seconds."""
        with self._lock:
            self._flush()
            return [each.estimator.energy(start_ns, end_ns, own_processes) for each in self._accumulators]

    def _start_storing(self, path: Path, exits: ExitStack) -> None:
        """Make the run's files, and have `exits` close them. If the disk is full, go on without storing anything."""
        # PyArrow takes long to import, and `exec` seldom needs it.
        from powerbench.store.writer import RunWriter

        try:
            self._writer = RunWriter(path, self.manifest, self.clock)
        except DiskError as error:
            self.storage_failure = error
            self._path = None
        else:
            exits.callback(self._close_writer, self._writer)

    def _own_sampler(self, target: Target, sink: Sink) -> AbstractContextManager[Sampler | None]:
        sensor = target.sensor_on(self.clock)
        return nullcontext() if sensor is None else Sampler(sensor, self.clock, sink)

    def _keep(self, index: int, readings: list[Reading]) -> None:
        self._store(lambda writer: writer.add_readings(index, readings))
        with self._lock:
            if self.also_keep is not None:
                self.also_keep(index, readings)
            self._waiting[index] += readings
            if len(self._waiting[index]) > _FLUSH_READINGS:
                self._flush()

    def _flush(self) -> None:
        for each, readings in zip(self._accumulators, self._waiting, strict=True):
            each.add(Trace.from_readings(readings))
            readings.clear()

    def _store(self, write: "Callable[[RunWriter], None]") -> None:
        if self._writer is not None and self.storage_failure is None:
            try:
                write(self._writer)
            except PowerbenchError as error:
                self.storage_failure = error

    def _close_writer(self, writer: "RunWriter") -> None:
        try:
            writer.close()
        except PowerbenchError as error:
            self.storage_failure = self.storage_failure or error
