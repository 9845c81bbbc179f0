"""Watches the operators of one call of a step, as PyTorch dispatches them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable
from powerbench.profiler.cell import Phase
from powerbench.profiler.kinds import COMPILED, OTHER
from powerbench.profiler.operators import OUTSIDE_EFFECTS, Operator, operator_of, returned_only_views, tensors_in
from powerbench.profiler.places import ModuleTracker

_NOT_DISPATCHED = "PyTorch does not dispatch it"


@dataclass
class Call:
    """One call of an operator. It holds the user's own tensors, so it must not be kept."""

    operator: Operator
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    module: str
    phase: Phase

    @property
    def inputs(self) -> list[Any]:
        """All the tensors among the call's arguments."""
        return tensors_in(self.args, self.kwargs)


class Observer(Protocol):
    """Something that is shown each of a step's operator calls, and then its output."""

    def __call__(self, call: Call) -> Callable[[Operator, object], None]:
        """Take a call while its inputs are intact, and return a function that takes its operator and its output."""
        ...


def watch(step: Callable[[], object], model: object, observer: Observer) -> None:
    """Call the step once, and show each of its operators to the observer.

    If the observer fails, the step still runs to its end, and the error is raised then.
    """
    watcher = _Watcher(ModuleTracker(model), observer)
    # Autograd numbers its nodes by thread, and would run a GPU's backward pass on another.
    with ExitStack() as exits, torch.autograd.set_multithreading_enabled(False):
        for module, class_name, method, describe in _UNDISPATCHED_METHODS:
            owner = getattr(sys.modules.get(module), class_name, None)
            if owner is not None:
                watched = watcher.as_operator(getattr(owner, method), describe)
                exits.enter_context(patch.object(owner, method, watched))
        with watcher:
            step()
    if watcher.error is not None:
        raise watcher.error


class _Watcher(TorchDispatchMode):  # type: ignore[misc]
    """A PyTorch dispatch mode that shows each operator, with its module and phase, to an observer."""

    supports_higher_order_operators = True

    def __init__(self, tracker: ModuleTracker, observer: Observer) -> None:
        super().__init__()
        self._tracker = tracker
        self._observer = observer
        self._is_inside = False
        """Whether an operator is running, of which any further one is then a part."""
        self._saw_effects = False
        """Whether a part of the running operator had effects outside its tensors."""
        self.error: PowerbenchError | None = None

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Tell PyTorch to keep compiled code compiled while it is watched. It would otherwise run uncompiled."""
        return True

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Run an operator that PyTorch dispatches, and show it to the observer."""
        if any(tensor_type is not torch.Tensor for tensor_type in types):
            # A subclass turns its operators into those of plain tensors, which come back here.
            return NotImplemented
        kwargs = kwargs or {}
        return self._run_observed(lambda: operator_of(function), lambda: function(*args, **kwargs), args, kwargs)

    def as_operator(self, method: Callable[..., Any], describe: Callable[[Any], Operator]) -> Callable[..., Any]:
        """Wrap a method that launches kernels of its own, so that each call of it is watched as one operator."""

        def watched(owner: object, *args: Any, **kwargs: Any) -> Any:
            """Call the wrapped method, and show that call to the observer."""
            return self._run_observed(lambda: describe(owner), lambda: method(owner, *args, **kwargs), args, kwargs)

        return watched

    def _run_observed(self, describe: Callable[[], Operator], run: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        """Run one operator and return its output. Show it to the observer, unless it is nested or does no work."""
        call = None
        note_output = None
        was_inside = self._is_inside
        self._is_inside = True
        try:
            with self._deferring_errors():
                operator = describe()
                if was_inside:
                    self._saw_effects |= operator.does_work and operator.not_replayed == OUTSIDE_EFFECTS
                else:
                    module, phase = self._tracker.current_module_and_phase()
                    self._saw_effects = False
                    if operator.does_work:
                        call = Call(operator, args, kwargs, module, phase)
                        if operator.writes:
                            # The observer must see the inputs before they are overwritten.
                            note_output = self._observer(call)
            output = run()
            with self._deferring_errors():
                if call and not note_output and (operator.not_replayed or not returned_only_views(call.inputs, output)):
                    note_output = self._observer(call)
                if note_output:
                    if self._saw_effects:
                        operator = replace(operator, not_replayed=OUTSIDE_EFFECTS)
                    note_output(operator, output)
            return output
        finally:
            self._is_inside = was_inside

    @contextmanager
    def _deferring_errors(self) -> Iterator[None]:
        """Keep the first error that the block raises in `error`, and let the step go on.

        A step that stopped halfway would leave some parameters updated, and others not.
        """
        try:
            yield
        except Exception as error:
            if self.error is None:
                self.error = PowerbenchError(f"the step ran, but its operators could not be recorded: {error!r}")
                self.error.__cause__ = error


def _compiled_operator(graph: Any) -> Operator:
    """Describe a graph that Inductor compiled as one operator.

    Such a graph empties the list that it is given, and may reuse the inputs' memory.
    """
    name = f"compiled region {str(getattr(graph, 'cache_key', ''))[:6]}".strip()
    reason = "it replays CUDA graphs of its own" if getattr(graph, "cudagraph_info", None) else None
    return Operator(name, COMPILED, lambda inputs: graph(list(inputs)), writes=True, not_replayed=reason)


def _triton_operator(kernel: Any) -> Operator:
    """Describe a Triton kernel that the user launches directly, as an operator that is not replayed."""
    name = printable(f"triton.{getattr(kernel, '__name__', 'kernel')}")
    return Operator(name, OTHER, kernel, not_replayed=_NOT_DISPATCHED)


def _cuda_graph_operator(graph: Any) -> Operator:
    """Describe a CUDA graph of the user's, as an operator that is not replayed."""
    return Operator("CUDA graph", OTHER, graph.replay, not_replayed=_NOT_DISPATCHED)


_UNDISPATCHED_METHODS = (
    ("torch._inductor.output_code", "CompiledFxGraph", "__call__", _compiled_operator),
    ("triton.runtime.jit", "JITFunction", "run", _triton_operator),
    ("torch.cuda.graphs", "CUDAGraph", "replay", _cuda_graph_operator),
)
"""Methods that launch kernels which PyTorch does not dispatch: module, class, method, and what describes it."""
