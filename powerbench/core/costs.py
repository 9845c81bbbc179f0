"""What a byte and a flop cost on a card, and the bytes and flops that some work cannot do without."""

from typing import Annotated

from msgspec import Meta, Struct

_Positive = Annotated[float, Meta(gt=0)]
_Amount = Annotated[float, Meta(ge=0)]
_Share = Annotated[float, Meta(ge=0, le=1)]


class ResourceCost(Struct, frozen=True, kw_only=True):
    """The joules above idle of one byte or one flop of a resource, and its rate, as the whole chip sustains them."""

    random_j: _Positive
    zeros_j: _Positive
    random_per_s: _Positive
    zeros_per_s: _Positive
    toggle_share: _Positive
    """The share of bits that differed between neighbours in the random data."""
    read_bytes: _Amount = 0.0
    written_bytes: _Amount = 0.0
    """The bytes of memory that the measured GEMM had to read and to write for each flop. Its joules include theirs."""


class CostTable(Struct, frozen=True, kw_only=True):
    """A card's costs, from one run of `costs`."""

    device: str
    power_limit_w: float | None
    measured_on: str
    """The run's date."""
    idle_w: _Positive
    l2_bytes: _Amount
    resources: dict[str, ResourceCost]
    shipped: bool = False
    """Whether it came with powerbench, and so is of another card of the same model."""


class Transfer(Struct, frozen=True, kw_only=True):
    """The bytes that one call must read, or those that it must write."""

    size_bytes: _Amount
    working_set_bytes: _Amount
    """All the bytes that are touched before these are touched again, which decides whether L2 can hold them."""
    toggle_share: _Share
    """The share of their bits that differ between neighbours. It is 0 if they could not be read."""


class Demand(Struct, frozen=True, kw_only=True):
    """The work that one call cannot do without."""

    reads: Transfer
    writes: Transfer
    flops: _Amount = 0.0
    flop_type: str | None = None
    """The narrowest type that the arithmetic may be done in, such as `bf16`. None allows any."""
    flop_toggle_share: _Share = 0.0
    """The toggle share of the operand that toggles least."""
