"""Which module, and which phase of the step, the running operator belongs to.

It reads Python's stack. Hooks on modules would turn off fused paths, and make compiled code compile again.
"""

import sys
from bisect import bisect_left
from collections import Counter
from types import FrameType
from typing import Any

import torch

from powerbench.core.formats import printable
from powerbench.profiler.cell import Phase

NO_MODULE, OPTIMIZER = "(no module)", "(optimizer)"
_MODULE_CALL = torch.nn.Module._call_impl.__code__
_BACKWARD = torch.autograd.graph._engine_run_backward.__code__
_UPDATES = ("torch.optim.", "torch.nn.utils.clip_grad", "torch.amp.grad_scaler")


class Places:
    """Follows one call of a step. A module goes by its outermost module's class and its own path in that."""

    def __init__(self, model: Any) -> None:
        self._names: dict[int, tuple[str, object]] = {}
        """Of modules and parameters by id, each with the object, which keeps that id taken."""
        self._roots: Counter[str] = Counter()
        self._nodes: list[int] = []
        self._makers: list[str] = []
        """The module that made each of those autograd nodes."""
        if model is not None:
            self._name(model)

    def here(self) -> tuple[str, Phase]:
        """It must be asked at every operator, since views make autograd nodes too."""
        modules, in_update = _on_stack()
        names = [self._name(each) for each in reversed(modules)]
        module, node = names[-1] if names else None, torch._C._current_autograd_node()
        if node is not None:
            # A module on the stack is computing its forward again, for a checkpoint.
            module = module or self._maker(node)
        # An operator's node is made just before it runs, and takes the next number.
        if (newest := torch.autograd._get_sequence_nr() - 1) > (self._nodes[-1] if self._nodes else -1):
            self._nodes.append(newest)
            self._makers.append(module or NO_MODULE)
        if node is None and module is None and in_update:
            return OPTIMIZER, "optimizer"
        return module or NO_MODULE, "forward" if node is None else "backward"

    def _maker(self, node: Any) -> str:
        if isinstance(node, torch._C._functions.AccumulateGrad):
            return self._names.get(id(node.variable), (NO_MODULE,))[0]
        at = bisect_left(self._nodes, number := node._sequence_nr())
        return self._makers[at] if at < len(self._nodes) and number >= self._nodes[0] else NO_MODULE

    def _name(self, module: Any) -> str:
        if id(module) not in self._names:
            root = type(getattr(module, "_orig_mod", module)).__name__
            self._roots[root] += 1
            root += f"#{self._roots[root]}" if self._roots[root] > 1 else ""
            for path, each in module.named_modules(prefix=root):
                for owned in (each, *each.parameters(recurse=False)):
                    self._names.setdefault(id(owned), (printable(path.replace("._orig_mod", "")), owned))
        return self._names[id(module)][0]


def _on_stack() -> tuple[list[Any], bool]:
    """The modules being called, innermost first, and whether an optimizer is at work. It stops at a backward pass."""
    modules, in_update = [], False
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not _BACKWARD:
        if frame.f_code is _MODULE_CALL:
            modules.append(frame.f_locals["self"])
        elif str(frame.f_globals.get("__name__")).startswith(_UPDATES) and frame.f_code.co_name != "scale":
            in_update = True
        frame = frame.f_back
    return modules, in_update
