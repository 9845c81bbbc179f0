"""A fitted model of a GEMM's energy, as its JSON file holds it. docs/model.md explains it."""

import json
from pathlib import Path
from typing import Literal

from msgspec import Struct, convert

from powerbench.core.errors import PowerbenchError
from powerbench.store.checksums import refuse_if_changed
from powerbench.workloads.gemm.cell import GemmOp
from powerbench.workloads.gemm.model.activity import TERMS, Streamed
from powerbench.workloads.gemm.model.chip import EXTENTS, Chip, Positive, Size

_LARGEST_FILE_BYTES = 1 << 20


class Term(Struct, frozen=True):
    """The fitted energy of one kind of switching activity, with the range of it that the fit saw."""

    joules: Size
    """What a GEMM costs more when this activity is 1 more."""
    random: Size
    """The activity of random inputs."""
    least: Size
    most: Size
    """The range that the fit has seen."""


class PatternErrors(Struct, frozen=True):
    """The mean relative errors on held-out families of patterns: of the model, and of two simpler predictors."""

    model: float
    hamming_weight: float
    constant: float


class Model(Struct, frozen=True, kw_only=True):
    """A fitted model of one GEMM's energy on one card: a fixed part, plus a price for each switching activity."""

    format: Literal[1, 2] = 2
    """Format 2 added the chip's `tiling`, without which its prices would be misread."""
    device: str
    simulated: bool
    op: GemmOp
    streamed: Streamed
    """The operand whose rows stream past the other's. The kernel decides it, and the fit finds it."""
    cells: int
    time_per_op_s: Positive
    fixed_j: Positive
    """What a GEMM costs with no activity."""
    terms: dict[str, Term]
    error: PatternErrors
    by_family: dict[str, PatternErrors]
    reach: Size
    """95% of the held-out errors are within this share."""
    chip: Chip | None = None
    """The prices for other shapes and shares of the chip."""
    cards: Size = 0.0
    """Intervals of watts and joules allow for another card, that draws so much more or less."""

    def energy_j(self, activity: dict[str, float]) -> float:
        """Return the joules of the model's own op, for inputs with these switching activities."""
        return self.fixed_j + sum(term.joules * activity[name] for name, term in self.terms.items())

    @property
    def held(self) -> Streamed:
        """The operand that stays at the multipliers while the other's rows stream past."""
        return "A" if self.streamed == "B" else "B"

    @property
    def random_j(self) -> float:
        """The joules of the model's own op on random inputs."""
        return self.energy_j({name: term.random for name, term in self.terms.items()})


def _read_model(path: Path) -> Model:
    """Read a model's JSON file, and refuse one that is damaged, inconsistent or from a later powerbench."""
    try:
        with path.open("rb") as file:
            # `json` knows JSON's encodings by itself, and core.text would add a quarter to the time of `predict`.
            document = json.loads(file.read(_LARGEST_FILE_BYTES), parse_constant=str)
        model = convert(document, Model)
        refuse_if_changed(path, document)
    except OSError as error:
        raise PowerbenchError(f"cannot read the model {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise PowerbenchError(f"{path} is no model, or is from a later powerbench: {error}") from error
    if not model.terms.keys() <= TERMS.keys() or (model.chip and not model.chip.seen.keys() <= EXTENTS.keys()):
        raise PowerbenchError(f"{path} has terms from a later powerbench. Upgrade to use it.")
    return model


def model_for(dtype: str, path: Path | None) -> Model:
    """Return the model at `path`, or else the one that ships for this type. Refuse a model of another type."""
    files = [path] if path else sorted(Path(__file__).parent.glob("*.json"))
    models = [_read_model(file) for file in files]
    by_type: dict[str, Model] = {model.op.engine.dtype: model for model in models}
    if dtype in by_type:
        return by_type[dtype]
    fitted = ", ".join(by_type)
    subject = f"{path} is" if path else "the models are"
    raise PowerbenchError(
        f"{subject} fitted for {fitted}, and not for {dtype}. "
        "Convert the matrices with --dtype, or fit a model with `powerbench model fit`."
    )
