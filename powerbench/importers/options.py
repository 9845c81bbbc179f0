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
