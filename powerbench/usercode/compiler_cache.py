"""Watches the graphs that `torch.compile` keeps, which belong to a Python function and not to the op that calls it.

Ops that compile one function therefore change what each other runs. A second shape gets a graph of dynamic shapes,
which then serves every later one, and past the limit on recompiling the function runs eagerly.
"""

import sys
from collections.abc import Collection
from types import CodeType


class CompilerWatch:
    """Notes for whom each function was last compiled. An owner is the label of a cell or of a case."""

    def __init__(self) -> None:
        self.is_contended = False
        """Whether one owner has compiled a function that had another's graph, or has dropped another's graph."""
        self.compilers: set[str] = set()
        """All that have compiled anything."""
        self._graphs = _graphs_by_function() or {}
        self._owners: dict[int, str | None] = dict.fromkeys(self._graphs)
        """By the function's id. It is None for graphs that were there before any op was set up."""

    @property
    def owners(self) -> set[str | None]:
        """Those whose graphs the compiler holds now."""
        return set(self._owners.values())

    def note(self, owner: str, own_names: Collection[str]) -> None:
        """Charge an owner with all that was compiled or dropped since the last note. It has `own_names` too."""
        now = _graphs_by_function()
        if now is None:
            # This version of PyTorch does not show its graphs, so the worst is assumed.
            self.is_contended = True
            self.compilers.add(owner)
            return
        for function in now.keys() | self._graphs.keys():
            before, after = self._graphs.get(function, {}), now.get(function, {})
            last_owner = self._owners.get(function, owner)
            has_gained = bool(after.keys() - before.keys())
            has_lost = bool(before.keys() - after.keys()) and last_owner is not None
            self.is_contended |= (has_gained or has_lost) and last_owner not in own_names
            if has_gained:
                self._owners[function] = owner
                self.compilers.add(owner)
            elif not after:
                del self._owners[function]
        self._graphs = now

    def reset(self) -> None:
        """Make `torch.compile` forget every graph and every shape that it has seen. Its caches on disk stay."""
        if "torch._dynamo" in sys.modules:
            sys.modules["torch"].compiler.reset()
        self._graphs, self._owners = {}, {}


def _graphs_by_function() -> dict[int, dict[int, CodeType]] | None:
    """Return the code of each graph that the compiler holds, or None if it cannot be read. Keys are ids of code.

    PyTorch has no public way to ask. It is not imported for this.
    """
    dynamo = sys.modules.get("torch._dynamo")
    if dynamo is None:
        return {}
    graphs = {}
    try:
        for function in filter(None, (reference() for reference in dynamo.convert_frame.input_codes.seen)):
            entries = dynamo.eval_frame._debug_get_cache_entry_list(function)
            if codes := {id(entry.code): entry.code for entry in entries if entry.code is not None}:
                graphs[id(function)] = codes
    except AttributeError:
        return None
    return graphs
