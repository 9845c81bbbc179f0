"""`powerbench.measure`: the energy of a block of Python code."""

import functools
import inspect
import math
import re
from collections.abc import Callable
from itertools import repeat as times
from types import TracebackType
from typing import Any, Concatenate, ParamSpec, Protocol, Self, SupportsFloat, TypeVar, cast, overload

from powerbench.campaign.lengths import default_lengths
from powerbench.core.clock import NS, Span
from powerbench.core.counts import UnitCost
from powerbench.core.energy import Energy
from powerbench.core.errors import PowerbenchError
from powerbench.core.flags import Flag
from powerbench.core.formats import describe_energy, shortened
from powerbench.energy.windows import in_parallel
from powerbench.meter.backlog import BACKLOG
from powerbench.meter.calls import Calls
from powerbench.meter.process import PROCESS
from powerbench.meter.repeat import SHORTEST_TRIAL, CallWindow, Repeated, repeat
from powerbench.meter.shared_sampler import POOL
from powerbench.meter.synchronize import synchronize_loaded
from powerbench.meter.targets import CURRENT, Devices, device_names
from powerbench.meter.window import LiveWindow, Request

_Arguments = ParamSpec("_Arguments")
_AfterSelf = ParamSpec("_AfterSelf")
_Returned = TypeVar("_Returned", covariant=True)
_Owner = TypeVar("_Owner")
Sync = bool | Callable[[], object]
_RECORD_KEYS = ("duration_s", "energy_j", "energy_low_j", "energy_high_j", "share_j", "power_w", "simulated")
_TAKEN, _SMALL, _ONE_DEVICE = frozenset(_RECORD_KEYS), 1 << 53, (int, str, type(None))
"""For the usual arguments, which skip the checks. With cold caches, those cost as much as the rest of a marker."""


class Measurement:
    """One window of time on one or more GPUs. `measure` makes it.

    Its figures are worked out when first read, which waits about 0.1 s if the window has only just closed.
    """

    __slots__ = ("_held", "_index")

    def __init__(self, window: LiveWindow) -> None:
        self._held: LiveWindow | Calls = window
        self._index = 0

    @property
    def name(self) -> Any:
        return self._window.name

    @name.setter
    def name(self, name: str | None) -> None:
        BACKLOG.settle()
        self._window.name = name

    def start(self) -> Self:
        """Open the window. For windows that overlap without nesting; otherwise use `with`."""
        self._window.open(False)
        return self

    def stop(self) -> Self:
        self._window.close()
        return self

    def __enter__(self) -> Self:
        self._window.open(True)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if (window := self._window).end_ns is None:
            window.close()

    def __call__(self, function: Callable[_Arguments, _Returned]) -> "MeasuredFunction[_Arguments, _Returned]":
        """As a decorator: each call gets its own window, added to the function's `measurements` list."""
        if isinstance(function, staticmethod | classmethod):
            method: Any = type(function)(measured_method := self(function.__func__))
            method.measurements = measured_method.measurements
            return cast(MeasuredFunction[_Arguments, _Returned], method)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise PowerbenchError("a generator runs after its call returns. Put `with measure():` around its loop.")
        name, request = self.name or getattr(function, "__name__", None), self._window.request
        measurements: list[Measurement] = []
        latest: list[Calls] = []

        def begin() -> Measurement:
            measurements.append(measurement := Measurement(LiveWindow(name, request)))
            return measurement.__enter__()

        def measured(*args: Any, **kwargs: Any) -> Any:
            measurement = begin()
            try:
                return function(*args, **kwargs)
            finally:
                measurement._close_into(latest)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            measurement = begin()
            try:
                return await cast(Any, function)(*args, **kwargs)
            finally:
                measurement._close_into(latest)

        wrapper: Any = functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else measured)
        wrapper.measurements = measurements
        return cast(MeasuredFunction[_Arguments, _Returned], wrapper)

    def count(self, /, **amounts: SupportsFloat) -> Self:
        """Add to the work done in this window, in any units: `window.count(tokens=512)`. It may have closed."""
        added: dict[str, Any] = amounts
        for unit in added:
            if type(amount := added[unit]) is not int or not 0 <= amount < _SMALL or unit in _TAKEN:
                added[unit] = _amount(unit, amount)
        window = self._window
        if window.start_ns is None:
            raise PowerbenchError("this measurement has not started. Count in its block, or after it.")
        with BACKLOG.lock:
            before, closed = window.counts, window.is_settled
            window.counts = added if before is None else before | {x: before.get(x, 0) + added[x] for x in added}
        # A forked child has the log's numbers, but not its lock or its place in the files.
        if closed and window.entry is not None and window.pid == PROCESS.pid:
            window.entry.log.add(window.entry, None, added)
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
        request = self._window.request

        def run(calls: int) -> CallWindow:
            with Measurement(LiveWindow(self.name, request)) as window:
                for _ in times(None, calls):
                    function()
            return CallWindow(calls, Span(*window._window.marks()), window._total, window._window.busiest_estimator)

        targets = [sampler.target for sampler in request.find()]
        lengths = SHORTEST_TRIAL
        for target in targets:
            lengths = lengths.at_least(default_lengths(target.device, target.model, short=True))
        tail_s = max(target.tail_s for target in targets)
        return repeat(run, lengths, tail_s, precision, max_s, any(target.device.simulated for target in targets))

    @property
    def devices(self) -> dict[str, Energy]:
        """Each GPU's own figures, by its index in `powerbench devices`."""
        return dict(self._window.measured().energies)

    @property
    def duration_s(self) -> float:
        start_ns, end_ns = self._window.marks()
        return (end_ns - start_ns) / NS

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
        return self._window.measured().share_j

    @property
    def counts(self) -> dict[str, float]:
        """What `count` was given, summed by unit."""
        return {unit: float(amount) for unit, amount in (self._window.counts or {}).items()}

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
        return self._total().power_w

    @property
    def method(self) -> str:
        return self._total().method

    @property
    def flags(self) -> tuple[Flag, ...]:
        return self._total().flags

    @property
    def simulated(self) -> bool:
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
        window = self._window
        label = "Measurement" if self.name is None else f"Measurement {self.name!r}"
        if window.end_ns is None or (window.figures is None and window.pid != PROCESS.pid):
            return f"<{label}: {'not started' if window.start_ns is None else 'open'}>"
        return f"<{label}: {describe_energy(self._total())}{', simulated' if self.simulated else ''}>"

    def __getstate__(self) -> tuple[Any, ...]:
        """A closed window can be pickled, so that a worker process can return it."""
        return self.name, self._window.marks(), self._window.measured(), self.counts

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._held = window = LiveWindow(None, Request(tuple, None, False))
        window.name, (window.start_ns, window.end_ns), window.figures, window.counts = state

    @property
    def _window(self) -> LiveWindow:
        if isinstance(held := self._held, Calls):
            held = self._held = held.window(self._index)
        return held

    def _total(self) -> Energy:
        return in_parallel(list(self.devices.values()))

    def _costs(self) -> dict[str, UnitCost]:
        share_j, total = self.share_j or None, self._total()
        interval_j = None
        if share_j and total.energy_j and total.energy_ci_j:
            part = share_j / total.energy_j
            interval_j = part * total.energy_ci_j[0], part * total.energy_ci_j[1]
        counts = self.counts.items()
        return {unit: UnitCost.of(unit, amount, share_j, interval_j, self.duration_s) for unit, amount in counts}

    def _close_into(self, latest: list[Calls]) -> None:
        """Close a call's window, and pack it with the calls before it."""
        if (window := self._window).end_ns is None:
            window.close()
        BACKLOG.settle()
        with BACKLOG.lock:
            if window.counts is None and window.figures is None:
                if not latest or (index := latest[0].add(window)) is None:
                    latest[:] = [Calls(window)]
                    index = latest[0].add(window) or 0
                self._index, self._held = index, latest[0]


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
def measure(name: str | None = None, *, device: Devices = None, sync: Sync = True) -> Measurement: ...
@overload
def measure(name: Callable[_Arguments, _Returned], /) -> MeasuredFunction[_Arguments, _Returned]: ...
def measure(name: str | Callable[..., Any] | None = None, *, device: Devices = None, sync: Sync = True) -> Any:
    """Measure the GPUs' energy during a `with` block, or during each call of a decorated function.

    Args:
        name: The window's name in a recording. A decorated function's own name is the default.
        device: An index from `powerbench devices`, a UUID, a PCI address, "sim", a list of them, or "current" for the
            GPU that this process uses. The default is every visible GPU.
        sync: What is called at both ends of the window, to wait for queued GPU work. True waits for PyTorch and CuPy if
            they are in use, and False waits for nothing.

    Returns:
        A `Measurement`, with `energy_j` in joules, `power_w` in watts and `duration_s` in seconds. A decorated function
        keeps one for each of its calls in its list `measurements`.

    Example:
        >>> with powerbench.measure("decode", device="sim") as window:
        ...     time.sleep(0.5)
        >>> window.count(tokens=100).joules_per["tokens"] == window.energy_j / 100
        True
    """
    if type(name) is str and type(device) in _ONE_DEVICE and type(sync) is bool:
        return Measurement(LiveWindow(name, _request(device, sync)))
    if callable(name) or isinstance(name, classmethod):
        return measure(device=device, sync=sync)(name)
    wanted = device_names(device) or None
    if isinstance(sync, bool):
        return Measurement(LiveWindow(name, _request(wanted, sync)))
    if not callable(sync):
        raise PowerbenchError(f"sync must be True, False or a function, not {sync!r}")
    return Measurement(LiveWindow(name, _request(wanted, False)._replace(sync=sync)))


@functools.lru_cache(256)
def _request(device: Devices, sync: bool) -> Request:
    wanted = device_names(device)
    find = POOL.current_samplers if wanted == (CURRENT,) else functools.partial(POOL.samplers, wanted)
    return Request(find, synchronize_loaded if sync else None, not wanted)
