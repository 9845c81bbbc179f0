"""Finds the objects that a step can reach, without calling it."""

import gc
import queue
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FrameType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import torch

from powerbench.profiler.operators import is_plain
from powerbench.profiler.torch_internals import accumulated_tensor, hooks_of, is_autograd_node

_ATOM_IDS = frozenset(map(id, (type(None), bool, int, float, complex, str, bytes)))
"""The ids of the types whose values hold no other object. A data set may have millions of these."""
_LIBRARIES = frozenset({*sys.stdlib_module_names, "numpy", "pandas", "powerbench", "scipy", "torch"})
"""The globals and the classes of these packages hold nothing of a user's, and are not searched."""
_DEAD_END_TYPES = (CodeType, FrameType, ModuleType, queue.Queue, queue.SimpleQueue, threading.Thread)
_DEAD_END_MODULES = ("powerbench.meter.", "torch.utils.data.")
"""What belongs to a data loader, to the meter or to another thread moves on by itself, and cannot be put back."""


class GlobalVariable(NamedTuple):
    """A variable of a Python module, which the code of a step names."""

    namespace: dict[str, Any]
    name: str


def reachable_from(*roots: object) -> list[Any]:
    """Return the roots and all that they lead to: attributes, items, closures, and the globals that code names."""
    found: dict[int, object] = {}
    dead_ends: dict[int, bool] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        kind = type(value)
        if id(value) in found:
            continue
        if id(kind) not in dead_ends:
            dead_ends[id(kind)] = _is_dead_end(kind)
            if issubclass(kind, torch.cuda.CUDAGraph):
                # A graph does not tell which memory it writes.
                pending += [tensor for tensor in living(torch.Tensor) if tensor.is_cuda]
        if not dead_ends[id(kind)]:
            found[id(value)] = value
            pending += [held for held in _led_to(value) if id(type(held)) not in _ATOM_IDS]
    return list(found.values())


def living(kind: type) -> list[Any]:
    """Return every instance of a class in this process."""
    return [value for value in gc.get_objects() if issubclass(type(value), kind)]


def attributes_of(value: object) -> dict[str, Any] | None:
    """Return the dict of an object's attributes, or None if it has none."""
    descriptor = next((vars(kind)["__dict__"] for kind in type(value).__mro__ if "__dict__" in vars(kind)), None)
    # A proxy's `__dict__` is a property, which may do anything.
    if type(descriptor) not in (GetSetDescriptorType, MemberDescriptorType):
        return None
    attributes = object.__getattribute__(value, "__dict__")
    return attributes if isinstance(attributes, dict) else None


def slots_of(value: object) -> dict[MemberDescriptorType, Any]:
    """Return the values of those of an object's `__slots__` that are set."""
    slots = {}
    for kind in type(value).__mro__:
        for member in vars(kind).values() if "__slots__" in vars(kind) else ():
            if type(member) is MemberDescriptorType:
                with suppress(AttributeError):
                    slots[member] = member.__get__(value)
    return slots


def is_defined_in(kind: type, modules: tuple[str, ...]) -> bool:
    """Whether a class, or one that it inherits from, is of a Python module whose name begins with one of these."""
    return any(str(getattr(base, "__module__", "")).startswith(modules) for base in kind.__mro__)


def is_plain_gradient(gradient: Any) -> bool:
    """Whether a gradient is nothing but its bytes. Such a one is saved with its tensor, and the search skips it."""
    return type(gradient) is torch.Tensor and not gradient.requires_grad and is_plain(gradient)


def _is_dead_end(kind: type) -> bool:
    """Whether the search leaves out the instances of a class."""
    return issubclass(kind, _DEAD_END_TYPES) or is_defined_in(kind, _DEAD_END_MODULES)


def _led_to(value: Any) -> list[object]:
    """Return the objects that one object leads to."""
    kind = type(value)
    if kind is GlobalVariable:
        return [value.namespace[value.name]]
    if kind is FunctionType:
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value), *_named_globals(value)]
    if issubclass(kind, type):
        return [] if _is_library(getattr(value, "__module__", "")) else [*vars(value).values(), *value.__bases__]
    if issubclass(kind, torch.Tensor):
        return _led_to_by_tensor(value)
    if is_autograd_node(kind):
        # The context of a custom function can outlive its node.
        with suppress(RuntimeError):
            return [accumulated_tensor(value), *(node for node, _ in value.next_functions)]
    held = gc.get_referents(value)
    if issubclass(kind, torch.nn.Module) and is_defined_in(kind, ("torch.jit.",)):
        # TorchScript keeps its tensors outside Python.
        held += [*value.parameters(), *value.buffers()]
    elif kind is weakref.ref:
        held.append(value())
    return held


def _led_to_by_tensor(tensor: Any) -> list[object]:
    """Return what a tensor leads to. A backward pass through it would reach the parameters that it was made from."""
    held = [attributes_of(tensor), *slots_of(tensor).values(), *hooks_of(tensor)]
    # PyTorch refuses to tell the node of some views whose base has changed.
    with suppress(RuntimeError):
        held.append(tensor.grad_fn)
        if tensor.is_leaf and not is_plain_gradient(tensor.grad):
            held.append(tensor.grad)
    return held


def _named_globals(function: FunctionType) -> Iterator[GlobalVariable]:
    """Yield the globals that a function names, in its own module and in the modules that it names or imports."""
    if _is_library(function.__globals__.get("__name__")):
        return
    names = set(_names_in(function.__code__))
    modules: list[object] = [sys.modules.get(name) for name in names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            modules.append(cell.cell_contents)
    namespaces = [function.__globals__]
    # The list grows as modules are found.
    for namespace in namespaces:
        for name in names & namespace.keys():
            yield GlobalVariable(namespace, name)
            modules.append(namespace[name])
        while modules:
            module = modules.pop()
            inner = attributes_of(module) if issubclass(type(module), ModuleType) else None
            if inner and not _is_library(inner.get("__name__")) and not any(inner is known for known in namespaces):
                namespaces.append(inner)


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the names of the globals, attributes and imports in some code, and in the functions that it defines."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_library(module_name: object) -> bool:
    """Whether a Python module belongs to a package that is not searched."""
    return str(module_name).partition(".")[0] in _LIBRARIES
