"""The statistics of the bits in an op's two operands. docs/patterns.md defines each metric."""

from dataclasses import dataclass, fields


@dataclass(frozen=True)
class OperandBits:
    """The bit metrics of one operand, such as how many of its bits are set and how often they toggle.

    A toggle rate is the share of a field's bits that differ between neighbours, along k or along m or n.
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
    """This is None for a user's op that has no two inputs alike."""

    def pooled(self) -> dict[str, float | None]:
        """Return each of METRICS by name, as its mean over the operands that have it, or None if neither does."""
        means = {"alignment": self.alignment}
        for name, of_a in vars(self.a).items():
            known = [value for value in (of_a, getattr(self.b, name)) if value is not None]
            means[name] = sum(known) / len(known) if known else None
        return means
