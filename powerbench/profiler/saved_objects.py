"""Saves the Python side of a step's state: which tensors its objects hold, and their counters, rates and flags."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import is_, setitem
from types import CellType, FunctionType
from typing import Any

import torch

from powerbench.profiler.generators import GENERATOR_TYPES
from powerbench.profiler.reach import GlobalVariable, attributes_of, is_defined_in, slots_of
from powerbench.profiler.saved_tensors import Undo

_CONTAINERS = (dict, list, tuple, set, deque)
_STATEFUL_MODULES = ("torch.distributed.fsdp.", "transformers.cache_utils")
"""The objects of these Python modules must agree with one another, also those that hold no tensor themselves."""


def save_objects(reached: Sequence[Any]) -> list[Undo]:
    """Save each object and variable that is or holds state, with the containers in it. Return what puts them back.

    State is a tensor, a random generator, or an object with a `state_dict`, as modules, optimizers and schedulers are.
    """
    kinds = {id(type(value)): type(value) for value in reached}
    state_kinds = {key for key, kind in kinds.items() if _is_state(kind)}
    holder_kinds = {key for key, kind in kinds.items() if _can_hold_state(kind)}
    state_ids = {id(value) for value in reached if id(type(value)) in state_kinds}
    candidates = (value for value in reached if id(type(value)) in holder_kinds)
    holders = [value for value in candidates if id(value) in state_ids or _holds_any(value, state_ids)]
    # A step may replace a whole holder, as in `state = update(state)`.
    kept_ids = state_ids | set(map(id, holders))
    variables = (value for value in reached if type(value) in (CellType, GlobalVariable))
    holders += [variable for variable in variables if _holds_any(variable, kept_ids)]

    undos = [undo for holder in holders for undo in _save_holder(holder)]
    containers = _containers_in(held for holder in holders for held in _held_by(holder))
    mutable = (container for container in containers if not issubclass(type(container), tuple))
    return undos + [partial(_refill, container, _items_of(container)) for container in mutable]


def _is_state(kind: type) -> bool:
    """Whether a class's instances are state."""
    has_state_dict = any("state_dict" in vars(base) for base in kind.__mro__)
    return (
        has_state_dict or issubclass(kind, (torch.Tensor, *GENERATOR_TYPES)) or is_defined_in(kind, _STATEFUL_MODULES)
    )


def _can_hold_state(kind: type) -> bool:
    """Whether a class's instances have attributes to put back. An iterator's follow its source, which moves on."""
    is_iterator = any("__next__" in vars(base) for base in kind.__mro__)
    return not is_iterator and not issubclass(kind, (type, CellType, GlobalVariable)) and kind not in _CONTAINERS


def _held_by(holder: Any) -> list[object]:
    """Return what an object or a variable holds directly. An object's attributes come as their dict."""
    kind = type(holder)
    if kind is GlobalVariable:
        return [holder.namespace[holder.name]]
    if kind is CellType:
        with suppress(ValueError):
            return [holder.cell_contents]
        return []
    if kind is FunctionType:
        return [holder.__defaults__, holder.__kwdefaults__, vars(holder)]
    if kind is partial:
        return [holder.args, holder.keywords]
    own_items = [holder] if issubclass(kind, _CONTAINERS) else []
    return [attributes_of(holder), *slots_of(holder).values(), *own_items]


def _holds_any(holder: object, ids: set[int]) -> bool:
    """Whether an object or a variable holds one of some objects, directly or inside containers."""
    held = _held_by(holder)
    return not ids.isdisjoint(map(id, held)) or any(
        not ids.isdisjoint(map(id, _items_of(container))) for container in _containers_in(held)
    )


def _containers_in(values: Iterable[Any]) -> Iterator[Any]:
    """Yield, once each, the containers among some values and those inside them. A module's globals are not one."""
    seen: set[int] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if issubclass(type(value), _CONTAINERS) and id(value) not in seen:
            seen.add(id(value))
            if type(value) is not dict or "__builtins__" not in value:
                yield value
                pending += _items_of(value)


def _base_of(container: Any) -> Any:
    """Return the standard class whose methods read and write a container. A subclass's own may do anything."""
    return next(base for base in (OrderedDict, *_CONTAINERS) if issubclass(type(container), base))


def _items_of(container: Any) -> list[Any]:
    """Return a container's items in order. Of a dict, each key is followed by its value."""
    base = _base_of(container)
    if issubclass(base, dict):
        return [item for pair in list(base.items(container)) for item in pair]
    return list(base.__iter__(container))


def _save_holder(holder: Any) -> Iterator[Undo]:
    """Yield what puts back a variable's value, or an object's class and slots. A lazy module changes its class."""
    if type(holder) is GlobalVariable:
        yield partial(setitem, holder.namespace, holder.name, holder.namespace[holder.name])
    elif type(holder) is CellType:
        yield partial(setattr, holder, "cell_contents", holder.cell_contents)
    else:
        yield partial(_restore_class_and_slots, holder, type(holder), slots_of(holder))


def _restore_class_and_slots(holder: object, kind: type, slots: dict[Any, object]) -> None:
    """Give an object the class and the values of `__slots__` that it had."""
    if type(holder) is not kind:
        object.__setattr__(holder, "__class__", kind)
    for slot in slots_of(holder).keys() - slots.keys():
        slot.__delete__(holder)
    for slot, value in slots.items():
        slot.__set__(holder, value)


def _refill(container: Any, items: list[Any]) -> None:
    """Give a container the items that it had, if it now has others."""
    current = _items_of(container)
    if len(current) == len(items) and all(map(is_, current, items)):
        return
    base = _base_of(container)
    base.clear(container)
    if issubclass(base, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            base.__setitem__(container, key, value)
    else:
        fill: Callable[[Any, list[Any]], None] = set.update if base is set else base.extend
        fill(container, items)
