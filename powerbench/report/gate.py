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
        # These are about other values than the totals that are judged.
        Flag.NOT_REPLAYED,
        Flag.OVERLAPPING,
        Flag.NESTING_GUESSED,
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
"""The flags that leave a value fit to be judged. Any other makes it unfit, as a new one does until it is listed."""


@dataclass(frozen=True)
class Gate:
    """The verdict on whether a comparison's energies stay within a limit. The field names are keys of --json."""

    limit: float
    verdict: GateVerdict
    above: tuple[str, ...]
    """The cells and windows whose energy surely rose by more than the limit."""
    reason: str
    unresolved: tuple[str, ...] = ()
    """Those that were shown to be neither within the limit nor above it, or that have no value."""

    @property
    def status(self) -> int:
        """The process's exit status for the verdict: 0 for a pass, 1 for a failure and 3 for unresolved."""
        return STATUS[self.verdict]


class _Judgement(NamedTuple):
    """The verdict on one cell or window, taken over all its units of work."""

    verdict: GateVerdict
    row: Compared
    """The row that the verdict rests on."""
    reason: str = ""
    """Why it is unresolved, in a sentence with {} where its name goes."""


def allowed_flags(option: str, names: Iterable[str]) -> set[Flag]:
    """Turn the flag names that the user gave to `option` into flags. Raise PowerbenchError for an unknown one."""
    known = [flag.value for flag in Flag]
    for name in names:
        if name not in known:
            raise PowerbenchError(f"{option} {printable(shortened(repr(name)))} is no flag. {suggestion(name, known)}")
    return set(map(Flag, names))


def gate(a: RunResult, b: RunResult, comparison: Comparison, limit: float, allowed: Collection[Flag] = ()) -> Gate:
    """Decide whether energy rose from run A to run B by more than `limit`, a share: pass, fail or unresolved.

    Values with the `allowed` flags count as fit to be judged.
    """
    limit_text = f"{100 * limit:g}%"
    if objections := list(_reasons_not_to_judge(a, b, comparison)):
        return Gate(limit, "unresolved", above=(), reason=" ".join(objections))

    rows_by_name: dict[tuple[str, bool], list[Compared]] = {}
    for row in comparison.cells:
        # An idle state has power alone.
        if not row.aside and (row.time or row.energy):
            rows_by_name.setdefault((row.name, row.in_whole), []).append(row)
    judgements = [_judge_by_all_units(rows, limit, FIT_FLAGS.union(allowed)) for rows in rows_by_name.values()]
    above = [judgement.row for judgement in judgements if judgement.verdict == "fail"]
    unsure = [judgement for judgement in judgements if judgement.verdict == "unresolved"]
    unsure_names = [judgement.row.name for judgement in unsure]
    failed_names = [failure.label for run in (a, b) for failure in run.manifest.failures]
    unresolved = tuple(dict.fromkeys([*unsure_names, *comparison.only_in_a, *failed_names]))
    if above:
        reason = f"Energy rose by more than {limit_text} in {_list_with_changes(above)}."
        return Gate(limit, "fail", above=tuple(row.name for row in above), reason=reason, unresolved=unresolved)

    reasons = list(_missing_measurements(a, b, comparison))
    rows = [judgement.row for judgement in judgements]
    if any(row.energy for row in rows):
        reasons += _unresolved_sentences(unsure)
    else:
        reasons.append("Nothing has an energy in both runs.")
    if reasons:
        return Gate(limit, "unresolved", above=(), reason=" ".join(reasons), unresolved=unresolved)

    notes = [f"No energy rose by more than {limit_text}."]
    if ran_once := [row.name for row in rows if row.energy and row.energy.change_ci is None]:
        notes.append(f"These ran once, so only the whole recording has an interval: {listing(ran_once, between='; ')}.")
    if comparison.only_in_b:
        notes.append(f"These are new, and have nothing to rise from: {listing(comparison.only_in_b, between='; ')}.")
    return Gate(limit, "pass", above=(), reason=" ".join(notes))


def _unresolved_sentences(judgements: Sequence[_Judgement]) -> list[str]:
    """Write one sentence for each reason why cells or windows are unresolved, naming all those that it applies to."""
    rows_by_reason: dict[str, list[Compared]] = {}
    for judgement in judgements:
        rows_by_reason.setdefault(judgement.reason, []).append(judgement.row)
    return [reason.replace("{}", _list_with_changes(rows), 1) for reason, rows in rows_by_reason.items()]


def _reasons_not_to_judge(a: RunResult, b: RunResult, comparison: Comparison) -> Iterator[str]:
    """Yield a sentence for each reason why two runs cannot be judged at all, such as different hardware."""
    for difference in comparison.differences:
        values = f"{difference.a or 'not told'}, against {difference.b or 'not told'}"
        if difference.what in HARDWARE:
            yield f"The runs differ in {difference.what} ({values}). Measure both on the same hardware."
        elif difference.what in HOW_OPS_RUN:
            yield f"The runs differ in {difference.what} ({values}). Measure both with the same options."
    for side, run in (("A", a), ("B", b)):
        # A plan's finished trials stand by themselves, and the values of a recording do not.
        if run.manifest.plan is None and run.manifest.failures:
            failure = run.manifest.failures[0]
            yield f"Run {side} failed, in {failure.label}: {failure.reason}."
        elif run.manifest.plan is None and not run.complete:
            yield f"Run {side} is incomplete."
        # Work that was done twice would seem a rise, and work that a checkpoint saved or a kill lost would hide one.
        if run.earlier_attempts:
            yield f"Run {side} took {run.attempts:,} attempts, which may have repeated or lost work. Measure it in one."


def _missing_measurements(a: RunResult, b: RunResult, comparison: Comparison) -> Iterator[str]:
    """Yield a sentence for each thing that either run should have measured and did not."""
    for side, run in (("A", a), ("B", b)):
        if not run.complete:
            yield f"Run {side} is incomplete."
        if labels := [failure.label for failure in run.manifest.failures]:
            yield f"These failed in run {side}: {listing(labels, between='; ')}."
        for note in run.measured.windows.notes if run.measured else ():
            yield f"In run {side}: {note}"
    if comparison.only_in_a:
        yield f"Run B has no figure for {listing(comparison.only_in_a, between='; ')}."


def _judge_by_all_units(rows: Sequence[Compared], limit: float, fit_flags: Collection[Flag]) -> _Judgement:
    """Judge one cell or window by its row for each unit of work. It passes or fails only if it does so by all."""
    for row in rows:
        if row.energy is None:
            return _Judgement("unresolved", row, "One of the runs has no energy for {}.")
        if row.unlike:
            return _Judgement("unresolved", row, f"The work may not be the same in {{}}: {row.unlike}.")
        unfit = listing(flag for flag in row.flags if flag not in fit_flags)
        if unfit:
            reason = f"A figure that is flagged {unfit} proves nothing, as in {{}}. Mend that, or allow the flag."
            return _Judgement("unresolved", row, reason)
    first = rows[0]
    verdicts = [_row_verdict(row, limit) for row in rows]
    if len(set(verdicts)) == 1 and verdicts[0] != "unresolved":
        return _Judgement(verdicts[0], first)
    worst = max(rows, key=lambda row: row.energy.change if row.energy else 0.0)
    if "pass" in verdicts and "fail" in verdicts:
        cure = "Choose a unit with --per." if first.per else "Count the work, as in `window.count(tokens=512)`."
        return _Judgement("unresolved", worst, f"The verdict depends on what is taken as the work in {{}}. {cure}")
    reason = f"Energy may have risen by more than {100 * limit:g}% in {{}}. Measure more rounds or runs."
    return _Judgement("unresolved", worst, reason)


def _row_verdict(row: Compared, limit: float) -> GateVerdict:
    """Judge one row: it passes if its energy's interval ends within the limit, and fails if that lies wholly above."""
    assert row.energy is not None
    if row.energy.change_ci is None:
        # A window that ran once has no interval. The whole recording, which holds it, must pass with one.
        return "pass" if row.in_whole and row.energy.change <= limit else "unresolved"
    low, high = row.energy.change_ci
    if high <= limit:
        return "pass"
    return "fail" if low > limit else "unresolved"


def _list_with_changes(rows: Sequence[Compared]) -> str:
    """Write the first few rows' titles as one list, each with its change in energy."""
    return listing(map(_title_with_change, rows), between="; ", longest=160)


def _title_with_change(row: Compared) -> str:
    """Write a row's title, followed in brackets by its change in energy if it has one."""
    if row.energy is None:
        return row.title
    by_unit = f", by {row.per}" if row.per else ""
    return f"{shortened(row.title, 80)} ({ratio_change(row.energy.change, row.energy.change_ci)}{by_unit})"
