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
from powerbench.profiler.operators import OUTSIDE_EFFECTS, Operator, only_views, operator_of, tensors_in
from powerbench.profiler.places import Places

_UNSEEN = "PyTorch does not dispatch it"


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
        return tensors_in(self.args, self.kwargs)


class Observer(Protocol):
    def __call__(self, call: Call) -> Callable[[Operator, object], None]:
        """Given a call while its inputs are intact. What it returns is given the operator and output, once known."""
        ...


def watch(step: Callable[[], object], model: object, observer: Observer) -> None:
    """Calls the step once. If the observer fails, the step still runs to its end, and the error is raised then."""
    watcher = _Watcher(Places(model), observer)
    # Autograd numbers its nodes by thread, and would run a GPU's backward pass on another.
    with ExitStack() as exits, torch.autograd.set_multithreading_enabled(False):
        for module, owner, method, operator in _REGIONS:
            if (found := getattr(sys.modules.get(module), owner, None)) is not None:
                exits.enter_context(patch.object(found, method, watcher.region(getattr(found, method), operator)))
        with watcher:
            step()
    if watcher.error is not None:
        raise watcher.error


class _Watcher(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, places: Places, observer: Observer) -> None:
        super().__init__()
        self._places, self._observer = places, observer
        self._is_inside = self._saw_effects = False
        self.error: PowerbenchError | None = None

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Compiled code would otherwise run uncompiled while it is watched."""
        return True

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(each is not torch.Tensor for each in types):
            # A subclass turns its operators into those of plain tensors, which come back here.
            return NotImplemented
        kwargs = kwargs or {}
        return self._run(lambda: operator_of(function), lambda: function(*args, **kwargs), args, kwargs)

    def region(self, method: Callable[..., Any], operator: Callable[[Any], Operator]) -> Callable[..., Any]:
        """A method that launches kernels of its own, as one that counts as an operator."""

        def watched(owner: object, *args: Any, **kwargs: Any) -> Any:
            return self._run(lambda: operator(owner), lambda: method(owner, *args, **kwargs), args, kwargs)

        return watched

    def _run(self, described: Callable[[], Operator], run: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        call = finish = None
        was_inside, self._is_inside = self._is_inside, True
        try:
            with self._guarded():
                operator = described()
                if was_inside:
                    self._saw_effects |= operator.does_work and operator.not_replayed == OUTSIDE_EFFECTS
                else:
                    place, self._saw_effects = self._places.here(), False
                    call = Call(operator, args, kwargs, *place) if operator.does_work else None
                    finish = self._observer(call) if call and operator.writes else None
            output = run()
            with self._guarded():
                if call and not finish and (operator.not_replayed or not only_views(call.inputs, output)):
                    finish = self._observer(call)
                if finish:
                    finish(replace(operator, not_replayed=OUTSIDE_EFFECTS) if self._saw_effects else operator, output)
            return output
        finally:
            self._is_inside = was_inside

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """A step that stopped halfway would leave some parameters updated, and others not."""
        try:
            yield
        except Exception as error:
            if self.error is None:
                self.error = PowerbenchError(f"the step ran, but its operators could not be recorded: {error!r}")
                self.error.__cause__ = error


def _compiled(graph: Any) -> Operator:
    """A graph of Inductor's. It empties the list that it is given, and may reuse the inputs' memory."""
    name = f"compiled region {str(getattr(graph, 'cache_key', ''))[:6]}".strip()
    reason = "it replays CUDA graphs of its own" if getattr(graph, "cudagraph_info", None) else None
    return Operator(name, COMPILED, lambda inputs: graph(list(inputs)), writes=True, not_replayed=reason)


def _triton(kernel: Any) -> Operator:
    return Operator(printable(f"triton.{getattr(kernel, '__name__', 'kernel')}"), OTHER, kernel, not_replayed=_UNSEEN)


def _cuda_graph(graph: Any) -> Operator:
    return Operator("CUDA graph", OTHER, graph.replay, not_replayed=_UNSEEN)


_REGIONS = (
    ("torch._inductor.output_code", "CompiledFxGraph", "__call__", _compiled),
    ("triton.runtime.jit", "JITFunction", "run", _triton),
    ("torch.cuda.graphs", "CUDAGraph", "replay", _cuda_graph),
)
