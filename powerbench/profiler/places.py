"""Tells which module, and which phase of the step, the running operator belongs to.

It reads Python's stack. Hooks on modules would turn off fused paths, and make compiled code compile again.
"""

import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch

from powerbench.core.formats import printable
from powerbench.profiler.cell import NO_MODULE, OPTIMIZER, Phase
from powerbench.profiler.dataflow import Dataflow, ModulePlace, common_module
from powerbench.profiler.reach import living
from powerbench.profiler.torch_internals import (
    BACKWARD_CALL,
    COMPILED_WRAPPER_ATTRIBUTE,
    MODULE_CALL,
    accumulated_tensor,
    current_autograd_node,
    next_node_number,
    node_number,
)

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
        self._holders: dict[int, str] = {}
        """For each named parameter's id, the innermost module that holds all its uses. A tied weight has several."""
        self._unnamed_roots: dict[int, Any] | None = None
        """For the id of each parameter in the process, its outermost module. It is made when first needed."""
        self._places: dict[str, ModulePlace] = {}
        self._dataflow = Dataflow()
        if model is not None:
            self._name_of(model)

    def place_of(self, module: str) -> ModulePlace:
        """Return the place of the operators that a module runs uncompiled."""
        return self._places.setdefault(module, ModulePlace(module))

    def enter_region(self, inputs: Sequence[Any]) -> None:
        """Note that a compiled region is about to run on these inputs."""
        # The modules that are running come first, since they name those inside them.
        self.current_module_and_phase()
        parameters = [value for value in inputs if type(value) is torch.nn.Parameter]
        for parameter in parameters:
            if id(parameter) not in self._names:
                self._name_outermost_module(parameter)
        named = [parameter for parameter in parameters if id(parameter) in self._holders]
        self._dataflow.enter_region((parameter, self._holders[id(parameter)]) for parameter in named)

    def place_of_kernel(self, module: str, read: Sequence[Any], written: Sequence[Any]) -> ModulePlace:
        """Return the place of a kernel in a compiled region, which runs in `module`. `settle` makes it more exact."""
        return self.place_of(module) if module == OPTIMIZER else self._dataflow.add_kernel(module, read, written)

    def note_inputs(self, tensors: Sequence[Any]) -> None:
        """Note the inputs of an uncompiled operator, in case it stores a gradient that a compiled kernel wrote."""
        parameter = accumulated_tensor(current_autograd_node())
        if id(parameter) in self._holders:
            self._dataflow.add_gradient(tensors, self._holders[id(parameter)])

    def settle(self) -> None:
        """Put the kernels of compiled regions in their modules, now that the step has ended."""
        self._dataflow.settle(outside=NO_MODULE)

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
        module = getattr(module, COMPILED_WRAPPER_ATTRIBUTE, module)
        if id(module) not in self._names:
            root = type(module).__name__
            self._root_counts[root] += 1
            root += f"#{self._root_counts[root]}" if self._root_counts[root] > 1 else ""
            for path, submodule in module.named_modules(prefix=root):
                name = printable(path.replace(f".{COMPILED_WRAPPER_ATTRIBUTE}", ""))
                for owned in (submodule, *submodule.parameters(recurse=False)):
                    self._names.setdefault(id(owned), (name, owned))
                for parameter in submodule.parameters(recurse=False):
                    self._holders[id(parameter)] = common_module([name, self._holders.get(id(parameter))]) or ""
        return self._names[id(module)][0]

    def _name_outermost_module(self, parameter: Any) -> None:
        """Name the largest module that holds a parameter. A compiled function puts no module on Python's stack."""
        if self._unnamed_roots is None:
            # A module whose constructor failed lacks its attributes.
            modules = [module for module in living(torch.nn.Module) if "training" in vars(module)]
            modules.sort(key=lambda module: len(list(module.modules())))
            self._unnamed_roots = {id(held): module for module in modules for held in module.parameters()}
        if id(parameter) in self._unnamed_roots:
            self._name_of(self._unnamed_roots[id(parameter)])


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
