"""What the bytes of an op's two operands were like. docs/patterns.md defines each metric."""

from dataclasses import dataclass, fields


@dataclass(frozen=True)
class OperandBits:
    """A toggle rate is the share of a field's bits that differ between neighbours, along k or along m or n.

    It is None where the type has no such field, or the matrix no such neighbours.
    """

    hamming_weight: float
    zero_share: float
    non_finite_share: float
    toggle_k: float | None
    toggle_k_sign: float | None
    toggle_k_exponent: float | None
    toggle_k_mantissa: float | None
    toggle_mn: float | None
    toggle_mn_sign: float | None
    toggle_mn_exponent: float | None
    toggle_mn_mantissa: float | None


METRICS = ("alignment", *(field.name for field in fields(OperandBits)))


@dataclass(frozen=True)
class Bits:
    """The bit metrics of both operands."""

    a: OperandBits
    b: OperandBits
    alignment: float | None
    """None for an op of the user's that has no two inputs alike."""

    def pooled(self) -> dict[str, float | None]:
        """Each of METRICS, as the mean of A's and B's where both have it."""
        b = vars(self.b)
        pairs = {name: [x for x in (value, b[name]) if x is not None] for name, value in vars(self.a).items()}
        return {"alignment": self.alignment} | {name: sum(x) / len(x) if x else None for name, x in pairs.items()}
