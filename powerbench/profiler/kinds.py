"""The kinds of work that operators do."""

import re

PRODUCT = "matrix product"
CONVOLUTION = "convolution"
ATTENTION = "attention"
COPY = "copy"
ELEMENTWISE = "element-wise"
NORMALIZATION = "normalization"
REDUCTION = "reduction"
FUSED = "fused"
"""A kernel that Inductor generated from element-wise operators, reductions and copies."""
COMPILED = "compiled"
"""A whole compiled region, whose kernels could not be told apart."""
OTHER = "other"
ARITHMETIC = PRODUCT, CONVOLUTION, ATTENTION
"""The kinds that draw the most power."""
_NAME_PATTERNS = {
    ATTENTION: r".*attention.*",
    CONVOLUTION: r".*convolution.*|conv(_transpose)?\dd",
    PRODUCT: r"(add|b|badd|addb|int_|scaled_|grouped_)?mm|addmm_activation|(add)?mv|dot|matmul|linear|einsum",
    NORMALIZATION: r".*(batch|layer|group|rms|instance)_norm.*|.*softmax.*",
    COPY: r"(foreach_|to_)?copy|to|clone|contiguous|reshape|flatten|cat|stack|repeat|.*pad.*|(slice|select)_backward"
    r"|(foreach_)?(fill|zero)|(new_)?(zeros|ones|full)(_like)?",
    "indexing": r"(index|embedding|gather|scatter).*|masked_select|nonzero",
    REDUCTION: r"sum|mean|a?max|a?min|arg(max|min)|(var|std)(_mean)?|.*norm|any|all|cumsum|topk|sort|.*(pool|loss).*",
    ELEMENTWISE: r"(foreach|fused)_.*|.*dropout.*|bernoulli|masked_fill|where|(gelu|silu|threshold)_backward",
}
"""The names of each kind's operators. The first kind that matches is taken."""


def kind_of(operator: str, is_pointwise: bool) -> str:
    """Return the kind of work that an operator such as `aten.add_` does, by its name or PyTorch's pointwise tag."""
    namespace, _, name = operator.partition(".")
    if namespace != "aten":
        return OTHER
    matching = (kind for kind, pattern in _NAME_PATTERNS.items() if re.fullmatch(pattern, name.strip("_")))
    return next(matching, ELEMENTWISE if is_pointwise else OTHER)
