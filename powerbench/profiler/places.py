"""Tells which module, and which phase of the step, the running operator belongs to.

It reads Python's stack. Hooks on modules would turn off fused paths, and make compiled code compile again.
"""

import sys
from bisect import bisect_left
from collections import Counter
from types import FrameType
from typing import Any

from powerbench.core.formats import printable
from powerbench.profiler.cell import Phase
from powerbench.profiler.torch_internals import (
    BACKWARD_CALL,
    COMPILED_WRAPPER_ATTRIBUTE,
    MODULE_CALL,
    accumulated_tensor,
    current_autograd_node,
    next_node_number,
    node_number,
)

NO_MODULE = "(no module)"
OPTIMIZER = "(optimizer)"
_OPTIMIZER_MODULES = ("torch.optim.", "torch.nn.utils.clip_grad", "torch.amp.grad_scaler")
"""Operators that are called from these Python modules belong to the optimizer."""


class ModuleTracker:
    """Follows one call of a step, to tell which module each operator runs in.

    A module is named by its outermost module's class and its own path in that.
    """

    def __init__(self, model: Any) -> None:
        self._names: dict[int, tuple[str, object]] = {}
        """The names of modules and parameters by id, each with the object, which keeps that id taken."""
        self._root_counts: Counter[str] = Counter()
        """How many outermost modules of each class have been named."""
        self._node_numbers: list[int] = []
        """The sequence numbers of the autograd nodes that the step has made, in rising order."""
        self._node_modules: list[str] = []
        """The module that made each of those autograd nodes."""
        if model is not None:
            self._name_of(model)

    def current_module_and_phase(self) -> tuple[str, Phase]:
        """Return the name of the module that the running operator belongs to, and the phase of the step.

        It must be asked at every operator, since views make autograd nodes too.
        """
        modules, in_optimizer = _read_stack()
        names = [self._name_of(called) for called in reversed(modules)]
        module = names[-1] if names else None
        node = current_autograd_node()
        if node is not None:
            # A module on the stack is computing its forward again, for a checkpoint.
            module = module or self._module_of_node(node)
        # An operator's node is made just before it runs, and takes the next number.
        newest = next_node_number() - 1
        if newest > (self._node_numbers[-1] if self._node_numbers else -1):
            self._node_numbers.append(newest)
            self._node_modules.append(module or NO_MODULE)
        if node is None and module is None and in_optimizer:
            return OPTIMIZER, "optimizer"
        return module or NO_MODULE, "forward" if node is None else "backward"

    def _module_of_node(self, node: Any) -> str:
        """Name the module whose forward pass made an autograd node, or whose parameter gets its gradient."""
        if (parameter := accumulated_tensor(node)) is not None:
            return self._names.get(id(parameter), (NO_MODULE,))[0]
        number = node_number(node)
        index = bisect_left(self._node_numbers, number)
        is_of_this_step = index < len(self._node_numbers) and number >= self._node_numbers[0]
        return self._node_modules[index] if is_of_this_step else NO_MODULE

    def _name_of(self, module: Any) -> str:
        """Return a module's name. One not seen before is taken as outermost, and all inside it are named too."""
        if id(module) not in self._names:
            root = type(getattr(module, COMPILED_WRAPPER_ATTRIBUTE, module)).__name__
            self._root_counts[root] += 1
            root += f"#{self._root_counts[root]}" if self._root_counts[root] > 1 else ""
            for path, submodule in module.named_modules(prefix=root):
                name = printable(path.replace(f".{COMPILED_WRAPPER_ATTRIBUTE}", ""))
                for owned in (submodule, *submodule.parameters(recurse=False)):
                    self._names.setdefault(id(owned), (name, owned))
        return self._names[id(module)][0]


def _read_stack() -> tuple[list[Any], bool]:
    """Return the modules on Python's stack, innermost first, and whether an optimizer is on it.

    It does not look beyond the start of a backward pass.
    """
    modules = []
    in_optimizer = False
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not BACKWARD_CALL:
        if frame.f_code is MODULE_CALL:
            modules.append(frame.f_locals["self"])
        elif str(frame.f_globals.get("__name__")).startswith(_OPTIMIZER_MODULES) and frame.f_code.co_name != "scale":
            in_optimizer = True
        frame = frame.f_back
    return modules, in_optimizer
