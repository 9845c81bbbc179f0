"""Formats models and predictions for the terminal."""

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

_REGIME_NAMES = {"uncapped": "parts of the chip", "full": "the whole chip"}
_NOTE_ON_CHANGES = "A reordering keeps the result, up to a permutation and rounding. Savings under 1% may be nil."


def watts(model: Model) -> dict[str, float]:
    """Split the power that a model gives for random inputs into the watts of its fixed part and of each term."""
    joules = {"fixed": model.fixed_j} | {name: term.joules * term.random for name, term in model.terms.items()}
    return {name: energy_j / model.time_per_op_s for name, energy_j in joules.items()}


def _heading(model: Model, op: GemmOp) -> list[str]:
    """Return the lines that name the model's device and the op, with a warning if the device was simulated."""
    title = printable(f"Model: {model.device}, {op.label}")
    return [title, text.SIMULATED] if model.simulated else [title]


def render_model(model: Model) -> str:
    """Return a fitted model as text: the watts of each term, and its errors on what was left out of the fit."""
    terms = [(TERMS.get(name, "whatever the inputs are"), f"{power_w:.1f}") for name, power_w in watts(model).items()]
    errors = [
        (name, f"{error.model:.1%}", f"{error.hamming_weight:.1%}", f"{error.constant:.1%}")
        for name, error in (model.by_family | {"all": model.error}).items()
    ]
    return text.blocks(
        _heading(model, model.op),
        text.table(("term", "W on random inputs"), terms),
        text.table(("experiments left out of the fit", "mean error", "Hamming weight", "a constant"), errors),
        [f"Fitted to {model.cells} inputs. The rows of {model.streamed} stream past those of the other operand."],
        [f"95% of the errors on experiments left out are within {model.reach:.1%}."],
        *(_chip_blocks(model.chip) if model.chip else ()),
    )


def _chip_blocks(chip: Chip) -> list[list[str]]:
    """Return blocks of lines with a chip's errors on shapes that were left out of the fit, and the fit's size."""
    rows = [
        (_REGIME_NAMES.get(name, name), *(f"{error:.1%}" for error in astuple(errors)))
        for name, errors in chip.error.items()
    ]
    header = ("mean error on shapes left out of the fit", "joules", "watts", "time", "ratio")
    return [text.table(header, rows), [f"Fitted to {len(chip.measured)} pairs of a shape and a share of the chip."]]


def _with_interval(value: float | None, ends: tuple[float, float], unit: str) -> str:
    """Format a value with its interval, as in "500 W (480 W to 520 W)"."""
    return f"{quantity(value, unit)} ({quantity(ends[0], unit)} to {quantity(ends[1], unit)})"


def _prediction_sentences(model: Model, prediction: Prediction) -> Iterator[str]:
    """Yield the sentences that state a prediction: its ratio, watts, joules and time, and how far to trust them."""
    low, high = prediction.ratio_ci
    yield f"These inputs cost {prediction.ratio:.1%} of the energy of random ones ({low:.0%} to {high:.0%})."
    if prediction.power_ci_w and prediction.energy_per_op_ci_j:
        power = _with_interval(prediction.power_w, prediction.power_ci_w, "W")
        energy = _with_interval(prediction.energy_per_op_j, prediction.energy_per_op_ci_j, "J")
        yield f"That is {power}, and {energy} a GEMM."
    elif model.chip:
        yield "This GEMM is too unlike those that were measured to tell its watts and joules."
    else:
        yield f"This model gives watts and joules only for {'×'.join(map(str, model.op.shape))}."
    if prediction.time_per_op_ci_s:
        slowed = ", slowed by the power limit" if prediction.capped else ""
        yield f"Each takes {_with_interval(prediction.time_per_op_s, prediction.time_per_op_ci_s, 's')}{slowed}."
    if prediction.power_w and not prediction.measured_shape:
        yield "The fit did not have this shape on this share of the chip, so cuBLAS's kernel for it is a guess."
    allow = "allow" if model.cards else "do not allow"
    yield f"Intervals hold 95% of the errors on what was left out of the fit, and {allow} for another card."
    if prediction.power_w and prediction.sms and model.chip:
        yield "A part of the chip bears the whole board's idle power. --regime full gives the cost in use."


def render_prediction(model: Model, prediction: Prediction, notes: Sequence[str], savings: Sequence[Saving]) -> str:
    """Return a prediction as text, with notes on conversions, its caveats, and a table of any changes tried."""
    op = GemmOp(model.op.engine, prediction.shape, prediction.regime, prediction.sms)
    rows = [
        (row.change, f"{row.saving:z.1%}", "none" if row.output_error is None else f"{row.output_error:.2%}")
        for row in savings
    ]
    caveats = [f"Outside what the model has seen: {caveat}." for caveat in prediction.outside]
    return text.blocks(
        _heading(model, op) + [line for note in notes for line in text.paragraph(note)],
        text.paragraph(" ".join(_prediction_sentences(model, prediction))),
        [line for caveat in caveats for line in text.paragraph(caveat, "  ")],
        text.table(("change", "predicted saving", "output error"), rows) if rows else [],
        text.paragraph(_NOTE_ON_CHANGES) if rows else [],
    )
