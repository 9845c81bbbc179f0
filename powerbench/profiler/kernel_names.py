"""Names the kernels that Inductor generates, by the operators that it fused into them."""

import re
from functools import cache

from powerbench.profiler.kinds import ARITHMETIC, ATTENTION, CONVOLUTION, FUSED, OTHER, PRODUCT, kind_of
from powerbench.profiler.torch_internals import is_view_operator, operator_names

_TEMPLATE_PATTERNS = {ATTENTION: r"flex_attention", PRODUCT: r"mm(_|$)|linear", CONVOLUTION: r"convolution"}
"""What the name of each kind of template holds. The first kind that matches is taken."""


@cache
def describe_generated(kernel_name: str, is_template: bool) -> tuple[str, str]:
    """Return the name and the kind of a generated kernel: `triton_poi_fused_gelu_view_2` is `fused gelu`.

    Inductor also lists views, and the products and attention whose inputs or outputs a kernel only rearranges or
    finishes. Those are left out. A template is a kernel that does such arithmetic itself.
    """
    joined = re.sub(r"_?\d+$", "", kernel_name.partition("fused")[2]).removeprefix("_")
    listed = _split_names(joined, "") or ([joined] if joined else [])
    working = [name for name in listed if not is_view_operator(name)]
    own = [name for name in working if is_template or kind_of(f"aten.{name}", is_pointwise=False) not in ARITHMETIC]
    operators = "+".join(name.lstrip("_") for name in own)
    if not operators:
        operators = f"kernel for {'+'.join(name.lstrip('_') for name in working or listed)}" if listed else "kernel"
    template_kinds = (kind for kind, pattern in _TEMPLATE_PATTERNS.items() if re.search(pattern, joined))
    return f"fused {operators}", next(template_kinds, OTHER) if is_template else FUSED


@cache
def _split_names(joined: str, previous: str) -> tuple[str, ...] | None:
    """Split operators' names that were sorted and joined by underscores, or return None if some are no operator's.

    A name may hold underscores itself, so the longest is tried first. All must sort after `previous`.
    """
    if not joined:
        return ()
    ends = [len(joined), *(index for index in reversed(range(len(joined))) if joined[index] == "_")]
    for end in ends:
        name = joined[:end]
        if name > previous and name in operator_names() and (rest := _split_names(joined[end + 1 :], name)) is not None:
            return name, *rest
    return None
