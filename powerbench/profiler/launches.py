"""Describes the launches that PyTorch does not dispatch as operators: generated kernels, Triton kernels and graphs."""

import copy
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Number
from typing import Any, NamedTuple

import torch

from powerbench.core.formats import printable
from powerbench.profiler.kernel_names import describe_generated
from powerbench.profiler.kinds import COMPILED, OTHER
from powerbench.profiler.operators import Operator
from powerbench.profiler.torch_internals import (
    InductorKernel,
    describe_inductor_kernel,
    is_triton_constant,
    tree_leaves,
    uses_cuda_graphs,
)

_ADDRESSES = range(1 << 40, 1 << 48)
"""Where Linux and CUDA map device memory. Sizes and indices are smaller, and nearly all random seeds are larger."""


class Launch(NamedTuple):
    """An operator, with the arguments on which its function would repeat one call."""

    operator: Operator
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def generated_cpp_launch(kernel: InductorKernel, function: Callable[..., Any], *args: Any) -> Launch:
    """Describe a call of a C++ kernel that Inductor generated."""
    return Launch(_generated_operator(kernel, function, identity=id(function)), args, {})


def inductor_triton_launch(autotuner: Any, /, *args: Any, stream: Any, **kwargs: Any) -> Launch:
    """Describe a launch of a Triton kernel by compiled code. Inductor generated it, or the user's code called it."""
    kernel = describe_inductor_kernel(autotuner)

    def run(*args: Any, **kwargs: Any) -> None:
        """Launch the kernel on the current stream, which may be capturing a CUDA graph."""
        current = torch.cuda.current_stream().cuda_stream if torch.cuda.is_initialized() else stream
        autotuner.run(*args, stream=current, **kwargs)

    if not kernel.is_generated:
        return _users_kernel_launch(re.sub(r"_\d+$", "", kernel.name), id(autotuner), run, args, kwargs)
    return _with_bare_tensors(_generated_operator(kernel, run, identity=id(autotuner)), args, kwargs)


def direct_triton_launch(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Launch:
    """Describe a launch of a Triton kernel by the user's code, as in `kernel[grid](x, y)`."""
    name = getattr(kernel, "__name__", "kernel")
    if warmup:
        # Triton only compiles the kernel.
        return Launch(Operator(name, OTHER, kernel, does_work=False), (), {})
    if callable(grid):
        # By the time of a replay, the variables that the function reads may have other values.
        defaults = {key: parameter.default for key, parameter in kernel.signature.parameters.items()}
        grid = grid(defaults | dict(zip(defaults, args, strict=False)) | kwargs)

    def run(*args: Any, **kwargs: Any) -> None:
        """Launch the kernel with the configuration that this call had, so that no autotuner runs."""
        kernel.run(*args, warmup=False, **kwargs)

    return _users_kernel_launch(name, id(kernel), run, args, kwargs | {"grid": tuple(map(int, grid))})


def whole_region_launch(graph: Any, inputs: list[Any]) -> Launch:
    """Describe a call of a compiled region whose kernels cannot be watched, as one operator.

    Such a region empties the list that it is given, and may reuse the inputs' memory.
    """
    name = f"compiled region {str(getattr(graph, 'cache_key', ''))[:6]}".strip()
    reason = "it replays CUDA graphs of its own" if uses_cuda_graphs(graph) else None
    operator = Operator(name, COMPILED, lambda inputs: graph(list(inputs)), writes=True, not_replayed=reason)
    return Launch(operator, (inputs,), {})


def cuda_graph_launch(graph: Any) -> Launch:
    """Describe a replay of a CUDA graph of the user's, as an operator that is not replayed."""
    return Launch(Operator("CUDA graph", OTHER, graph.replay, not_replayed="PyTorch does not dispatch it"), (), {})


def _generated_operator(kernel: InductorKernel, function: Callable[..., Any], identity: int) -> Operator:
    """Describe a generated kernel as an operator, which is named by the operators that it fused."""
    name, kind = describe_generated(kernel.name, kernel.is_template)
    return Operator(
        printable(name), kind, function, writes=True, outputs=kernel.outputs, updated=kernel.updated, identity=identity
    )


def _users_kernel_launch(
    name: str, identity: int, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Launch:
    """Describe a launch of the user's Triton kernel, which may read and write anything that its pointers lead to."""
    operator = Operator(printable(f"triton.{name}"), OTHER, run, writes=True, takes_pointers=True, identity=identity)
    operator, args, kwargs = _with_bare_tensors(operator, args, kwargs)
    leaves = tree_leaves((args, kwargs))
    # Triton compiles the kernel anew for each value of these.
    constants = tuple(repr(leaf) for leaf in leaves if is_triton_constant(leaf))
    may_lead_outside = any(_may_hold_address(leaf) for leaf in leaves if not is_triton_constant(leaf))
    reason = "an argument may hold the address of other memory" if may_lead_outside else None
    return Launch(replace(operator, identity=(operator.identity, constants), not_replayed=reason), args, kwargs)


def _may_hold_address(argument: object) -> bool:
    """Whether a kernel's argument may lead to memory that is not copied, so that a replay would write to the user's."""
    if isinstance(argument, torch.Tensor):
        if argument.dtype not in (torch.int64, torch.uint64):
            return False
        values = argument.view(torch.int64)
        return bool(((values >= _ADDRESSES.start) & (values < _ADDRESSES.stop)).any())
    if isinstance(argument, int):
        return argument in _ADDRESSES
    return not isinstance(argument, Number | str | None)


def _with_bare_tensors(operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Launch:
    """Return a launch in which each of Triton's tensor descriptors is replaced by its tensor, so that it is copied.

    The operator's function wraps the copies in descriptors again.
    """
    arguments: dict[Any, Any] = dict(enumerate(args)) | kwargs
    descriptors = {}
    for key, argument in arguments.items():
        if not isinstance(argument, torch.Tensor) and isinstance(getattr(argument, "base", None), torch.Tensor):
            arguments[key] = argument.base
            descriptors[key] = _descriptor_of(argument, None)
    if not descriptors:
        return Launch(operator, tuple(args), kwargs)

    def run(*args: Any, **kwargs: Any) -> object:
        """Launch the kernel with descriptors of the given tensors."""
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        given |= {key: _descriptor_of(descriptor, given[key]) for key, descriptor in descriptors.items()}
        return operator.function(*map(given.get, range(len(args))), **{key: given[key] for key in kwargs})

    layouts = repr([vars(descriptor) for descriptor in descriptors.values()])
    return Launch(
        replace(operator, function=run, identity=(operator.identity, layouts)),
        tuple(map(arguments.get, range(len(args)))),
        {key: arguments[key] for key in kwargs},
    )


def _descriptor_of(descriptor: Any, tensor: Any) -> Any:
    """Return a copy of a tensor descriptor that describes another tensor."""
    copied = copy.copy(descriptor)
    copied.base = tensor
    return copied
