"""Words the notes on what an import skipped, left out or assumed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

from powerbench.core.formats import printable
from powerbench.core.trace import Channel
from powerbench.importers.readings.files import LogFile
from powerbench.importers.readings.left_out import LeftOutTime, format_seconds
from powerbench.importers.readings.parts import LogPart

_CAUSES = {
    Channel.PAUSED_S: "Time left out where the log pauses",
    Channel.LOST_S: "Time left out where a GPU's power is lost",
}
_MOST_PART_NOTES = 4
_LEAST_OVERLAP_S = 1
"""Logs that follow one another may share a stamp in whole seconds."""


class ImportNotes:
    """Counts what happened to an import's files and lines, and keeps the first example of each kind."""

    def __init__(self, source: str) -> None:
        self.skipped_lines = 0
        self._source = source
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._left_out_s: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        """The seconds left out, by cause and then by GPU."""

    def add(self, kind: str, example: str, count: int = 1) -> None:
        """Count more cases of one kind, such as `Files left out`."""
        self._counts[kind] += count
        self._examples.setdefault(kind, example)

    def add_file(self, file: LogFile) -> None:
        """Count the lines, rows, tables and time that were left out of a file."""
        where = "" if file.name == self._source else f"{file.name}, "
        self.skipped_lines += file.skipped.count
        first = file.skipped.first
        if first:
            self.add("Lines skipped", f"{where}line {first.number}: {first.text}", file.skipped.count)
        cut = file.skipped.cut
        if cut:
            self.add("Last lines dropped, since they are cut short", f"{where}line {cut.number}: {cut.text}")
        mig_rows = sum(part.mig_rows for part in file.parts)
        if mig_rows:
            self.add("Rows of MIG slices left out, since they repeat their card's power", f"in {file.name}", mig_rows)
        if file.tables_without_power:
            self.add("Tables left out, since they tell no power", f"in {file.name}", file.tables_without_power)
        setbacks = [time for part in file.parts for time in part.left_out if time.seconds is None]
        if setbacks:
            # Each GPU's rows show the same places.
            places = max(Counter(time.gpu for time in setbacks).values())
            kind = "Places where the clock goes back, which are taken to start another log"
            self.add(kind, where + setbacks[0].where, places)
        for time in chain(*(part.left_out for part in file.parts), _pauses_between(file.parts)):
            if time.seconds is not None:
                self._left_out_s[_CAUSES[time.cause]][time.gpu] += time.seconds
                self._examples.setdefault(_CAUSES[time.cause], where + time.where)

    def sentences(self, parts: Sequence[LogPart]) -> tuple[str, ...]:
        """Return the notes on all that was counted, and on the parts that the run keeps."""
        amounts = {kind: f"{count:,}" for kind, count in self._counts.items()}
        for cause, by_gpu_s in self._left_out_s.items():
            longest = format_seconds(max(by_gpu_s.values()))
            amounts[cause] = longest if len(by_gpu_s) == 1 else f"up to {longest} on each of {len(by_gpu_s)} GPUs"
        notes = [f"{kind}: {amount}. The first is {self._examples[kind]}" for kind, amount in amounts.items()]
        notes += list(dict.fromkeys(note for part in parts for note in part.notes))[:_MOST_PART_NOTES]
        return tuple(map(printable, notes + _overlap_note(parts)))


def _gaps_between(parts: Sequence[LogPart]) -> Iterator[tuple[LogPart, LogPart, float]]:
    """Yield each two parts that follow one another by their dates, and the seconds between them."""
    dated = sorted(
        (part for part in parts if part.stored.started and part.origins_s), key=lambda part: part.origins_s[0]
    )
    for earlier, later in pairwise(dated):
        yield earlier, later, later.origins_s[0] - (earlier.origins_s[0] + earlier.length_s)


def _pauses_between(parts: Sequence[LogPart]) -> Iterator[LeftOutTime]:
    """Yield each GPU's pauses between the tables of one file."""
    for _, later, gap_s in _gaps_between(parts):
        for gpu in later.gpus if gap_s > 0 else ():
            yield LeftOutTime(gpu.label, Channel.PAUSED_S, gap_s, f"before the header at {later.stored.started}")


def _overlap_note(parts: Sequence[LogPart]) -> list[str]:
    """Return a note on the first two logs that cover one GPU at one time, if any do."""
    for earlier, later, gap_s in _gaps_between(parts):
        if gap_s < -_LEAST_OVERLAP_S and earlier.gpus.keys() & later.gpus.keys():
            files = f"{earlier.stored.file} and {later.stored.file}"
            return [f"{files} overlap in time, and are added as one GPU's. If they are of two, import each alone."]
    return []
