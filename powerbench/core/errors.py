"""Expected failures. Each message names the cause and, where there is one, the cure."""


class PowerbenchError(Exception):
    """A failure that a user can act on. The command line prints it with no traceback."""


class DeviceError(PowerbenchError):
    """A compute device is missing, refused the work or failed during it."""


class SensorError(PowerbenchError):
    """A power sensor is missing or could not be read. `doctor` prints its `problem` and its `cure`."""

    problem = "sensor-unreadable"

    def __init__(self, message: str, cure: str | None = None, problem: str | None = None) -> None:
        super().__init__(message)
        self.cure = cure
        self.problem = problem or self.problem


class UnsupportedSensorError(SensorError):
    """The device has no power sensor, as against one that could not be read."""

    problem = "no-sensor"


class SensorLostError(SensorError):
    """The sensor will not answer again, so there is no point in waiting for it."""


class DiskError(PowerbenchError):
    """A file could not be written because its disk is full, over quota or failing. Its path may well be right."""


class LogError(PowerbenchError):
    """A file that was to be imported is not a power log, or can be read in several ways."""


class WrongResultError(PowerbenchError):
    """A kernel's output differs from its reference, so its power means nothing."""
