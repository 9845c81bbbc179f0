"""`powerbench.measure`: the energy of a block of Python code."""

import functools
import inspect
import math
import re
import sys
from collections.abc import Callable
from enum import Enum
from types import FrameType, TracebackType
from typing import Any, Concatenate, NamedTuple, ParamSpec, Protocol, Self, SupportsFloat, TypeVar, cast, overload

from powerbench.campaign.lengths import default_lengths
from powerbench.core.clock import Span
from powerbench.core.counts import UnitCost
from powerbench.core.energy import Energy
from powerbench.core.errors import PowerbenchError
from powerbench.core.flags import Flag
from powerbench.core.formats import describe_energy, shortened
from powerbench.energy.estimator import Estimator
from powerbench.energy.windows import in_parallel
from powerbench.meter.history import Page
from powerbench.meter.live_results import WindowResults, snapshot_for, window_results
from powerbench.meter.meter import METER, Sync
from powerbench.meter.nesting import generator_of
from powerbench.meter.repeat import SHORTEST_TRIAL, CallWindow, Repeated, repeat
from powerbench.meter.row import Row
from powerbench.meter.targets import ALL, Devices, device_names, may_count_others_gpus

_Arguments = ParamSpec("_Arguments")
_AfterSelf = ParamSpec("_AfterSelf")
_Returned = TypeVar("_Returned", covariant=True)
_Owner = TypeVar("_Owner")
_RECORD_KEYS = ("duration_s", "energy_j", "energy_low_j", "energy_high_j", "share_j", "power_w", "simulated")


class _Default(Enum):
    """Stands for an argument that was left out, where None means something else."""

    ENCLOSING = "the window that is open around it"


class _Settings(NamedTuple):
    """What `measure` was asked for, besides a name."""

    devices: tuple[str, ...]
    sync: Sync
    parent: "Measurement | _Default | None"


class _Pickled(NamedTuple):
    """A window as it travels between processes. Only one that has closed has a row and results."""

    name: Any
    settings: _Settings
    row: Row | None = None
    results: WindowResults | None = None


class Measurement:
    """One window of time on one or more GPUs. `measure` makes it.

    Its figures are worked out when first read, which waits about 0.1 s if the window has only just closed.
    """

    __slots__ = ("_page", "_results", "_row", "_settings", "name")

    def __init__(self, name: Any, settings: _Settings) -> None:
        self.name = name
        self._settings = settings
        self._row: Row | None = None
        self._page: Page | None = None
        """The way to the readings, which is let go once the results are known."""
        self._results: WindowResults | None = None

    def start(self) -> Self:
        """Open the window, where `with` cannot be used, as in a hook."""
        return self._open(is_block=False, caller=sys._getframe(1))

    def stop(self) -> Self:
        """Close the window that `start` opened."""
        row = self._row
        if row is None or not row.is_open:
            raise PowerbenchError("this measurement is not open")
        if row.pid == METER.pid:
            METER.close(row, self._settings.sync)
        else:
            row.is_open, row.marks_due, row.end_ns = False, 0, METER.clock.now_ns()
        return self

    def __enter__(self) -> Self:
        return self._open(is_block=True, caller=sys._getframe(1))

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._row is not None and self._row.is_open:
            self.stop()

    def __call__(self, function: Callable[_Arguments, _Returned]) -> "MeasuredFunction[_Arguments, _Returned]":
        """As a decorator: each call gets its own window, added to the function's `measurements` list."""
        if isinstance(function, staticmethod | classmethod):
            method: Any = type(function)(measured_method := self(function.__func__))
            method.measurements = measured_method.measurements
            return cast(MeasuredFunction[_Arguments, _Returned], method)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise PowerbenchError("a generator runs after its call returns. Put `with measure():` around its loop.")
        name = self.name or getattr(function, "__name__", None)
        measurements: list[Measurement] = []

        def new_window() -> Measurement:
            measurements.append(window := Measurement(name, self._settings))
            return window

        def measured(*args: Any, **kwargs: Any) -> Any:
            with new_window():
                return function(*args, **kwargs)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with new_window():
                return await cast(Any, function)(*args, **kwargs)

        wrapper: Any = functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else measured)
        wrapper.measurements = measurements
        return cast(MeasuredFunction[_Arguments, _Returned], wrapper)

    def count(self, /, **amounts: SupportsFloat) -> Self:
        """Add to the work done in this window, in any units: `window.count(tokens=512)`. It may have closed."""
        checked = {unit: _amount(unit, amount) for unit, amount in amounts.items()}
        if self._row is None:
            raise PowerbenchError("this measurement has not started. Count in its block, or after it.")
        METER.count(self._row, checked)
        return self

    def repeat(self, function: Callable[[], object], *, precision: float = 0.01, max_s: float = 30.0) -> Repeated:
        """Measure one call of a function that is too short for the sensor, by calling it over and over.

        Args:
            function: A function of no arguments.
            precision: The 95% interval to aim for, on either side, as a share: 0.01 is ±1%.
            max_s: The seconds to measure for, at most.

        Returns:
            The joules and seconds of one call.
        """
        # A trial's time must be known as it ends, so its marks wait for the GPU.
        settings = self._settings._replace(sync=True) if self._settings.sync is None else self._settings

        def run(calls: int) -> CallWindow:
            with Measurement(self.name, settings) as window:
                for _ in range(calls):
                    function()
            return CallWindow(calls, window._span(), window._total, window._busiest_estimator)

        targets = [sampler.target for sampler in METER.samplers(settings.devices)]
        lengths = SHORTEST_TRIAL
        for target in targets:
            lengths = lengths.at_least(default_lengths(target.device, target.model, short=True))
        tail_s = max(target.tail_s for target in targets)
        return repeat(run, lengths, tail_s, precision, max_s, any(target.device.simulated for target in targets))

    @property
    def devices(self) -> dict[str, Energy]:
        """Each GPU's own figures, by its index in `powerbench devices`."""
        return dict(self._measured().energies)

    @property
    def duration_s(self) -> float:
        """The seconds between its marks. Reading it waits for the GPU to reach them."""
        return self._span().seconds

    @property
    def energy_j(self) -> float | None:
        """The energy of all the GPUs together. None, never 0, if it was not measured; `flags` says why."""
        return self._total().energy_j

    @property
    def energy_ci_j(self) -> tuple[float, float] | None:
        """The 95% interval."""
        return self._total().energy_ci_j

    @property
    def share_j(self) -> float | None:
        """`energy_j`, with each moment divided evenly among the windows that were open side by side."""
        return self._measured().share_j

    @property
    def counts(self) -> dict[str, float]:
        """What `count` was given, summed by unit."""
        return dict(self._row.counts or {}) if self._row else {}

    @property
    def joules_per(self) -> dict[str, float | None]:
        """`share_j` for each one of a unit."""
        return {unit: cost.energy_j for unit, cost in self._costs().items()}

    @property
    def joules_per_ci(self) -> dict[str, tuple[float, float] | None]:
        """The 95% interval of each of `joules_per`."""
        return {unit: cost.energy_ci_j for unit, cost in self._costs().items()}

    @property
    def per_second(self) -> dict[str, float | None]:
        """How many of a unit were done in a second."""
        return {unit: amount / self.duration_s if self.duration_s else None for unit, amount in self.counts.items()}

    @property
    def per_joule(self) -> dict[str, float | None]:
        """How many of a unit were done for each joule of `share_j`."""
        share_j = self.share_j
        return {unit: amount / share_j if share_j else None for unit, amount in self.counts.items()}

    @property
    def sensor_tolerance(self) -> float | None:
        """The share by which the sensor itself may read high or low. The interval leaves it out."""
        return self._total().sensor_tolerance

    @property
    def power_w(self) -> float | None:
        """The mean power of all the GPUs together."""
        return self._total().power_w

    @property
    def method(self) -> str:
        """How the energy was estimated. docs/method.md lists the methods."""
        return self._total().method

    @property
    def flags(self) -> tuple[Flag, ...]:
        """The caveats on its results. docs/flags.md explains each."""
        return self._total().flags

    @property
    def simulated(self) -> bool:
        """Whether its results come from the simulated GPU."""
        return "sim" in self.devices

    def to_dict(self) -> dict[str, float]:
        """A flat record of numbers, for a logger or a data frame. What is unknown is NaN, and a raised flag is 1."""
        interval_j = self.energy_ci_j or (None, None)
        figures = self.duration_s, self.energy_j, *interval_j, self.share_j, self.power_w, self.simulated
        record: dict[str, float | None] = dict(zip(_RECORD_KEYS, figures, strict=True))
        per_joule = self.per_joule
        for unit, cost in self._costs().items():
            key = re.sub(r"[^\w./ -]", "_", unit)
            record |= {key: cost.count, f"j_per_{key}": cost.energy_j, f"{key}_per_j": per_joule[unit]}
            low_j, high_j = cost.energy_ci_j or (None, None)
            # A unit that has one of these names keeps it.
            for name, value in (
                (f"j_per_{key}_low", low_j),
                (f"j_per_{key}_high", high_j),
                (f"{key}_per_s", cost.per_s),
            ):
                record.setdefault(name, value)
        record |= {f"flag_{flag.name.lower()}": 1 for flag in self.flags}
        return {key: math.nan if value is None else float(value) for key, value in record.items()}

    def __repr__(self) -> str:
        row = self._row
        label = "Measurement" if self.name is None else f"Measurement {self.name!r}"
        if row is None or row.is_open or (self._results is None and row.pid != METER.pid):
            return f"<{label}: {'not started' if row is None else 'open'}>"
        return f"<{label}: {describe_energy(self._total())}{', simulated' if self.simulated else ''}>"

    def __getstate__(self) -> _Pickled:
        """Return a closed window with its results, so that a worker can return it. Any other arrives not started."""
        row = self._row
        if row is None or row.is_open:
            return _Pickled(self.name, self._settings)
        results = self._measured()
        copy = Row(row.name, (), row.by_default, row.is_block, pid=0, start_ns=row.start_ns, end_ns=row.end_ns)
        copy.is_open, copy.counts, copy.is_stored = False, row.counts, row.is_stored
        return _Pickled(self.name, _Settings(self._settings.devices, None, None), copy, results)

    def __setstate__(self, state: _Pickled) -> None:
        self.name, self._settings, self._row, self._results = state
        self._page = None

    def _open(self, is_block: bool, caller: FrameType | None) -> Self:
        """Open the window for the code in the frame `caller`."""
        if self._row is not None:
            raise PowerbenchError("a measurement is one window. Call measure() again for the next.")
        devices, sync, parent = self._settings
        name = None if self.name is None else str(self.name)
        row = Row(name, METER.samplers(devices), not devices, is_block, METER.pid, generator=generator_of(caller))
        if parent is _Default.ENCLOSING:
            METER.nesting.find_parent(row)
        elif parent is not None:
            if parent._row is None:
                raise PowerbenchError("the parent of this window has not started. Open that one first.")
            row.parent = parent._row if parent._row.pid == row.pid else None
        self._page = METER.open(row, sync)
        self._row = row
        return self

    def _closed_row(self) -> Row:
        """Return the window's row, once the GPU has reached its marks."""
        row = self._row
        if row is None or row.is_open:
            raise PowerbenchError("this measurement has no figures until its window has closed")
        if self._results is None and row.pid != METER.pid:
            raise PowerbenchError("this window was opened before a fork. Read it in the parent process.")
        METER.wait_until_complete(row)
        return row

    def _span(self) -> Span:
        """Return the window's marks."""
        row = self._closed_row()
        return Span(row.start_ns, max(row.end_ns, row.start_ns + 1))

    def _measured(self) -> WindowResults:
        """Return the window's results, which are worked out when first asked for."""
        row, page = self._closed_row(), self._page
        if page is not None:
            energies, share_j = window_results(METER, row, page)
            if row.by_default and may_count_others_gpus(len(energies), len(METER.samplers((ALL,)))):
                energies = {device: energy.flagged(Flag.SEVERAL_RANKS) for device, energy in energies.items()}
            self._results, self._page = WindowResults(energies, share_j), None
        assert self._results is not None
        return self._results

    def _busiest_estimator(self) -> Estimator:
        """Return an estimator of the device that drew the most. Reading the window's results frees its readings."""
        row, page = self._closed_row(), self._page
        assert page is not None
        estimators = [snapshot_for(METER, sampler, row, page).estimator for sampler in row.samplers]
        return max(estimators, key=lambda estimator: estimator.energy(row.start_ns, row.end_ns).energy_j or 0.0)

    def _total(self) -> Energy:
        """Return the energy of all the window's devices together."""
        return in_parallel(list(self.devices.values()))

    def _costs(self) -> dict[str, UnitCost]:
        """Return what one of each counted unit cost, by the window's share."""
        share_j, total = self.share_j or None, self._total()
        interval_j = None
        if share_j and total.energy_j and total.energy_ci_j:
            part = share_j / total.energy_j
            interval_j = part * total.energy_ci_j[0], part * total.energy_ci_j[1]
        counts = self.counts.items()
        return {unit: UnitCost.of(unit, amount, share_j, interval_j, self.duration_s) for unit, amount in counts}


class MeasuredFunction(Protocol[_Arguments, _Returned]):
    """A function under `measure`, as a type checker sees it: the same arguments and result, and its windows."""

    measurements: list[Measurement]
    __name__: str

    def __call__(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Returned: ...

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: "MeasuredFunction[Concatenate[_Owner, _AfterSelf], _Returned]", instance: _Owner, owner: type, /
    ) -> "MeasuredFunction[_AfterSelf, _Returned]": ...


def _amount(unit: str, amount: SupportsFloat) -> float:
    """Return a count as a number. Refuse one that is no number or is negative, and a unit whose name is taken."""
    if unit in _RECORD_KEYS:
        raise PowerbenchError(f"{unit} is a figure of the window. Give the unit another name.")
    try:
        number = math.nan if isinstance(amount, (str, bytes)) else float(amount)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise PowerbenchError(f"the count of {unit} must be one number, 0 or more, not {shortened(repr(amount))}")
    return number


@overload
def measure(
    name: str | None = None, *, device: Devices = None, sync: Sync = None, parent: Measurement | _Default | None = ...
) -> Measurement: ...
@overload
def measure(name: Callable[_Arguments, _Returned], /) -> MeasuredFunction[_Arguments, _Returned]: ...
def measure(
    name: str | Callable[..., Any] | None = None,
    *,
    device: Devices = None,
    sync: Sync = None,
    parent: Measurement | _Default | None = _Default.ENCLOSING,
) -> Any:
    """Measure the GPUs' energy during a `with` block, or during each call of a decorated function.

    Args:
        name: The window's name in a recording. A decorated function's own name is the default.
        device: An index from `powerbench devices`, a UUID, a PCI address, "sim", a list of them, "all", or "current"
            for the GPU that this process uses. The default is every visible GPU, or a rank's own under a launcher.
        sync: By default a window covers the GPU work that was queued inside it, and never waits for an NVIDIA GPU.
            True waits for all queued work at both ends, False takes the host's times, and a function is called there.
        parent: The window that this one lies in, or None for none. By default it is the one that is open around it.

    Returns:
        A `Measurement`, with `energy_j` in joules, `power_w` in watts and `duration_s` in seconds. A decorated function
        keeps one for each of its calls in its list `measurements`.

    Example:
        >>> with powerbench.measure("decode", device="sim") as window:
        ...     time.sleep(0.5)
        >>> window.count(tokens=100).joules_per["tokens"] == window.energy_j / 100
        True
    """
    if not (sync is None or isinstance(sync, bool) or callable(sync)):
        raise PowerbenchError(f"sync must be True, False or a function, not {sync!r}")
    if not (parent is None or isinstance(parent, Measurement | _Default)):
        raise PowerbenchError(f"parent must be a window from measure(), or None, not {shortened(repr(parent))}")
    settings = _Settings(device_names(device), sync, parent)
    if callable(name) or isinstance(name, classmethod):
        return Measurement(None, settings)(name)
    return Measurement(name, settings)
