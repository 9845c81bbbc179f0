"""Watches the operators of one call of a step, as PyTorch dispatches them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable
from powerbench.profiler.cell import Phase
from powerbench.profiler.kinds import COMPILED, OTHER
from powerbench.profiler.operators import (
    OUTSIDE_EFFECTS,
    Operator,
    is_plain,
    operator_of,
    returned_only_views,
    tensors_in,
)
from powerbench.profiler.places import ModuleTracker
from powerbench.profiler.torch_internals import INDUCTOR_GRAPH, DispatchMode, is_composite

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
                original = getattr(owner, method)
                exits.callback(setattr, owner, method, original)
                setattr(owner, method, watcher.as_operator(original, describe))
        with watcher:
            step()
    if watcher.error is not None:
        raise watcher.error


class _Watcher(DispatchMode):
    """A PyTorch dispatch mode that shows each operator, with its module and phase, to an observer."""

    def __init__(self, tracker: ModuleTracker, observer: Observer) -> None:
        super().__init__()
        self._tracker = tracker
        self._observer = observer
        self._is_inside = False
        """Whether an operator is running, of which any further one is then a part."""
        self._saw_effects = False
        """Whether a part of the running operator had effects outside its tensors."""
        self.error: PowerbenchError | None = None

    def dispatch(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Run an operator that PyTorch dispatches, and show it, or the operators it is made of, to the observer."""
        if not self._is_inside and _is_made_of_others(function, tensors_in(args, kwargs)):
            return self.dispatch_parts(function, args, kwargs)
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


def _is_made_of_others(function: Any, inputs: list[Any]) -> bool:
    """Whether a call only makes other calls, as one of `linear` or `conv2d` does.

    Autograd takes such calls apart before they are dispatched. Under `inference_mode` they arrive whole.
    """
    return is_composite(function, {tensor.device.type for tensor in inputs}) and all(map(is_plain, inputs))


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
    (*INDUCTOR_GRAPH, "__call__", _compiled_operator),
    ("triton.runtime.jit", "JITFunction", "run", _triton_operator),
    ("torch.cuda.graphs", "CUDAGraph", "replay", _cuda_graph_operator),
)
"""Methods that launch kernels which PyTorch does not dispatch: module, class, method, and what describes it."""
