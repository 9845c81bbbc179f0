"""The operators that open, count and close a window from inside a graph of `torch.compile`.

Dynamo cannot end a graph inside a `with` block, and would leave the whole function uncompiled. So the marks of such a
block become operators. This module is imported only while a block is being traced.
"""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import torch

ORDER = torch.zeros(1)
"""Each operator is declared to change this, so that a compiler neither drops them nor swaps them."""
_WINDOWS: dict[int, Any] = {}
_TICKETS = itertools.count()
_OPENERS: list[Callable[[], Any]] = []


@torch.compiler.assume_constant_result
def register(open_window: Callable[..., Any], *arguments: object) -> int:
    """Keep, while tracing, the way to open a block's window, and return its number."""
    _OPENERS.append(lambda: open_window(*arguments))
    return len(_OPENERS) - 1


def window_of(ticket: torch.Tensor) -> Any:
    """Return the window that `open_window` gave a ticket for."""
    return _WINDOWS[int(ticket)]


@torch.library.custom_op("powerbench::open_window", mutates_args={"order"})
def open_window(order: torch.Tensor, opener: int) -> torch.Tensor:
    """Open a window, and return a ticket for it. The window is kept for as long as its ticket is."""
    number = next(_TICKETS)
    _WINDOWS[number] = _OPENERS[opener]()
    ticket = torch.tensor(number, device="cpu")
    weakref.finalize(ticket.untyped_storage(), _WINDOWS.pop, number)
    return ticket


@open_window.register_fake
def _ticket_for_tracing(order: torch.Tensor, opener: int) -> torch.Tensor:
    """Return a tensor that is shaped like a ticket."""
    return order.new_empty((), dtype=torch.int64)


@torch.library.custom_op("powerbench::count", mutates_args={"order"})
def count(order: torch.Tensor, ticket: torch.Tensor, unit: str, amount: torch.Tensor) -> None:
    """Add to the work that a window has counted."""
    window_of(ticket).count(**{unit: amount})


@torch.library.custom_op("powerbench::close_window", mutates_args={"order"})
def close_window(order: torch.Tensor, ticket: torch.Tensor) -> None:
    """Close a window."""
    window_of(ticket).stop()
