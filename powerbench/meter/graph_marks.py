"""The operators that open, count and close a window from inside a graph of `torch.compile`.

Dynamo cannot end a graph at a window that it has seen made, and would leave the whole function uncompiled. So the
window's marks become operators. This module is imported only while a window is being traced.

Inductor puts work off until its result is needed, which would empty every window. Three things hold a mark in place:

- It takes the results that nothing has used yet as inputs, so all the work before it is done first.
- It has an argument named `out`. Inductor moves nothing across an operator that has one.
- Inductor is told not to gather work into fewer CUDA graphs, which would move it past the marks.
"""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.comptime import comptime
from torch._inductor import config
from torch._subclasses.fake_tensor import FakeTensor

_ORDER = torch.zeros(1)
"""Each operator is declared to change this, so that a compiler neither drops them nor swaps them."""
_OPERATOR: dict[str, Any] = {"mutates_args": {"order"}}
if hasattr(torch.Tag, "cudagraph_unsafe"):
    # A replayed CUDA graph would skip the marks. With this tag, Inductor captures the work between them.
    _OPERATOR["tags"] = (torch.Tag.cudagraph_unsafe,)
_WINDOWS: dict[int, Any] = {}
_OPENERS: list[Callable[[int | None], tuple[int, Any]]] = []


@torch.compiler.assume_constant_result
def register(open_window: Callable[..., tuple[int, Any]], *arguments: object) -> int:
    """Keep, while tracing, the way to open a window, and return its number."""
    if hasattr(config.triton, "reorder_for_reducing_graph_partitions"):
        config.triton.reorder_for_reducing_graph_partitions = False
    _OPENERS.append(lambda parent_number: open_window(*arguments, parent_number))
    return len(_OPENERS) - 1


def ticket_for(number: int) -> torch.Tensor:
    """Return a ticket, which is a window's number as a graph can take it."""
    return torch.full((), number, dtype=torch.int64, device="cpu")


def window_of(ticket: torch.Tensor) -> Any:
    """Return the window that `open_window` gave a ticket for."""
    return _WINDOWS[int(ticket)]


def open_window(opener: int, parent: torch.Tensor | None) -> torch.Tensor:
    """Open a window, and return a ticket for it. The window is kept for as long as its ticket is."""
    ticket: torch.Tensor = _open_window([], _ORDER, opener, parent, out=True)
    comptime(_follow_earlier_work)
    return ticket


def close_window(ticket: torch.Tensor) -> None:
    """Close a window."""
    _close_window([], _ORDER, ticket, out=True)
    comptime(_follow_earlier_work)


def count(ticket: torch.Tensor, unit: str, amount: Any) -> None:
    """Add to the work that a window has counted."""
    _count(_ORDER, ticket, unit, torch.as_tensor(amount, dtype=torch.float64))


def _follow_earlier_work(tracing: Any) -> None:
    """Give the mark that was just traced every plain tensor that has been computed and not yet used."""
    *earlier, mark = tracing.graph().nodes
    unused = [node for node in earlier if node.op.startswith("call_") and not node.users]
    values = [node.meta.get("example_value") for node in unused]
    # A subclass such as DTensor refuses operators that it does not know.
    is_plain = [type(value) is FakeTensor and value.layout == torch.strided for value in values]
    mark.update_arg(0, [node for node, plain in zip(unused, is_plain, strict=True) if plain])


@torch.library.custom_op("powerbench::open_window", **_OPERATOR)
def _open_window(
    earlier: list[torch.Tensor], order: torch.Tensor, opener: int, parent: torch.Tensor | None, out: bool
) -> torch.Tensor:
    """Open a window as a graph runs."""
    number, window = _OPENERS[opener](None if parent is None else int(parent))
    _WINDOWS[number] = window
    ticket = ticket_for(number)
    weakref.finalize(ticket.untyped_storage(), _WINDOWS.pop, number, None)
    return ticket


@_open_window.register_fake
def _ticket_for_tracing(earlier: list[torch.Tensor], order: torch.Tensor, *_: object) -> torch.Tensor:
    """Return a tensor that is shaped like a ticket."""
    return order.new_empty((), dtype=torch.int64)


@torch.library.custom_op("powerbench::count", **_OPERATOR)
def _count(order: torch.Tensor, ticket: torch.Tensor, unit: str, amount: torch.Tensor) -> None:
    """Count work as a graph runs."""
    window_of(ticket).count(**{unit: amount})


@torch.library.custom_op("powerbench::close_window", **_OPERATOR)
def _close_window(earlier: list[torch.Tensor], order: torch.Tensor, ticket: torch.Tensor, out: bool) -> None:
    """Close a window as a graph runs."""
    window_of(ticket).stop()
