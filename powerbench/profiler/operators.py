"""What a PyTorch operator does, as far as replaying it goes."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from powerbench.core.formats import printable
from powerbench.profiler.kinds import OTHER, kind_of
from powerbench.profiler.torch_internals import (
    has_declared_effect,
    is_higher_order,
    is_zero_tensor,
    overload_name,
    schema_of,
    storage_id,
    tree_leaves,
)

OUTSIDE_EFFECTS = "it has effects outside its tensors"
_NO_WORK = re.compile(
    r"(powerbench|profiler|prim)\..*|aten\.((new_)?empty(_like|_strided|_permuted)?|record_stream|is_.*|sym_.*|_assert_.*|set_"
    r"|resize_|_has_.*|_fused_sdp_choice|_linalg_check_errors|_conj|_neg_view|_indices|_values)"
    r"|inductor\._(reinterpret_tensor|alloc_from_pool)"
)
_COLLECTIVE = re.compile(
    r"(_?c10d.*|_dtensor|symm_mem|fsdp)\..*|(?!aten\.).*(all_?(reduce|gather|to_?all)|reduce_?scatter|broadcast|barrier"
    r"|send|recv|nccl).*|aten\.(_print|_?save|from_file)"
)


@dataclass(frozen=True)
class Operator:
    """An operator, or a region of code that counts as one."""

    name: str
    kind: str
    function: Callable[..., Any]
    writes: bool = False
    """Whether it may write to its arguments."""
    outputs: tuple[int | str, ...] = ()
    """The positions or keywords of the arguments that it writes without reading, such as `out`."""
    updated: tuple[int, ...] = ()
    """The positions of the arguments that it reads and then overwrites."""
    takes_pointers: bool = False
    """Whether it may reach any part of its tensors' storages, whatever their shapes say."""
    identity: Hashable = None
    """What tells it from other kernels of the same name."""
    out_of_place: Callable[..., Any] | None = None
    """For one that works in place: the same arithmetic into a new tensor, whose repeats leave its inputs alone."""
    does_work: bool = True
    """False for one that runs no kernel, such as an allocation."""
    not_replayed: str | None = None
    """Why it must not be replayed, if it must not."""

    def tensors_read(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Return the tensors among a call's arguments, apart from those that it only writes to."""
        return tensors_in([value for key, value in (*enumerate(args), *kwargs.items()) if key not in self.outputs])

    def tensors_written(self, args: Sequence[Any], output: object) -> list[Any]:
        """Return the tensors that a call is known to have written: those that it returned, or else its arguments'."""
        positions = (*self.outputs, *self.updated)
        return tensors_in(output) or tensors_in([value for index, value in enumerate(args) if index in positions])


@cache
def operator_of(function: Any) -> Operator:
    """Describe a function that PyTorch dispatches: its name, its kind, and whether it writes or can be replayed."""
    if is_higher_order(function):
        return Operator(f"higher_order.{function.name()}", OTHER, function, not_replayed="it runs other functions")
    name = printable(str(function.overloadpacket))
    schema = schema_of(function)
    does_work = not _NO_WORK.fullmatch(name) and torch.Tag.inplace_view not in function.tags
    is_pointwise = torch.Tag.pointwise in function.tags
    out_of_place = None
    if function.namespace == "aten" and name.endswith("_") and (is_pointwise or "_foreach_" in name):
        overloads = getattr(torch.ops.aten, name.removeprefix("aten.").removesuffix("_"), None)
        out_of_place = getattr(overloads, overload_name(function), None)
    has_effects = (
        _COLLECTIVE.fullmatch(name)
        or not (schema.returns or schema.is_mutable)
        or any("__torch__" in str(argument.type) for argument in schema.arguments)
        or has_declared_effect(function)
    )
    return Operator(
        name=name,
        kind=kind_of(name, is_pointwise),
        function=function,
        writes=schema.is_mutable,
        outputs=tuple(argument.name for argument in schema.arguments if argument.is_out),
        updated=tuple(index for index, argument in enumerate(schema.arguments) if _is_updated(argument)),
        out_of_place=out_of_place,
        does_work=does_work,
        not_replayed=OUTSIDE_EFFECTS if has_effects else None,
    )


def _is_updated(argument: Any) -> bool:
    """Whether a declaration's argument is one that the operator changes in place."""
    return argument.alias_info is not None and argument.alias_info.is_write and not argument.is_out


def tensors_in(*values: object) -> list[Any]:
    """Return every tensor among some values, also from inside lists, tuples and dicts."""
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def is_plain(tensor: Any) -> bool:
    """Whether a tensor's numbers are just the bytes of its storage, unlike a sparse, nested or quantized one's."""
    special = tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg() or is_zero_tensor(tensor)
    return tensor.layout == torch.strided and not special


def returned_only_views(inputs: list[Any], output: object) -> bool:
    """Whether a call that writes to no argument returned nothing but its inputs' memory, or empty tensors."""
    input_storages = {storage_id(tensor.untyped_storage()) for tensor in inputs if is_plain(tensor)}
    outputs = tensors_in(output)
    return bool(outputs) and all(
        is_plain(tensor) and (not tensor.numel() or storage_id(tensor.untyped_storage()) in input_storages)
        for tensor in outputs
    )
