"""The spans of time in which a source was faulty."""

from bisect import bisect_right
from dataclasses import dataclass

from powerbench.core.flags import Flag
from powerbench.core.trace import Floats


@dataclass(frozen=True)
class FlaggedSpans:
    """A flag, and the spans of time over which it holds, in order."""

    flag: Flag
    starts_s: Floats
    ends_s: Floats

    def touches(self, start_s: float, end_s: float) -> bool:
        """Return whether any of the spans overlaps a window."""
        first = bisect_right(self.ends_s.data, start_s)
        return bool(first < len(self.starts_s) and self.starts_s[first] < end_s)
