"""Models and predictions for the terminal."""

from collections.abc import Iterator, Sequence

from msgspec.structs import astuple

from powerbench.core.formats import printable, quantity
from powerbench.report import text
from powerbench.workloads.gemm.cell import GemmOp
from powerbench.workloads.gemm.model.activity import TERMS
from powerbench.workloads.gemm.model.chip import Chip
from powerbench.workloads.gemm.model.prediction import Prediction
from powerbench.workloads.gemm.model.stored import Model
from powerbench.workloads.gemm.model.what_if import Saving

_REGIMES = {"uncapped": "parts of the chip", "full": "the whole chip"}
_ON_CHANGES = "A reordering keeps the result, up to a permutation and rounding. Savings under 1% may be nil."


def watts(model: Model) -> dict[str, float]:
    """What each term explains of the power of random inputs."""
    joules = {"fixed": model.fixed_j} | {name: term.joules * term.random for name, term in model.terms.items()}
    return {name: each / model.time_per_op_s for name, each in joules.items()}


def _heading(model: Model, op: GemmOp) -> list[str]:
    title = printable(f"Model: {model.device}, {op.label}")
    return [title, text.SIMULATED] if model.simulated else [title]


def render_model(model: Model) -> str:
    terms = [(TERMS.get(name, "whatever the inputs are"), f"{each:.1f}") for name, each in watts(model).items()]
    errors = [
        (name, f"{each.model:.1%}", f"{each.hamming_weight:.1%}", f"{each.constant:.1%}")
        for name, each in (model.by_family | {"all": model.error}).items()
    ]
    return text.blocks(
        _heading(model, model.op),
        text.table(("term", "W on random inputs"), terms),
        text.table(("experiments left out of the fit", "mean error", "Hamming weight", "a constant"), errors),
        [f"Fitted to {model.cells} inputs. The rows of {model.streamed} stream past those of the other operand."],
        [f"95% of the errors on experiments left out are within {model.reach:.1%}."],
        *(_of_chip(model.chip) if model.chip else ()),
    )


def _of_chip(chip: Chip) -> list[list[str]]:
    rows = [(_REGIMES.get(name, name), *(f"{x:.1%}" for x in astuple(each))) for name, each in chip.error.items()]
    header = ("mean error on shapes left out of the fit", "joules", "watts", "time", "ratio")
    return [text.table(header, rows), [f"Fitted to {len(chip.measured)} pairs of a shape and a share of the chip."]]


def _with_interval(value: float | None, ends: tuple[float, float], unit: str) -> str:
    return f"{quantity(value, unit)} ({quantity(ends[0], unit)} to {quantity(ends[1], unit)})"


def _sentences(model: Model, found: Prediction) -> Iterator[str]:
    low, high = found.ratio_ci
    yield f"These inputs cost {found.ratio:.1%} of the energy of random ones ({low:.0%} to {high:.0%})."
    if found.power_ci_w and found.energy_per_op_ci_j:
        power = _with_interval(found.power_w, found.power_ci_w, "W")
        yield f"That is {power}, and {_with_interval(found.energy_per_op_j, found.energy_per_op_ci_j, 'J')} a GEMM."
    elif model.chip:
        yield "This GEMM is too unlike those that were measured to tell its watts and joules."
    else:
        yield f"This model gives watts and joules only for {'×'.join(map(str, model.op.shape))}."
    if found.time_per_op_ci_s:
        slowed = ", slowed by the power limit" if found.capped else ""
        yield f"Each takes {_with_interval(found.time_per_op_s, found.time_per_op_ci_s, 's')}{slowed}."
    if found.power_w and not found.measured_shape:
        yield "The fit did not have this shape on this share of the chip, so cuBLAS's kernel for it is a guess."
    cards = "allow" if model.cards else "do not allow"
    yield f"Intervals hold 95% of the errors on what was left out of the fit, and {cards} for another card."
    if found.power_w and found.sms and model.chip:
        yield "A part of the chip bears the whole board's idle power. --regime full gives the cost in use."


def render_prediction(model: Model, found: Prediction, notes: Sequence[str], tried: Sequence[Saving]) -> str:
    op = GemmOp(model.op.engine, found.shape, found.regime, found.sms)
    rows = [
        (each.change, f"{each.saving:z.1%}", "none" if each.output_error is None else f"{each.output_error:.2%}")
        for each in tried
    ]
    return text.blocks(
        _heading(model, op) + [line for note in notes for line in text.paragraph(note)],
        text.paragraph(" ".join(_sentences(model, found))),
        [line for each in found.outside for line in text.paragraph(f"Outside what the model has seen: {each}.", "  ")],
        text.table(("change", "predicted saving", "output error"), rows) if rows else [],
        text.paragraph(_ON_CHANGES) if rows else [],
    )
