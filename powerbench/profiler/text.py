"""Writes a profile as tables and sentences."""

from collections.abc import Sequence

from powerbench.core.flags import Flag
from powerbench.core.formats import half_width, listing, printable, quantity, shortened
from powerbench.profiler.breakdown import POWER_LIMIT, UNEXPLAINED, Amount, Breakdown, with_parents
from powerbench.profiler.folding import folded_names
from powerbench.profiler.kinds import COPY, ELEMENTWISE
from powerbench.report import text
from powerbench.report.floor_text import FlooredWork, with_floors
from powerbench.results.summary import Section, Summary

STOPPED = "This profile was stopped before every operator was replayed, so it has no figures. Profile the step again."
_MOST_ROWS = 15
_MOST_SHAPE_ROWS = 10
_MOST_PHASE_COLUMNS = 5
_LEAST_SHARE_SHOWN = 0.005
"""A smaller share would be written as 0%."""
_NOTABLE_SHARE = 0.1
"""Copies and element-wise work, or the optimizer, get advice if they take more than this share of the step."""
_NOTABLE_WAITING_SHARE = 0.05
_NOTABLE_CLOCK_DIFFERENCE = 0.02


def summary(breakdown: Breakdown) -> Summary:
    """Sum up a profile: its findings, its tables, and how it was measured."""
    columns = ("phase", "calls", "time", "power", "energy", f"energy/{breakdown.unit}", "share", "pooled", "flags")
    operators = text.Table(("operator", *columns), _operator_rows(breakdown), left=(0, 1, 9))
    shapes = text.Table(("costliest shapes", *columns), _shape_rows(breakdown), left=(0, 1, 9))
    sections = [
        Section("Operators", text="", table=operators),
        Section("Costliest shapes", text="", table=shapes),
        Section("Costliest modules", text="", table=_modules_table(breakdown)),
    ]
    if breakdown.has_windows:
        phases = text.Table(("phase", "", *columns[1:]), _phase_rows(breakdown), left=(0, 1, 9))
        sections.insert(0, Section("Phases", text="", table=phases))
    findings = _cost_findings(breakdown) + _share_findings(breakdown) + _caveats(breakdown)
    without_floors = Summary(findings, sections=sections, controls=[_method_note(breakdown)])
    return with_floors(without_floors, _floored_operators(breakdown), breakdown.cost_table, each="a step")


def _floored_operators(breakdown: Breakdown) -> list[FlooredWork]:
    """Return each operator in each phase that has both an energy and a floor."""
    totals = breakdown.totals_by(lambda piece: [printable(f"{piece.shape.operator}, {piece.phase}")])
    return [
        FlooredWork(name, amount.energy_j, amount.energy_ci_j, amount.floor_j, amount.flags)
        for name, amount in totals.items()
        if amount.energy_j is not None and amount.floor_j
    ]


def _operator_rows(breakdown: Breakdown) -> list[Sequence[str]]:
    """Return text rows for the costliest operators, the others together, what belongs to none, and the whole step."""
    totals = breakdown.totals_by(lambda piece: [(piece.shape.operator, piece.phase)])
    rows = [_text_row(breakdown, name, phase, amount) for (name, phase), amount in list(totals.items())[:_MOST_ROWS]]
    unlisted = set(list(totals)[_MOST_ROWS:])
    if unlisted:
        pieces = [piece for piece in breakdown.pieces if (piece.shape.operator, piece.phase) in unlisted]
        rows.append(_text_row(breakdown, f"{len(unlisted)} more", "", breakdown.total(pieces)))
    return rows + _closing_rows(breakdown)


def _phase_rows(breakdown: Breakdown) -> list[Sequence[str]]:
    """Return text rows for the costliest phases, the others together, what belongs to none, and the whole step."""
    totals = breakdown.totals_by(lambda piece: [piece.phase])
    rows = [_text_row(breakdown, name, "", amount) for name, amount in list(totals.items())[:_MOST_ROWS]]
    unlisted = set(list(totals)[_MOST_ROWS:])
    if unlisted:
        pieces = [piece for piece in breakdown.pieces if piece.phase in unlisted]
        rows.append(_text_row(breakdown, f"{len(unlisted)} more", "", breakdown.total(pieces)))
    return rows + _closing_rows(breakdown)


def _closing_rows(breakdown: Breakdown) -> list[Sequence[str]]:
    """Return text rows for what belongs to no operator, and for the whole step."""
    amounts = breakdown.other_rows | {UNEXPLAINED: breakdown.unexplained, "the step, as it ran": breakdown.step}
    return [_text_row(breakdown, name, "", amount) for name, amount in amounts.items()]


def _shape_rows(breakdown: Breakdown) -> list[Sequence[str]]:
    """Return text rows for the costliest pairs of an operator and a shape."""
    totals = breakdown.totals_by(lambda piece: [(f"{piece.shape.operator} {piece.shape.shape}", piece.phase)])
    costliest = list(totals.items())[:_MOST_SHAPE_ROWS]
    return [_text_row(breakdown, name, phase, amount) for (name, phase), amount in costliest]


def _text_row(breakdown: Breakdown, name: str, phase: str, amount: Amount) -> Sequence[str]:
    """Write an amount as a row of the table of operators or of shapes: its calls, time, power, energy and share."""
    return (
        shortened(name, 60),
        shortened(phase, 30),
        "" if amount.calls is None else f"{amount.calls:,}",
        quantity(amount.time_s if abs(amount.time_s or 0.0) > 1e-12 else None, "s"),
        quantity(breakdown.row(amount)["power_w"], "W"),
        _energy_text(amount),
        _unit_energy_text(breakdown, amount),
        _percent(breakdown.share(amount)),
        text.percent(amount.pooled) if amount.pooled >= _LEAST_SHARE_SHOWN else "",
        text.flag_names(amount.flags),
    )


def _modules_table(breakdown: Breakdown) -> text.Table:
    """Return a table of the costliest modules, each with those inside it, by phase. Like layers share a row."""
    shown_names = folded_names(breakdown.pieces)
    totals = breakdown.totals_by(lambda piece: with_parents(shown_names[piece.module]))
    by_phase = breakdown.totals_by(
        lambda piece: [(name, piece.phases[0]) for name in with_parents(shown_names[piece.module])]
    )

    phases = breakdown.phases if len(breakdown.phases) <= _MOST_PHASE_COLUMNS else []

    def energy_or_time(amount: Amount) -> str:
        """Write an amount's energy, or with no sensor its time, with no interval."""
        return quantity(amount.time_s, "s") if breakdown.step.energy_j is None else quantity(amount.energy_j, "J")

    rows = [
        (
            shortened(name, 60),
            *(energy_or_time(by_phase.get((name, phase), Amount())) for phase in phases),
            energy_or_time(total) if total.energy_j is None else _energy_text(total),
            _unit_energy_text(breakdown, total),
            _percent(breakdown.share(total)),
            text.flag_names(total.flags),
        )
        for name, total in list(totals.items())[:_MOST_ROWS]
    ]
    header = ("costliest modules, with those inside", *phases, "in all", f"energy/{breakdown.unit}", "share", "flags")
    return text.Table(header, rows, left=(0, len(header) - 1))


def _cost_findings(breakdown: Breakdown) -> list[str]:
    """Say what one step costs, and how closely its parts add up to that."""
    step = breakdown.step
    sentences = []
    if breakdown.unit is not None:
        sentences.append(f"One step does {breakdown.costs(step)[breakdown.unit].describe()}.")
    cost = quantity(step.time_s, "s") + ("" if step.energy_j is None else f" and {_energy_text(step)}")
    sentences.append(f"One step takes {cost}, in {breakdown.operators.calls:,} operators.")
    warning = " That is too far off to trust the rows." if breakdown.is_unexplained else ""
    unexplained_share = breakdown.share(breakdown.unexplained)
    if step.energy_j is None:
        # Waiting is whatever time is left, so with it the parts would always sum to the step.
        replayed = _percent(breakdown.share(breakdown.operators))
        sentences.append(f"The operators' replays take {replayed} of that time.{warning}")
    elif unexplained_share is not None:
        sentences.append(f"The parts sum to {1 - unexplained_share:.1%} of its energy.{warning}")
    return sentences


def _share_findings(breakdown: Breakdown) -> list[str]:
    """Say how the step splits by phase and by kind, with advice where copies, the optimizer or waiting take much."""
    sentences = []
    if breakdown.has_windows:
        by_phase = breakdown.totals_by(lambda piece: piece.phases[:1])
        listed = [f"{shortened(name, 30)} {_percent(breakdown.share(amount))}" for name, amount in by_phase.items()]
        sentences.append(f"By phase, without the waiting between its operators: {listing(listed, most=9)}.")
    by_kind = breakdown.totals_by(lambda piece: [piece.shape.kind])
    shares = {kind: breakdown.share(amount) or 0.0 for kind, amount in by_kind.items()}
    if listed := [f"{kind} {share:.0%}" for kind, share in shares.items() if share >= _LEAST_SHARE_SHOWN]:
        sentences.append(f"By kind: {listing(listed, most=9)}.")

    memory_share = shares.get(COPY, 0.0) + shares.get(ELEMENTWISE, 0.0)
    if memory_share > _NOTABLE_SHARE:
        sentences.append(
            f"Copies and element-wise work take {memory_share:.0%}. torch.compile or fused operators cut that."
        )

    optimizer_pieces = [piece for piece in breakdown.pieces if piece.shape.phase == "optimizer"]
    optimizer_share = breakdown.share(breakdown.total(optimizer_pieces)) or 0.0
    is_fused = any("fused" in piece.shape.operator for piece in optimizer_pieces)
    if optimizer_share > _NOTABLE_SHARE and not is_fused:
        sentences.append(f"The optimizer takes {optimizer_share:.0%}. Try it with fused=True.")

    waiting_share = breakdown.share(breakdown.waiting) or 0.0
    if waiting_share > _NOTABLE_WAITING_SHARE:
        sentences.append(
            f"Waiting for the host between operators takes {waiting_share:.0%}. A larger batch, torch.compile or a "
            "CUDA graph cuts that."
        )
    return sentences


def _caveats(breakdown: Breakdown) -> list[str]:
    """Say which operators were not replayed and why, and whether the step ran at another clock than the replays."""
    sentences = []
    for reason in dict.fromkeys(shape.not_replayed for shape in breakdown.not_replayed):
        operators = dict.fromkeys(shape.operator for shape in breakdown.not_replayed if shape.not_replayed == reason)
        names = listing(operators, most=4)
        sentences.append(f"Not replayed: {names} ({reason}). That work, and any waiting, is in what is unexplained.")
    step_mhz, replay_mhz = breakdown.step_mhz, breakdown.replay_mhz
    if step_mhz and replay_mhz and abs(step_mhz / replay_mhz - 1) > _NOTABLE_CLOCK_DIFFERENCE:
        cause = ", at its power limit" if Flag.POWER_CAPPED in breakdown.step.flags else ""
        ending = f": the row {POWER_LIMIT} has the difference." if POWER_LIMIT in breakdown.other_rows else "."
        sentences.append(
            f"The step ran at {step_mhz:.0f} MHz{cause}, and the replays at {replay_mhz:.0f} MHz. An "
            f"operator costs less at a lower clock{ending}"
        )
    return sentences


def _method_note(breakdown: Breakdown) -> str:
    """Write the paragraph that says how a profile was measured, and what its intervals leave out."""
    called = f"The step was called {breakdown.step_calls:,} times. " if breakdown.step_calls else ""
    if breakdown.restores_state:
        called += (
            "Its tensors, optimizers, schedulers and random generators were put back. A data loader's place, a plain "
            "counter, and what it logged or saved were not. "
        )
    if breakdown.step.energy_j is None:
        return f"{called}Operators were replayed on copies of their inputs. With no energy, shares are of time."
    return (
        f"{called}Operators were replayed on copies of their inputs. Waiting is the time that they leave, at idle "
        "power. `pooled` is how much of a row was measured "
        "together with others, and given its joules by time. Intervals leave out how a replay differs from the step."
    )


def _energy_text(amount: Amount) -> str:
    """Write an amount's joules, with their interval."""
    return quantity(amount.energy_j, "J", half_width(amount.energy_ci_j))


def _unit_energy_text(breakdown: Breakdown, amount: Amount) -> str:
    """Write an amount's joules for one unit of the step's work, or nothing if the step counts none."""
    return "" if breakdown.unit is None else breakdown.costs(amount)[breakdown.unit].energy_text()


def _percent(share: float | None) -> str:
    """Write a share as a percentage with one decimal, or `-` if it is unknown."""
    return "-" if share is None else f"{share:z.1%}"
