"""Expected failures. Each message names the cause and, where there is one, the cure."""


class PowerbenchError(Exception):
    """A failure that a user can act on. The command line prints it with no traceback."""


class DeviceError(PowerbenchError):
    """A compute device is missing, refused the work or failed during it."""


class SensorError(PowerbenchError):
    """A power sensor is missing or could not be read."""


class WrongResultError(PowerbenchError):
    """A kernel's output differs from its reference, so its power means nothing."""
