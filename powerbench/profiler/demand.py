"""Works out the bytes and the flops that an operator's call cannot do without, from its arguments and its outputs.

Counting too much would give a floor that is too high, so an operator whose work its shapes do not tell gets none.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from powerbench.core.costs import Demand
from powerbench.profiler.copies import copied_bytes
from powerbench.profiler.kinds import (
    ARITHMETIC,
    ATTENTION,
    CONVOLUTION,
    COPY,
    ELEMENTWISE,
    FUSED,
    NORMALIZATION,
    REDUCTION,
)
from powerbench.profiler.operators import Operator, is_plain, tensors_in
from powerbench.profiler.replay import Replay
from powerbench.profiler.torch_internals import schema_of
from powerbench.usercode.arrays import address
from powerbench.usercode.demands import narrowest_type, operands_toggle_share, transfer_of

_KINDS_WITH_FLOORS = (*ARITHMETIC, COPY, ELEMENTWISE, FUSED, NORMALIZATION, REDUCTION)
_TOUCHES_A_PART = re.compile(r"index|embedding|gather|scatter|nll_loss|pool.*backward")
"""An operator or a fused kernel with this in its name reads or writes only a part of some tensor."""
_IGNORES_FIRST_TENSOR = re.compile(r"aten\.(\w+_like|new_\w+|(_foreach_)?(copy|fill|zero)_|bernoulli_)")
"""These take only the shape of their first argument, or overwrite it."""
_FUSED_OPTIMIZER = re.compile(r"aten\._fused_\w+_")
"""These declare that they write their second argument, the gradients, which they do only to unscale them."""
_ONLY_STREAMS = re.compile(r"aten\.((add)?mv|dot)")
"""PyTorch counts no flops of these products, and their traffic costs far more."""


def demand_of(replay: Replay) -> Demand | None:
    """Make one call of a replay, and return the work that it cannot do without, or None if that is not known."""
    group = replay.group
    operator = group.operator
    if operator.kind not in _KINDS_WITH_FLOORS or group.is_eager or _TOUCHES_A_PART.search(operator.name):
        return None
    args, kwargs = replay.arguments[0]
    output = replay.calls[0]()
    written = operator.tensors_written(args, output)
    read = operator.tensors_read(args, kwargs)
    if _IGNORES_FIRST_TENSOR.fullmatch(operator.name):
        read = read[len(tensors_in(args[:1])) :]
    if _FUSED_OPTIMIZER.fullmatch(operator.name):
        gradients = set(map(id, tensors_in(args[1:2])))
        written = [tensor for tensor in written if id(tensor) not in gradients]
    flops = _flops(operator, args, kwargs, output)
    if flops is None or not written or not all(map(is_plain, read + written)):
        return None
    read_bytes, written_bytes = _touched_bytes(read), _touched_bytes(written)
    # The replay takes its copies of the inputs in turn, unless each call has just put them back.
    copies = 1 if replay.restores else len(replay.arguments)
    return Demand(
        reads=transfer_of(read, read_bytes, copies * read_bytes + written_bytes, _distinct_bytes),
        writes=transfer_of(written, written_bytes, _touched_bytes(read + written), _distinct_bytes),
        flops=flops,
        flop_type=_flop_type(operator, read) if flops else None,
        flop_toggle_share=operands_toggle_share(read) if flops else 0.0,
    )


def _distinct_bytes(tensor: Any) -> int:
    """Return the bytes of a tensor's elements. One that is expanded holds each of them once."""
    sides = (side if stride else min(side, 1) for side, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return int(math.prod(sides) * tensor.element_size())


def _touched_bytes(tensors: list[Any]) -> int:
    """Return the bytes of some tensors' elements, without the gaps between them. Memory that they share counts once."""
    views = {(address(tensor), tensor.shape, tensor.stride()): tensor for tensor in tensors}
    return min(sum(map(_distinct_bytes, views.values())), copied_bytes(tensors))


def _flops(operator: Operator, args: Sequence[Any], kwargs: dict[str, Any], output: object) -> float | None:
    """Return the flops of a product, a convolution or attention, or None if they cannot be counted. Others have 0."""
    if operator.kind not in ARITHMETIC or _ONLY_STREAMS.fullmatch(operator.name):
        return 0.0
    function: Any = operator.function
    # A formula may be missing, or refuse these arguments.
    with suppress(Exception):
        flops = float(flop_registry[function.overloadpacket](*args, **kwargs, out_val=output))
        names = (argument.name for argument in schema_of(function).arguments)
        is_causal = (dict(zip(names, args, strict=False)) | kwargs).get("is_causal")
        # PyTorch counts the masked half too.
        return flops / 2 if is_causal else flops
    return None


def _flop_type(operator: Operator, read: Sequence[Any]) -> str | None:
    """Return the narrowest type that PyTorch may do a call's arithmetic in."""
    flop_type = narrowest_type(read)
    return "tf32" if flop_type == "fp32" and _may_use_tf32(operator.kind) else flop_type


def _may_use_tf32(kind: str) -> bool:
    """Whether PyTorch's settings let this kind of work put fp32 numbers through the tensor cores, as attention does."""
    settings = torch.backends.cudnn if kind == CONVOLUTION else torch.backends.cuda.matmul
    try:
        return kind == ATTENTION or bool(settings.allow_tf32)
    except RuntimeError:
        # PyTorch refuses to answer once its newer switches have been set, which is done to choose a precision.
        return True
