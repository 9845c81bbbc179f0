"""Watches the operators of one call of a step, as PyTorch dispatches them and as compiled code launches them."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch

from powerbench.core.errors import PowerbenchError
from powerbench.profiler import launches
from powerbench.profiler.cell import Phase
from powerbench.profiler.dataflow import ModulePlace
from powerbench.profiler.launches import Launch
from powerbench.profiler.operators import (
    OUTSIDE_EFFECTS,
    Operator,
    is_plain,
    operator_of,
    returned_only_views,
    tensors_in,
)
from powerbench.profiler.places import ModuleTracker
from powerbench.profiler.torch_internals import (
    INDUCTOR_GRAPH,
    INDUCTOR_TRITON_KERNEL,
    DispatchMode,
    GeneratedCode,
    InductorKernel,
    is_composite,
    without_compiling,
)


@dataclass
class Call:
    """One call of an operator. It holds the user's own tensors, so it must not be kept."""

    operator: Operator
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    phase: Phase

    @property
    def inputs(self) -> list[Any]:
        """All the tensors among the call's arguments."""
        return tensors_in(self.args, self.kwargs)


class CallOutcome(NamedTuple):
    """What only a finished call shows."""

    operator: Operator
    """The call's operator, which is marked as not replayed if a part of it had outside effects."""
    output: object
    place: ModulePlace


class Observer(Protocol):
    """Something that is shown each of a step's operator calls, and then its output."""

    def __call__(self, call: Call) -> Callable[[CallOutcome], None]:
        """Take a call while its inputs are intact, and return a function that takes its outcome."""
        ...


def watch(step: Callable[[], object], model: object, observer: Observer) -> None:
    """Call the step once, and show each of its operators to the observer.

    If the observer fails, the step still runs to its end, and the error is raised then.
    """
    tracker = ModuleTracker(model)
    watcher = _Watcher(tracker, observer)
    # These methods launch kernels that PyTorch does not dispatch.
    methods = (
        (*INDUCTOR_GRAPH, "__call__", watcher.run_region),
        (*INDUCTOR_TRITON_KERNEL, "run", partial(watcher.run_launch, launches.inductor_triton_launch)),
        ("triton.runtime.jit", "JITFunction", "run", partial(watcher.run_launch, launches.direct_triton_launch)),
        ("torch.cuda.graphs", "CUDAGraph", "replay", partial(watcher.run_launch, launches.cuda_graph_launch)),
    )
    # Autograd numbers its nodes by thread, and would run a GPU's backward pass on another.
    with ExitStack() as exits, torch.autograd.set_multithreading_enabled(False):
        for module, class_name, method, run in methods:
            owner = getattr(sys.modules.get(module), class_name, None)
            if owner is not None:
                original = getattr(owner, method)
                exits.callback(setattr, owner, method, original)
                setattr(owner, method, _redirected(original, run))
        with watcher:
            step()
    if watcher.error is not None:
        raise watcher.error
    tracker.settle()


def _redirected(function: Callable[..., Any], run: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that this thread's calls of it go to `run`, with the function as the first argument."""
    thread = threading.current_thread()

    def redirected(*args: Any, **kwargs: Any) -> Any:
        """Pass a call on. Other threads are not watched."""
        return run(function, *args, **kwargs) if threading.current_thread() is thread else function(*args, **kwargs)

    return without_compiling(redirected)


class _Watcher(DispatchMode):
    """A PyTorch dispatch mode that shows each operator, with its module and phase, to an observer."""

    def __init__(self, tracker: ModuleTracker, observer: Observer) -> None:
        super().__init__()
        self._tracker = tracker
        self._observer = observer
        self._is_inside = False
        """Whether an operator is running, of which any further one is then a part."""
        self._is_in_region = False
        """Whether a compiled region is running, whose kernels are watched one by one."""
        self._saw_effects = False
        """Whether a part of the running operator had effects outside its tensors."""
        self.error: PowerbenchError | None = None

    def dispatch(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Run an operator that PyTorch dispatches, and show it, or the operators it is made of, to the observer."""
        if not self._is_inside and _is_made_of_others(function, tensors_in(args, kwargs)):
            return self.dispatch_parts(function, args, kwargs)
        run = partial(function, *args, **kwargs)
        return self._run_observed(lambda: Launch(operator_of(function), args, kwargs), run)

    def run_launch(
        self, describe: Callable[..., Launch], function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """Call a function that launches kernels of its own, as one operator. `describe` gets the same arguments."""
        run = partial(function, *args, **kwargs)
        return run() if self._is_inside else self._run_observed(partial(describe, *args, **kwargs), run)

    def run_region(self, function: Callable[..., Any], graph: Any, inputs: list[Any]) -> Any:
        """Run a compiled region, and show each of its kernels to the observer, or else the region as one operator."""
        code = None
        with self._deferring_errors():
            if not self._is_inside and (code := GeneratedCode.of_region(graph)):
                self._tracker.enter_region(inputs)
        if code is None:
            return self.run_launch(launches.whole_region_launch, function, graph, inputs)
        was_in_region, self._is_in_region = self._is_in_region, True
        try:
            return code.call(partial(function, graph), inputs, self._watched_cpp_kernel)
        finally:
            self._is_in_region = was_in_region

    def _watched_cpp_kernel(self, kernel: InductorKernel, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a generated C++ kernel, so that each call of it is watched as one operator."""
        return _redirected(function, partial(self.run_launch, partial(launches.generated_cpp_launch, kernel, function)))

    def _run_observed(self, describe: Callable[[], Launch], run: Callable[[], Any]) -> Any:
        """Run one operator and return its output. Show it to the observer, unless it is nested or does no work."""
        call = None
        note_outcome = None
        was_inside = self._is_inside
        self._is_inside = True
        try:
            with self._deferring_errors():
                operator, args, kwargs = describe()
                if was_inside:
                    self._saw_effects |= operator.does_work and operator.not_replayed == OUTSIDE_EFFECTS
                else:
                    module, phase = self._tracker.current_module_and_phase()
                    self._tracker.note_inputs(tensors_in(args))
                    self._saw_effects = False
                    if operator.does_work:
                        call = Call(operator, args, kwargs, phase)
                        if operator.writes:
                            # The observer must see the inputs before they are overwritten.
                            note_outcome = self._observer(call)
            output = run()
            with self._deferring_errors():
                if call and not operator.writes:
                    is_view = not operator.not_replayed and returned_only_views(call.inputs, output)
                    note_outcome = None if is_view else self._observer(call)
                if call and note_outcome:
                    if self._saw_effects:
                        operator = replace(operator, not_replayed=OUTSIDE_EFFECTS)
                    note_outcome(CallOutcome(operator, output, self._place_of(call, module, output)))
            return output
        finally:
            self._is_inside = was_inside

    def _place_of(self, call: Call, module: str, output: object) -> ModulePlace:
        """Return the place of a finished call, which ran while `module` did."""
        if not self._is_in_region:
            return self._tracker.place_of(module)
        read = call.operator.tensors_read(call.args, call.kwargs)
        return self._tracker.place_of_kernel(module, read, call.operator.tensors_written(call.args, output))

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
