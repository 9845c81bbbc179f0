"""The adapter for PyTorch's private names. No other module of the profiler uses one.

Names are looked up as this module is imported, so a version that lacks one is refused before the step is called.
"""

import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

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
INDUCTOR_TRITON_KERNEL = "torch._inductor.runtime.triton_heuristics", "CachingAutotuner"
"""The module and the class through which such a region launches each Triton kernel, also with the static launcher."""
_WATCHABLE_KERNELS = {"cpp_pybinding", "multi_kernel", "size_hint_multi_kernel", "triton"}
"""The ways in which a region's code may define kernels, if each of their launches is to be seen."""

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
_all_operator_names = _find("torch._C:_dispatch_get_all_op_names")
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


def without_compiling(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that `torch.compile` leaves alone, even if it is called between two compiled regions."""
    return torch.compiler.disable(function) if "torch._dynamo" in sys.modules else function


@cache
def operator_names() -> frozenset[str]:
    """Return the names of all operators, without their namespaces and overloads, as Inductor names kernels by them."""
    dispatched = (name.partition("::")[2].partition(".")[0] for name in _all_operator_names())
    return frozenset({*dispatched, "flex_attention", "flex_attention_backward"})


def is_view_operator(name: str) -> bool:
    """Whether the ATen operator of some name, such as `permute`, only gives another view of its input."""
    overloads = getattr(torch.ops.aten, name, None)
    if overloads is None or not hasattr(overloads, "overloads"):
        return False
    return name == "_unsafe_view" or any(getattr(overloads, overload).is_view for overload in overloads.overloads())


def is_triton_constant(argument: object) -> bool:
    """Whether a kernel's argument is one of Triton's types, constants or functions, which are compiled into it."""
    kind = type(argument)
    is_of_triton = kind.__module__.startswith(("triton.language", "triton.runtime.jit"))
    return (is_of_triton and not hasattr(kind, "data_ptr")) or kind in (FunctionType, torch.dtype)


def uses_cuda_graphs(graph: Any) -> bool:
    """Whether a compiled region was built to replay CUDA graphs, as with `mode="reduce-overhead"`."""
    return getattr(graph, "cudagraph_info", None) is not None


class InductorKernel(NamedTuple):
    """What Inductor tells of a kernel that a compiled region launches."""

    name: str
    is_generated: bool
    """False for a Triton kernel that the user wrote."""
    is_template: bool
    """Whether it was made from a template for a matrix product, a convolution or attention."""
    outputs: tuple[int, ...]
    """The positions of the arguments that it only writes."""
    updated: tuple[int, ...]
    """The positions of the arguments that it reads and then overwrites."""


def describe_inductor_kernel(autotuner: Any) -> InductorKernel:
    """Describe the Triton kernel that an instance of `INDUCTOR_TRITON_KERNEL` launches."""
    name = str(autotuner.inductor_meta.get("kernel_name", "kernel"))
    parameters = list(enumerate(autotuner.fn.arg_names))
    # Such a kernel adds to its output, or writes only a part of it.
    mutated = set(autotuner.mutated_arg_names)
    return InductorKernel(
        name=name,
        is_generated=not autotuner.custom_kernel,
        is_template=name.startswith("triton_tem_"),
        outputs=tuple(index for index, key in parameters if key.startswith("out_ptr") and key not in mutated),
        updated=tuple(index for index, key in parameters if key.startswith("in_out_ptr") or key in mutated),
    )


class GeneratedCode:
    """The Python module that Inductor generated for a region, which allocates its buffers and launches its kernels."""

    def __init__(self, graph: Any, namespace: dict[str, Any]) -> None:
        self._graph = graph
        self._namespace = namespace

    @staticmethod
    def of_region(graph: Any) -> "GeneratedCode | None":
        """Return a region's code, or None if it launches kernels that cannot be watched, as a C++ wrapper does."""
        if graph.fx_kwargs.get("cpp_wrapper") or graph.fx_kwargs.get("fx_wrapper"):
            return None
        if set(re.findall(r"= async_compile\.(\w+)\(", graph.source_code)) - _WATCHABLE_KERNELS:
            return None
        for function in _wrapped_functions(graph.current_callable):
            if graph.cache_key in str(function.__globals__.get("__name__")) and "call" in function.__globals__:
                return GeneratedCode(graph, function.__globals__)
        return None

    def call(
        self,
        run_region: Callable[[list[Any]], Any],
        inputs: list[Any],
        wrap: Callable[[InductorKernel, Callable[..., Any]], Callable[..., Any]],
    ) -> Any:
        """Run the region once so that each of its kernels is launched from Python, and return its outputs.

        For that one call, `wrap` wraps each C++ kernel, and the region's CUDA graphs are bypassed.
        """
        namespace = self._namespace
        with ExitStack() as exits:
            for kernel in _cpp_kernels(self._graph.source_code):
                exits.callback(namespace.__setitem__, kernel.name, namespace[kernel.name])
                namespace[kernel.name] = wrap(kernel, namespace[kernel.name])
            if not uses_cuda_graphs(self._graph):
                return run_region(inputs)
            if runner := namespace.get("runner"):
                exits.callback(setattr, runner, "partitions", runner.partitions)
                runner.partitions = [namespace[f"partition_{index}"] for index in range(len(runner.partitions))]
            # Copying inputs into a CUDA graph aligns them, and the kernels rely on that.
            aligning = _find("torch._inductor.utils:align_inputs_from_check_idxs")
            return aligning(namespace["call"], self._graph.inputs_to_check, self._graph.mutated_input_idxs)(inputs)


def _wrapped_functions(wrapper: object) -> Iterator[FunctionType]:
    """Yield a function or a method's function, and then all the functions that closures hold, from the outside in."""
    found = [wrapper]
    # The list grows as functions are found.
    for value in found:
        function = value.__func__ if isinstance(value, MethodType) else value
        if isinstance(function, FunctionType):
            yield function
            for cell in function.__closure__ or ():
                with suppress(ValueError):
                    if not any(cell.cell_contents is earlier for earlier in found):
                        found.append(cell.cell_contents)


def _cpp_kernels(source: str) -> Iterator[InductorKernel]:
    """Yield the C++ kernels that a region's code defines. Their declarations tell which arguments they write."""
    definition = r'^(\w+) = async_compile\.cpp_pybinding\(.*?extern "C"[^(]*?void\s+\w+\((.*?)\)'
    for name, declaration in re.findall(definition, source, re.MULTILINE | re.DOTALL):
        parameters = declaration.split(",")
        written = [index for index, text in enumerate(parameters) if "*" in text and "const" not in text]
        yield InductorKernel(
            name=name,
            is_generated=True,
            is_template=any(re.search(r"\bY\d*$", parameters[index]) for index in written),
            outputs=tuple(index for index in written if "in_out_ptr" not in parameters[index]),
            updated=tuple(index for index in written if "in_out_ptr" in parameters[index]),
        )
