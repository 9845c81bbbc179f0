"""Decides, for a job in CI, whether run B's energy stays within a limit above run A's. A pass needs evidence."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from powerbench.core.errors import PowerbenchError
from powerbench.core.flags import Flag
from powerbench.core.formats import listing, printable, ratio_change, shortened
from powerbench.core.spelling import suggestion
from powerbench.report.comparison import Compared, Comparison
from powerbench.report.facts import HARDWARE, HOW_OPS_RUN
from powerbench.results.records import RunResult

GateVerdict = Literal["pass", "fail", "unresolved"]
STATUS: dict[GateVerdict, int] = {"pass": 0, "fail": 1, "unresolved": 3}
"""The exit status of each verdict."""
FIT_FLAGS = frozenset(
    {
        # These describe the work as it truly ran.
        Flag.POWER_CAPPED,
        Flag.NOT_BUSY,
        Flag.NOT_UNCAPPED,
        Flag.NON_FINITE_OUTPUT,
        Flag.GENERATOR_REPEATS,
        Flag.WAITS_FOR_PYTHON,
        Flag.INPUTS_IN_CACHE,
        # These are about other figures than the totals that are judged.
        Flag.NOT_REPLAYED,
        Flag.OVERLAPPING,
        Flag.SAMPLER_STALLED,
        # The interval allows for these.
        Flag.NOT_SETTLED,
        Flag.ALIASING,
        Flag.TIMINGS_ASSUMED,
        Flag.WINDOW_TOO_SHORT,
        Flag.PRECISION_NOT_REACHED,
        Flag.COARSE_TIMES,
    }
)
"""The flags that leave a figure fit to be judged. Any other makes it unfit, as a new one does until it is listed."""


@dataclass(frozen=True)
class Gate:
    """The verdict on a comparison. The field names are keys of --json."""

    limit: float
    verdict: GateVerdict
    above: tuple[str, ...]
    """The cells and windows whose energy surely rose by more than the limit."""
    reason: str
    unresolved: tuple[str, ...] = ()
    """Those that were shown to be neither within the limit nor above it, or that have no figure."""

    @property
    def status(self) -> int:
        """The exit status for the verdict."""
        return STATUS[self.verdict]


class _Judged(NamedTuple):
    """The verdict on one cell or name, by all its units."""

    verdict: GateVerdict
    row: Compared
    """The row that the verdict rests on."""
    doubt: str = ""
    """Why it is unresolved, in a sentence with {} where its name goes."""


def allowed_flags(option: str, names: Iterable[str]) -> set[Flag]:
    """Turn the flag names that the user gave to `option` into flags. Raise PowerbenchError for an unknown one."""
    known = [flag.value for flag in Flag]
    for name in names:
        if name not in known:
            raise PowerbenchError(f"{option} {printable(shortened(repr(name)))} is no flag. {suggestion(name, known)}")
    return set(map(Flag, names))


def gate(a: RunResult, b: RunResult, comparison: Comparison, limit: float, allowed: Collection[Flag] = ()) -> Gate:
    """Judge a comparison. `limit` is the rise in energy, as a share, that may pass. `allowed` flags count as fit."""
    limit_text = f"{100 * limit:g}%"
    if objections := list(_objections(a, b, comparison)):
        return Gate(limit, "unresolved", (), " ".join(objections))

    rows_by_name: dict[tuple[str, bool], list[Compared]] = {}
    for row in comparison.cells:
        # An idle state has power alone.
        if not row.aside and (row.time or row.energy):
            rows_by_name.setdefault((row.name, row.in_whole), []).append(row)
    judged = [_judge(rows, limit, FIT_FLAGS.union(allowed)) for rows in rows_by_name.values()]
    above = [one.row for one in judged if one.verdict == "fail"]
    unsure = [one for one in judged if one.verdict == "unresolved"]
    failed = dict.fromkeys(failure.label for run in (a, b) for failure in run.manifest.failures)
    unresolved = tuple(dict.fromkeys([*(one.row.name for one in unsure), *comparison.only_in_a, *failed]))
    if above:
        reason = f"Energy rose by more than {limit_text} in {_named(above)}."
        return Gate(limit, "fail", tuple(row.name for row in above), reason, unresolved)

    doubts = list(_gaps(a, b, comparison))
    if not any(one.row.energy for one in judged):
        doubts.append("Nothing has an energy in both runs.")
    else:
        for doubt in dict.fromkeys(one.doubt for one in unsure):
            rows = [one.row for one in unsure if one.doubt == doubt]
            doubts.append(doubt.replace("{}", _named(rows), 1))
    if doubts:
        return Gate(limit, "unresolved", (), " ".join(doubts), unresolved)

    notes = [f"No energy rose by more than {limit_text}."]
    if lone := [one.row.name for one in judged if one.row.energy and one.row.energy.change_ci is None]:
        notes.append(f"These ran once, so only the whole recording has an interval: {listing(lone, between='; ')}.")
    if comparison.only_in_b:
        notes.append(f"These are new, and have nothing to rise from: {listing(comparison.only_in_b, between='; ')}.")
    return Gate(limit, "pass", (), " ".join(notes))


def _objections(a: RunResult, b: RunResult, comparison: Comparison) -> Iterator[str]:
    """Yield each reason why no figure of the two runs can be judged."""
    for difference in comparison.differences:
        values = f"{difference.a or 'not told'}, against {difference.b or 'not told'}"
        if difference.what in HARDWARE:
            yield f"The runs differ in {difference.what} ({values}). Measure both on the same hardware."
        elif difference.what in HOW_OPS_RUN:
            yield f"The runs differ in {difference.what} ({values}). Measure both with the same options."
    for side, run in (("A", a), ("B", b)):
        # A plan's finished trials stand by themselves, and the figures of a recording do not.
        if run.manifest.plan is None and run.manifest.failures:
            failure = run.manifest.failures[0]
            yield f"Run {side} failed, in {failure.label}: {failure.reason}."
        elif run.manifest.plan is None and not run.complete:
            yield f"Run {side} is incomplete."


def _gaps(a: RunResult, b: RunResult, comparison: Comparison) -> Iterator[str]:
    """Yield each thing that should have been measured and was not."""
    for side, run in (("A", a), ("B", b)):
        if not run.complete:
            yield f"Run {side} is incomplete."
        if labels := [failure.label for failure in run.manifest.failures]:
            yield f"These failed in run {side}: {listing(labels, between='; ')}."
        for note in run.measured.windows.notes if run.measured else ():
            yield f"In run {side}: {note}"
    if comparison.only_in_a:
        yield f"Run B has no figure for {listing(comparison.only_in_a, between='; ')}."


def _judge(rows: Sequence[Compared], limit: float, fit_flags: Collection[Flag]) -> _Judged:
    """Judge one cell or name. It passes or fails only if it does so by every unit."""
    for row in rows:
        if row.energy is None:
            return _Judged("unresolved", row, "One of the runs has no energy for {}.")
        if row.unlike:
            return _Judged("unresolved", row, f"The work may not be the same in {{}}: {row.unlike}.")
        if unfit := listing(flag for flag in row.flags if flag not in fit_flags):
            doubt = f"A figure that is flagged {unfit} proves nothing, as in {{}}. Mend that, or allow the flag."
            return _Judged("unresolved", row, doubt)
    first = rows[0]
    verdicts = [_verdict(row, limit) for row in rows]
    if len(set(verdicts)) == 1 and verdicts[0] != "unresolved":
        return _Judged(verdicts[0], first)
    worst = max(rows, key=lambda row: row.energy.change if row.energy else 0.0)
    if "pass" in verdicts and "fail" in verdicts:
        cure = "Choose a unit with --per." if first.per else "Count the work, as in `window.count(tokens=512)`."
        return _Judged("unresolved", worst, f"The verdict depends on what is taken as the work in {{}}. {cure}")
    doubt = f"Energy may have risen by more than {100 * limit:g}% in {{}}. Measure more rounds or runs."
    return _Judged("unresolved", worst, doubt)


def _verdict(row: Compared, limit: float) -> GateVerdict:
    assert row.energy is not None
    if row.energy.change_ci is None:
        # A window that ran once has no interval. The whole recording, which holds it, must pass with one.
        return "pass" if row.in_whole and row.energy.change <= limit else "unresolved"
    low, high = row.energy.change_ci
    return "pass" if high <= limit else "fail" if low > limit else "unresolved"


def _named(rows: Sequence[Compared]) -> str:
    return listing(map(_with_change, rows), between="; ", longest=160)


def _with_change(row: Compared) -> str:
    if row.energy is None:
        return row.title
    by_unit = f", by {row.per}" if row.per else ""
    return f"{shortened(row.title, 80)} ({ratio_change(row.energy.change, row.energy.change_ci)}{by_unit})"
