"""The adapter for PyTorch's private names. No other module of the profiler uses one.

Names are looked up as this module is imported, so a version that lacks one is refused before the step is called.
"""

import pkgutil
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

import torch

from powerbench.core.errors import PowerbenchError


def _find(name: str) -> Any:
    """Return what a name such as `torch:Tensor._version` stands for. Raise PowerbenchError if PyTorch lacks it."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise PowerbenchError(
            f"profile does not work with PyTorch {torch.__version__}, which lacks {name.replace(':', '.')}. "
            "Upgrade powerbench, or use a version of PyTorch that docs/profile.md lists."
        ) from error


tree_flatten = _find("torch.utils._pytree:tree_flatten")
tree_leaves = _find("torch.utils._pytree:tree_leaves")
tree_unflatten = _find("torch.utils._pytree:tree_unflatten")
is_zero_tensor = _find("torch:Tensor._is_zerotensor")
current_autograd_node = _find("torch._C:_current_autograd_node")
next_node_number = _find("torch.autograd:_get_sequence_nr")
weak_tensor = _find("torch.utils.weak:TensorWeakRef")
"""Makes a function that returns a tensor, or None once that has been freed."""
plain_tensor_methods = _find("torch._C:DisableTorchFunction")
"""Makes a context in which no subclass and no mode overrides the methods of tensors."""
MODULE_CALL: CodeType = _find("torch.nn:Module._call_impl.__code__")
"""The code that is on Python's stack, with the module as `self`, while a module runs."""
BACKWARD_CALL: CodeType = _find("torch.autograd.graph:_engine_run_backward.__code__")
"""The code that is on Python's stack while a backward pass runs."""
COMPILED_WRAPPER_ATTRIBUTE = "_orig_mod"
"""The attribute in which the result of `torch.compile(module)` holds that module."""
INDUCTOR_GRAPH = "torch._inductor.output_code", "CompiledFxGraph"
"""The module and the class of a region that Inductor has compiled."""

_TorchDispatchMode = _find("torch.utils._python_dispatch:TorchDispatchMode")
_PLAIN_DISPATCH = _find("torch:Tensor.__torch_dispatch__")
_active_mode = _find("torch._C:_get_dispatch_mode")
_FAKE_MODE = _find("torch._C:_TorchDispatchModeKey.FAKE")
_HigherOrderOperator = _find("torch._ops:HigherOrderOperator")
_AccumulateGrad = _find("torch._C:_functions.AccumulateGrad")
_CustomNode = _find("torch._C:_FunctionBase")
_StorageWeakRef = _find("torch.multiprocessing.reductions:StorageWeakRef")
_storage_of_weak_pointer = _find("torch:UntypedStorage._new_with_weak_ptr")
_effects = _find("torch._higher_order_ops.effects")
_has_kernel = _find("torch._C:_dispatch_has_kernel_for_dispatch_key")
_is_in_dispatcher = _find("torch._C:_dispatch_has_kernel")
_COMPOSITE = _find("torch._C:DispatchKey.CompositeImplicitAutograd")
_DEVICE_KEYS = {"cpu": _find("torch._C:DispatchKey.CPU"), "cuda": _find("torch._C:DispatchKey.CUDA")}
for _name in (
    "torch:Tensor._backward_hooks",
    "torch:Tensor._indices",
    "torch:Tensor._post_accumulate_grad_hooks",
    "torch:Tensor._values",
    "torch:Tensor._version",
    "torch:UntypedStorage._cdata",
    "torch.cuda:_sleep",
    "torch:ops.aten.add.Tensor._op_dk",
    "torch:ops.aten.add.Tensor._overloadname",
    "torch:ops.aten.add.Tensor._schema",
):
    _find(_name)


class DispatchMode(_TorchDispatchMode):  # type: ignore[misc, valid-type]
    """While it is entered, every operator that PyTorch dispatches on plain tensors goes through `dispatch`."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Tell PyTorch to keep compiled code compiled while it is watched. It would otherwise run uncompiled."""
        return True

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _active_mode(_FAKE_MODE) is not None:
            # No work is done: something, such as DTensor, is only finding out the shape of a result.
            return function(*args, **(kwargs or {}))
        if any(kind.__torch_dispatch__ is not _PLAIN_DISPATCH for kind in types):
            # Such a subclass turns its operators into those of plain tensors, which come back here.
            return NotImplemented
        return self.dispatch(function, args, kwargs or {})

    def dispatch(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Run an operator, and return its output."""
        return function(*args, **kwargs)

    def dispatch_parts(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Run a composite operator so that the operators which it is made of go through `dispatch`."""
        with self:
            return function._op_dk(_COMPOSITE, *args, **kwargs)


def is_composite(function: Any, device_types: set[str]) -> bool:
    """Whether an operator has no kernel of its own on these types of device, and only calls other operators."""
    if is_higher_order(function) or not _is_in_dispatcher(function.name()):
        return False
    own_keys = (key for device_type, key in _DEVICE_KEYS.items() if device_type in device_types)
    return bool(_has_kernel(function.name(), _COMPOSITE)) and not any(
        _has_kernel(function.name(), key) for key in own_keys
    )


def is_higher_order(function: Any) -> bool:
    """Whether an operator takes functions as arguments, as `cond` and `flex_attention` do."""
    return isinstance(function, _HigherOrderOperator)


def schema_of(function: Any) -> Any:
    """Return an operator's declaration, which has its `arguments`, its `returns` and whether it `is_mutable`."""
    return function._schema


def overload_name(function: Any) -> str:
    """Return the name of an operator's overload, such as `Tensor` for `aten.add.Tensor`."""
    return str(function._overloadname)


def has_declared_effect(function: Any) -> bool:
    """Whether an operator is registered with PyTorch as having a side effect."""
    # Before PyTorch 2.10, effects were kept in a table.
    if hasattr(_effects, "_get_effect"):
        return function.namespace != "aten" and _effects._get_effect(function) is not None
    return function in _effects.SIDE_EFFECTS


def is_autograd_node(kind: type) -> bool:
    """Whether a class is that of a node in an autograd graph. PyTorch's own have no common base."""
    return issubclass(kind, _CustomNode) or (kind.__module__ == "builtins" and hasattr(kind, "next_functions"))


def node_number(node: Any) -> int:
    """Return the sequence number of an autograd node, which rises in the order in which a thread makes them."""
    return int(node._sequence_nr())


def accumulated_tensor(node: Any) -> Any:
    """Return the tensor whose gradient an autograd node adds to, or None for a node that does something else."""
    return node.variable if isinstance(node, _AccumulateGrad) else None


def storage_id(storage: Any) -> int:
    """Return a number that is the same for all the tensors of one storage, and differs between living storages."""
    return int(storage._cdata)


def weak_storage(storage: Any) -> Callable[[], Any]:
    """Return a function that gives a storage, or None once its memory has been freed."""
    reference = _StorageWeakRef(storage)
    return lambda: _storage_of_weak_pointer(reference.cdata)


def version_of(tensor: Any) -> int | None:
    """Return a number that rises when a tensor is written to. A tensor of `inference_mode` has none."""
    return None if tensor.is_inference() else int(tensor._version)


def hooks_of(tensor: Any) -> list[object]:
    """Return the collections of a tensor's backward hooks. An optimizer may take its step in one."""
    return [tensor._backward_hooks, tensor._post_accumulate_grad_hooks]


def dense_parts(tensor: Any) -> list[Any]:
    """Return the dense tensors that hold a tensor's values: itself, or the indices and values of a sparse one."""
    if tensor.layout == torch.strided:
        return [tensor.values() if tensor.is_nested else tensor]
    if tensor.layout == torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    return []


def spin(cycles: int) -> None:
    """Queue a kernel that keeps one thread of the GPU busy for so many cycles."""
    torch.cuda._sleep(cycles)


def wait_for_gpus() -> None:
    """Wait for the work that is queued on each GPU that PyTorch has used. It opens no context on any other."""
    if torch.cuda.is_initialized():
        for ordinal in filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())):
            torch.cuda.synchronize(ordinal)


def has_used_compile() -> bool:
    """Whether this process has given anything to `torch.compile`, even if that has not been called yet."""
    if "torch._dynamo" not in sys.modules:
        return False
    # `torch.compiler.disable`, which every optimizer uses, leaves None in this table.
    return any(backend not in (None, False) for backend in _find("torch._dynamo.eval_frame:cached_backends").values())
