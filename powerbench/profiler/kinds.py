"""The kinds of work that operators do."""

import re

PRODUCT, CONVOLUTION, ATTENTION = "matrix product", "convolution", "attention"
COPY, ELEMENTWISE, COMPILED, OTHER = "copy", "element-wise", "compiled", "other"
ARITHMETIC = PRODUCT, CONVOLUTION, ATTENTION
"""The kinds that draw the most."""
_NAMES = {
    ATTENTION: r".*attention.*",
    CONVOLUTION: r".*convolution.*|conv(_transpose)?\dd",
    PRODUCT: r"(add|b|badd|addb|int_|scaled_|grouped_)?mm|addmm_activation|(add)?mv|dot|matmul|linear|einsum",
    "normalization": r".*(batch|layer|group|rms|instance)_norm.*|.*softmax.*",
    COPY: r"(foreach_|to_)?copy|to|clone|contiguous|reshape|flatten|cat|stack|repeat|.*pad.*|(slice|select)_backward"
    r"|(foreach_)?(fill|zero)|(new_)?(zeros|ones|full)(_like)?",
    "indexing": r"(index|embedding|gather|scatter).*|masked_select|nonzero",
    "reduction": r"sum|mean|a?max|a?min|arg(max|min)|(var|std)(_mean)?|.*norm|any|all|cumsum|topk|sort|.*(pool|loss).*",
    ELEMENTWISE: r"(foreach|fused)_.*|.*dropout.*|bernoulli|masked_fill|where|(gelu|silu|threshold)_backward",
}


def kind_of(operator: str, is_pointwise: bool) -> str:
    """The kind of an operator such as `aten.add_`. PyTorch tags some as pointwise."""
    namespace, _, name = operator.partition(".")
    if namespace != "aten":
        return OTHER
    named = (kind for kind, pattern in _NAMES.items() if re.fullmatch(pattern, name.strip("_")))
    return next(named, ELEMENTWISE if is_pointwise else OTHER)
