"""`powerbench.measure`: the energy of a block of Python code."""

import functools
import inspect
import math
import re
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, cast, overload

from powerbench.campaign.lengths import default_lengths
from powerbench.core.counts import UnitCost
from powerbench.core.energy import Energy
from powerbench.core.errors import PowerbenchError
from powerbench.core.flags import Flag
from powerbench.core.formats import describe_energy, describe_gpus, shortened
from powerbench.energy.windows import in_parallel
from powerbench.meter.compiling import never_compiled
from powerbench.meter.meter import METER, Sync
from powerbench.meter.repeat import SHORTEST_TRIAL, CallWindow, Repeated, repeat
from powerbench.meter.targets import Devices, device_names
from powerbench.meter.window import RECORD_KEYS, Default, LiveWindow, Settings

_Arguments = ParamSpec("_Arguments")
_AfterSelf = ParamSpec("_AfterSelf")
_Returned = TypeVar("_Returned", covariant=True)
_Owner = TypeVar("_Owner")


class Measurement(LiveWindow):
    """One window of time on one or more GPUs. `measure` makes it.

    Its figures are worked out when first read, which waits about 0.1 s if the window has only just closed.
    """

    __slots__ = ()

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

        @never_compiled
        def open_window() -> Measurement:
            measurements.append(window := Measurement(name, self._settings))
            return window._open(is_block=True)

        def measured(*args: Any, **kwargs: Any) -> Any:
            window = open_window()
            try:
                return function(*args, **kwargs)
            finally:
                window.stop()

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            window = open_window()
            try:
                return await cast(Any, function)(*args, **kwargs)
            finally:
                window.stop()

        wrapper: Any = functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else measured)
        wrapper.measurements = measurements
        return cast(MeasuredFunction[_Arguments, _Returned], wrapper)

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
    def ready(self) -> bool:
        """Whether its results can be read without waiting for the GPU or the sensor. Asking never waits."""
        row = self._own_row()
        if self._results is not None:
            return True
        if row is None or row.is_open or row.pid != METER.pid:
            return False
        METER.collect_marks()
        now_ns = METER.clock.now_ns()
        return row.is_complete and all(sampler.due_ns(row.start_ns, row.end_ns) <= now_ns for sampler in row.samplers)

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
        row = self._own_row()
        return dict(row.counts or {}) if row else {}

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
        record: dict[str, float | None] = dict(zip(RECORD_KEYS, figures, strict=True))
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
        row = self._own_row()
        label = "Measurement" if self.name is None else f"Measurement {self.name!r}"
        if row is None or row.is_open or (self._results is None and row.pid != METER.pid):
            return f"<{label}: {'not started' if row is None else 'open'}>"
        parts = describe_energy(self._total()), describe_gpus(self.devices), "simulated" if self.simulated else ""
        return f"<{label}: {', '.join(filter(None, parts))}>"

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


@overload
def measure(
    name: str | None = None, *, device: Devices = None, sync: Sync = None, parent: Measurement | Default | None = ...
) -> Measurement: ...
@overload
def measure(name: Callable[_Arguments, _Returned], /) -> MeasuredFunction[_Arguments, _Returned]: ...
def measure(
    name: str | Callable[..., Any] | None = None,
    *,
    device: Devices = None,
    sync: Sync = None,
    parent: Measurement | Default | None = Default.ENCLOSING,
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
    if not (parent is None or isinstance(parent, (Default, Measurement))):
        raise PowerbenchError(f"parent must be a window from measure(), or None, not {shortened(repr(parent))}")
    settings = Settings(device_names(device), sync, parent)
    if callable(name) or isinstance(name, classmethod):
        return Measurement(None, settings)(name)
    return Measurement(name, settings)
