"""A profile as tables and sentences."""

from collections.abc import Sequence

from powerbench.core.flags import Flag
from powerbench.core.formats import half_width, listing, quantity, shortened
from powerbench.profiler.breakdown import POWER_LIMIT, UNEXPLAINED, Amount, Breakdown, with_parents
from powerbench.profiler.cell import PHASES
from powerbench.profiler.folding import folded
from powerbench.profiler.kinds import COPY, ELEMENTWISE
from powerbench.report import text
from powerbench.results.summary import Section, Summary

STOPPED = "This profile was stopped before every operator was replayed, so it has no figures. Profile the step again."
_MOST_ROWS, _NOTABLE, _CLOCKS_DIFFER = 15, 0.1, 0.02


def summary(found: Breakdown) -> Summary:
    operators = found.by(lambda x: [(x.shape.operator, x.shape.phase)])
    shapes = found.by(lambda x: [(f"{x.shape.operator} {x.shape.shape}", x.shape.phase)])
    rows = [_row(found, *key, each) for key, each in list(operators.items())[:_MOST_ROWS]]
    if rest := set(list(operators)[_MOST_ROWS:]):
        others = found.total([x for x in found.pieces if (x.shape.operator, x.shape.phase) in rest])
        rows.append(_row(found, f"{len(rest)} more", "", others))
    closing = (*found.rest.items(), (UNEXPLAINED, found.unexplained), ("the step, as it ran", found.step))
    rows += [_row(found, name, "", each) for name, each in closing]
    by_shape = [_row(found, *key, each) for key, each in list(shapes.items())[: _MOST_ROWS * 2 // 3]]
    figures = ("calls", "time", "power", "energy", f"energy/{found.unit}", "share", "pooled", "flags")
    sections = [
        Section("Operators", "", text.Table(("operator", "phase", *figures), rows, (0, 1, 9))),
        Section("Costliest shapes", "", text.Table(("costliest shapes", "phase", *figures), by_shape, (0, 1, 9))),
        Section("Costliest modules", "", _modules(found)),
    ]
    return Summary(_findings(found), sections=sections, controls=[_method(found)])


def _row(found: Breakdown, name: str, phase: str, amount: Amount) -> Sequence[str]:
    return (
        shortened(name, 60),
        phase,
        "" if amount.calls is None else f"{amount.calls:,}",
        quantity(amount.time_s if abs(amount.time_s or 0.0) > 1e-12 else None, "s"),
        quantity(found.row(amount)["power_w"], "W"),
        _joules(amount),
        _for_one_unit(found, amount),
        _percent(found.share(amount)),
        text.percent(amount.pooled) if amount.pooled >= 0.005 else "",
        text.flag_names(amount.flags),
    )


def _modules(found: Breakdown) -> text.Table:
    shown = folded(found.pieces)
    totals = found.by(lambda x: with_parents(shown[x.module]))
    phases = found.by(lambda x: [(name, x.shape.phase) for name in with_parents(shown[x.module])])

    def figure(amount: Amount) -> str:
        return quantity(amount.time_s, "s") if found.step.energy_j is None else quantity(amount.energy_j, "J")

    rows = [
        (
            shortened(name, 60),
            *(figure(phases.get((name, phase), Amount())) for phase in PHASES),
            figure(each) if each.energy_j is None else _joules(each),
            _for_one_unit(found, each),
            _percent(found.share(each)),
            text.flag_names(each.flags),
        )
        for name, each in list(totals.items())[:_MOST_ROWS]
    ]
    header = ("costliest modules, with those inside", *PHASES, "in all", f"energy/{found.unit}", "share", "flags")
    return text.Table(header, rows, (0, 7))


def _findings(found: Breakdown) -> list[str]:
    step, left = found.step, found.share(found.unexplained)
    cost = quantity(step.time_s, "s") + ("" if step.energy_j is None else f" and {_joules(step)}")
    said = [f"One step takes {cost}, in {found.operators.calls:,} operators."]
    if found.unit is not None:
        said.insert(0, f"One step does {found.costs(step)[found.unit].describe()}.")
    verdict = " That is too far off to trust the rows." if found.is_unexplained else ""
    if step.energy_j is None:
        # Waiting is whatever time is left, so with it the parts would always sum to the step.
        said.append(f"The operators' replays take {_percent(found.share(found.operators))} of that time.{verdict}")
    elif left is not None:
        said.append(f"The parts sum to {1 - left:.1%} of its energy.{verdict}")
    kinds = {kind: found.share(each) for kind, each in found.by(lambda x: [x.shape.kind]).items()}
    if known := [f"{kind} {share:.0%}" for kind, share in kinds.items() if share and share >= 0.005]:
        said.append(f"By kind: {listing(known, 9)}.")
    if (moving := sum(kinds.get(kind) or 0.0 for kind in (COPY, ELEMENTWISE))) > _NOTABLE:
        said.append(f"Copies and element-wise work take {moving:.0%}. torch.compile or fused operators cut that.")
    update = found.total([x for x in found.pieces if x.shape.phase == "optimizer"])
    is_fused = any("_fused_" in x.shape.operator for x in found.pieces if x.shape.phase == "optimizer")
    if (share := found.share(update) or 0.0) > _NOTABLE and not is_fused:
        said.append(f"The optimizer takes {share:.0%}. Try it with fused=True.")
    if (share := found.share(found.waiting) or 0.0) > _NOTABLE / 2:
        said.append(
            f"Waiting for the host between operators takes {share:.0%}. A larger batch, torch.compile or a CUDA "
            "graph cuts that."
        )
    for reason in dict.fromkeys(each.not_replayed for each in found.not_replayed):
        names = listing(dict.fromkeys(each.operator for each in found.not_replayed if each.not_replayed == reason), 4)
        said.append(f"Not replayed: {names} ({reason}). That work, and any waiting, is in what is unexplained.")
    if found.step_mhz and found.replay_mhz and abs(found.step_mhz / found.replay_mhz - 1) > _CLOCKS_DIFFER:
        why = ", at its power limit" if Flag.POWER_CAPPED in step.flags else ""
        said.append(
            f"The step ran at {found.step_mhz:.0f} MHz{why}, and the replays at {found.replay_mhz:.0f} MHz. An "
            "operator costs less at a lower clock"
            + (f": the row {POWER_LIMIT} has the difference." if POWER_LIMIT in found.rest else ".")
        )
    return said


def _method(found: Breakdown) -> str:
    called = f"The step was called {found.step_calls:,} times. " if found.step_calls else ""
    if found.step.energy_j is None:
        return f"{called}Operators were replayed on copies of their inputs. With no energy, shares are of time."
    return (
        f"{called}Operators were replayed on copies of their inputs. Waiting is the time that they leave, at idle "
        "power. `pooled` is how much of a row was measured "
        "together with others, and given its joules by time. Intervals leave out how a replay differs from the step."
    )


def _joules(amount: Amount) -> str:
    return quantity(amount.energy_j, "J", half_width(amount.energy_ci_j))


def _for_one_unit(found: Breakdown, amount: Amount) -> str:
    return "" if found.unit is None else found.costs(amount)[found.unit].energy_text()


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:z.1%}"
