"""Finds the module of each kernel in a compiled region, by following the tensors that the kernels read and write.

No module runs while compiled code does, and Inductor's caches keep no record of modules. So a kernel belongs to the
innermost module that holds the parameters which it reads, and those whose gradients it writes. A kernel with none
belongs to the innermost module that its data both comes from and goes on to, as attention does between two projections.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

from powerbench.profiler.breakdown import with_parents
from powerbench.profiler.operators import is_plain
from powerbench.profiler.torch_internals import storage_id, weak_storage


@dataclass(eq=False)
class ModulePlace:
    """The module that some calls belong to. That of a compiled kernel is settled only when the step has ended."""

    module: str


@dataclass(eq=False)
class _Kernel:
    """One call of a kernel in a compiled region."""

    place: ModulePlace
    region: int
    holder: str | None
    """The innermost module that holds its parameters, or None if it has none."""
    producers: list["_Kernel"]
    """The kernels of its region whose outputs it reads."""
    consumers: list["_Kernel"] = field(default_factory=list)


class _Write(NamedTuple):
    """A tensor that a kernel wrote."""

    kernel: _Kernel
    originals: list["_Write"]
    """If it is a cast, as autocast makes of a weight's gradient: the tensors that it may be a cast of."""


class Dataflow:
    """The kernels that one call of a step launches in compiled regions, linked by the tensors that they pass on."""

    def __init__(self) -> None:
        self._kernels: list[_Kernel] = []
        self._region = 0
        self._holders: dict[int, str] = {}
        """For the storage of each parameter, and of each cast of one, the module that holds that parameter."""
        self._writes: dict[int, _Write] = {}
        """For each storage, the last write to it. Inductor uses a buffer for one tensor after another."""
        self._weak_storages: dict[int, object] = {}
        """A weak reference keeps a storage's id taken, and lets its memory go."""

    def enter_region(self, parameters: Iterable[tuple[Any, str]]) -> None:
        """Begin a call of a region, given the parameters among its inputs, each with the module that holds it."""
        self._region += 1
        for parameter, holder in parameters:
            for storage in self._storages([parameter]):
                self._holders[storage] = common_module([holder, self._holders.get(storage)]) or ""

    def add_kernel(self, module: str, read: Sequence[Any], written: Sequence[Any]) -> ModulePlace:
        """Note a kernel's call, and return its place. That is `module`, the region's own, until `settle` finds one."""
        inputs = self._storages(read)
        writers = [write.kernel for write in self._last_writes(inputs - self._holders.keys())]
        producers = [writer for writer in writers if writer.region == self._region]
        kernel = _Kernel(ModulePlace(module), self._region, common_module(map(self._holders.get, inputs)), producers)
        for producer in producers:
            producer.consumers.append(kernel)
        for tensor in written:
            originals = self._storages(_possible_originals(tensor, read))
            holder = common_module(map(self._holders.get, originals))
            for storage in self._storages([tensor]):
                self._writes[storage] = _Write(kernel, self._last_writes(originals))
                self._holders.pop(storage, None)
                if holder is not None:
                    self._holders[storage] = holder
        self._kernels.append(kernel)
        return kernel.place

    def add_gradient(self, tensors: Sequence[Any], holder: str) -> None:
        """Note that some tensors are the gradient of a parameter, which the module `holder` holds."""
        writes = self._last_writes(self._storages(tensors))
        # The list grows as casts are followed back.
        for kernel, originals in writes:
            kernel.holder = common_module([kernel.holder, holder])
            writes += [write for write in originals if write.kernel.region == kernel.region]

    def settle(self, outside: str) -> None:
        """Put each kernel in its module, within that of its region. A region in `outside` is in no module."""
        before: dict[_Kernel, set[str]] = {}
        after: dict[_Kernel, set[str]] = {}
        for kernel in self._kernels:
            before[kernel] = _nearest_modules(kernel.producers, before)
        for kernel in reversed(self._kernels):
            after[kernel] = _nearest_modules(kernel.consumers, after)
        for kernel in self._kernels:
            module = kernel.holder
            if module is None:
                around = before[kernel] & after[kernel]
                module = common_module(around - {name.rpartition(".")[0] for name in around})
            of_region = kernel.place.module
            if module and (of_region == outside or common_module([module, of_region]) == of_region):
                kernel.place.module = module

    def _last_writes(self, storages: Iterable[int]) -> list[_Write]:
        """Return the last write to each of those storages that a kernel has written to."""
        return [self._writes[storage] for storage in storages if storage in self._writes]

    def _storages(self, tensors: Iterable[Any]) -> set[int]:
        """Return the ids of some tensors' storages. No later storage gets one of those ids."""
        storages = [tensor.untyped_storage() for tensor in tensors if is_plain(tensor)]
        self._weak_storages |= {storage_id(storage): weak_storage(storage) for storage in storages}
        return set(map(storage_id, storages))


def common_module(modules: Iterable[str | None]) -> str | None:
    """Return the innermost module that holds all of these, or "" if none does. With only Nones, return None."""
    paths = [module.split(".") for module in modules if module is not None]
    if not paths:
        return None
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return ".".join(names[0] for names in shared)


def _possible_originals(output: Any, inputs: Sequence[Any]) -> list[Any]:
    """Return the inputs of a kernel that one of its outputs may be a cast or a rearranged copy of.

    That is its only input, if it has the same size. On the CPU one kernel casts several weights, so among several
    inputs it is any matrix of the same shape and another type.
    """
    if len(inputs) == 1:
        return [tensor for tensor in inputs if tensor.numel() == output.numel()]
    matrices = [tensor for tensor in inputs if is_plain(tensor) and is_plain(output) and tensor.dim() > 1]
    return [tensor for tensor in matrices if tensor.shape == output.shape and tensor.dtype != output.dtype]


def _nearest_modules(neighbors: Iterable[_Kernel], beyond: dict[_Kernel, set[str]]) -> set[str]:
    """Return all the modules that hold some kernels' parameters. A kernel with none gives what `beyond` has for it."""
    modules: set[str] = set()
    for kernel in neighbors:
        modules.update(beyond[kernel] if kernel.holder is None else with_parents(kernel.holder))
    return modules - {""}
