"""What a user can tell `import` about a log."""

from dataclasses import dataclass
from datetime import tzinfo

from powerbench.core.imported import Scope


@dataclass(frozen=True)
class ImportOptions:
    """The options of `powerbench import`. An option that is None is left to what the log itself says."""

    interval_s: float | None = None
    """The time between rows that have no timestamp."""
    columns: tuple[str, ...] = ()
    """The headings of a log that has no header, or whose header does not fit its rows."""
    power_column: str | None = None
    """A heading, or one for each GPU with commas between them."""
    time_column: str | None = None
    """A heading, or those of a date and a time with a comma between them, or `none`."""
    gpu_column: str | None = None
    """The headings that tell GPUs apart, with commas between them, or `none`."""
    power_unit: str | None = None
    time_unit: str | None = None
    scope: Scope | None = None
    gpus: int | None = None
    """How many GPUs take turns in rows that do not name their GPU."""
    device: str | None = None
    """The index or UUID of the only GPU to keep."""
    day_first: bool | None = None
    decimal_comma: bool | None = None
    timezone: tzinfo | None = None
    """The zone of the log or of the marks, whichever states none."""
    by: tuple[str, ...] = ()
    """The labels by whose values a history's energy is totalled."""
    select: tuple[tuple[str, str], ...] = ()
    """Labels and their values, in which `*` is any text. Only the GPUs that have such a series are kept."""


@dataclass(frozen=True)
class ServerRange:
    """A Prometheus server, and the time to import from it in seconds since 1970."""

    url: str
    start_s: float
    end_s: float
