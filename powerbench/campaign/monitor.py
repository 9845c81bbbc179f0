"""A run's sampler. It stores every reading, and keeps the last few seconds at hand."""

from collections import deque
from contextlib import ExitStack

from powerbench.campaign.rig import SensedDevice
from powerbench.core.clock import NS
from powerbench.core.device import Source
from powerbench.core.errors import PowerbenchError, SensorError
from powerbench.core.response import SensorModel
from powerbench.core.trace import Reading, Trace
from powerbench.energy.estimator import Estimator
from powerbench.sensors.sampler import Sampler, usual_pace_s
from powerbench.store.writer import RunWriter

_STATE_SPEED_UP = 4
"""The device's state is polled so many times as often as usual, since a short trial needs several readings of it."""
_RETRY_S = 0.5
"""A sensor that is not answering is checked again after this long."""


class Monitor:
    """Samples a run's sensor. On a device with none it reads nothing, and never waits.

    `index` is the device's place among those of the run.
    """

    def __init__(self, rig: SensedDevice, model: SensorModel, writer: RunWriter, keep_s: float, index: int = 0) -> None:
        self._index = index
        self._rig = rig
        self._model = model
        self._writer = writer
        self._keep_ns = round(keep_s * NS)
        self._recent: deque[Reading] = deque()
        self._sampler: Sampler | None = None
        response = model.best(rig.sensor.info.sources) if rig.sensor else None
        self.period_s = response.period_s if response else 0.0
        """The time between two updates of the sensor's best source."""
        self.tail_s = response.tail_s if response else 0.0
        """How long after a window its last readings arrive."""

    def start(self, exits: ExitStack) -> None:
        """Start sampling the sensor in the background, until `exits` is closed."""
        sensor = self._rig.sensor
        if sensor is None:
            return
        pace_s = usual_pace_s(sensor)
        for source in {Source.STATUS, Source.ACTIVITY}.intersection(pace_s):
            pace_s[source] /= _STATE_SPEED_UP
        self._sampler = exits.enter_context(Sampler(sensor, self._rig.clock, self._record, pace_s))

    def estimator(self) -> Estimator:
        """Return an energy estimator over the last few seconds of readings, up to now."""
        if self._sampler:
            self._sampler.refresh()
        return Estimator(Trace.from_readings(self._recent.copy()), self._model, self._rig.device)

    def catch_up(self, end_ns: int) -> None:
        """Wait until all readings of a window that ends at `end_ns` are stored. Raise if the sampler has died."""
        if self._sampler is None:
            return
        clock = self._rig.clock
        clock.sleep((end_ns - clock.now_ns()) / NS + self.tail_s)
        self._sampler.refresh()
        while not self._sampler.answering and self._sampler.failure is None:
            clock.sleep(_RETRY_S)
        failure = self._sampler.failure
        if isinstance(failure, PowerbenchError) and not isinstance(failure, SensorError):
            raise failure
        if failure is not None:
            raise SensorError(f"the sampler died: {failure}. Run `powerbench doctor`.") from failure

    def _record(self, readings: list[Reading]) -> None:
        """Write new readings to the run, and add them to the recent ones, of which the oldest are dropped."""
        self._writer.add_readings(self._index, readings)
        self._recent += readings
        oldest_ns = self._rig.clock.now_ns() - self._keep_ns
        while self._recent and self._recent[0][0] < oldest_ns:
            self._recent.popleft()
