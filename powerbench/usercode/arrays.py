"""Reads and writes the arrays that an op holds, whichever library made them. It imports none of those libraries."""

import math
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.workloads.gemm.number_formats import numpy_type

_ARRAY_CLASSES = {
    "numpy": "numpy:ndarray",
    "torch": "torch:Tensor",
    "cupy": "cupy:ndarray",
    "pycuda": "pycuda.gpuarray:GPUArray",
    "pyopencl": "pyopencl.array:Array",
    "jax": "jax:Array",
}
_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
"""A function in these folders is not the user's, so the globals that it names are not followed."""
_PACKED_FP4 = "float4_e2m1fn_x2"
_MOST_OBJECTS = 20_000
"""The search through what an op refers to ends once it has found so many objects."""
_SAMPLE_SIZE = 4096
COPY_ERRORS = (TypeError, ValueError, RuntimeError, AttributeError)
"""What a library raises for an array that it cannot copy to or from NumPy."""


def _loaded_types(*names: str) -> tuple[type, ...]:
    """Return the classes that are named as `module:name`, leaving out those whose modules are not imported."""
    classes = []
    for name in names:
        module_name, class_name = name.split(":")
        loaded = getattr(sys.modules.get(module_name), class_name, None)
        if isinstance(loaded, type):
            classes.append(loaded)
    return tuple(classes)


def library_of(value: object) -> str | None:
    """Return the name of the library that an array belongs to, such as `torch`, or None if the value is no array."""
    for library, class_name in _ARRAY_CLASSES.items():
        if isinstance(value, _loaded_types(class_name)):
            return library
    return None


def of_type(values: Iterable[object], *names: str) -> list[Any]:
    """Return the values that are instances of the classes named as `module:name`, without importing any module."""
    classes = _loaded_types(*names)
    return [value for value in values if isinstance(value, classes)]


def arrays_in(values: Iterable[object]) -> list[Any]:
    """Return those of the values that are arrays of a known library. Containers are not looked into."""
    return of_type(values, *_ARRAY_CLASSES.values())


def reachable(*roots: object) -> list[Any]:
    """Return the roots and the objects that they refer to, directly or not, nearest first.

    It follows containers, closures, arguments, attributes and the globals that a function names, and stops at arrays.
    """
    array_classes = _loaded_types(*_ARRAY_CLASSES.values())
    seen = {id(root): root for root in roots}
    waiting = deque(roots)
    while waiting:
        value = waiting.popleft()
        if isinstance(value, array_classes):
            continue
        for referent in _referents(value):
            if len(seen) >= _MOST_OBJECTS:
                return list(seen.values())
            if id(referent) not in seen and type(referent) not in (int, float, str, bytes):
                seen[id(referent)] = referent
                waiting.append(referent)
    return list(seen.values())


def is_on_host(array: Any) -> bool:
    """Return whether an array is in the host's memory, as NumPy's arrays and PyTorch's CPU tensors are."""
    return isinstance(array, np.ndarray) or (library_of(array) == "torch" and array.device.type == "cpu")


def size_bytes(array: Any) -> int:
    """Return the number of bytes that an array's elements take."""
    return length(array) * int(array.dtype.itemsize)


def length(array: Any) -> int:
    """Return the number of an array's elements."""
    # A nested tensor's shape is not all numbers.
    return int(array.numel()) if library_of(array) == "torch" else math.prod(array.shape)


def on_host(array: Any) -> NDArray[Any]:
    """Copy an array to NumPy, in its own type. PyTorch's packed pairs of fp4 come apart along the last axis."""
    library = library_of(array)
    if library == "torch":
        return _tensor_to_numpy(array)
    return np.array(array.get() if library in ("cupy", "pycuda", "pyopencl") else array)


def _tensor_to_numpy(array: Any) -> NDArray[Any]:
    """Copy a PyTorch tensor of any device, layout and type to a dense NumPy array."""
    torch = sys.modules["torch"]
    tensor = array.detach().cpu().resolve_conj().resolve_neg()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    type_name = str(tensor.dtype).removeprefix("torch.")
    if type_name == "complex32":
        return on_host(tensor.to(torch.complex64))
    # PyTorch hands NumPy neither bf16 nor narrower types, so the bits go over as bytes.
    words = tensor.view(torch.uint8) if tensor.dtype.itemsize == 1 else tensor
    packed = torch.empty(words.numel(), dtype=words.dtype, device="cpu").copy_(words.reshape(-1))
    raw: NDArray[Any] = packed.view(torch.uint8).numpy()
    if type_name == _PACKED_FP4:
        pairs = np.stack((raw & 0xF, raw >> 4), axis=-1).view(numpy_type("float4_e2m1fn"))
        return pairs.reshape(*tensor.shape[:-1], -1)
    return raw.view(numpy_type(type_name)).reshape(tuple(tensor.shape))


def octets(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Return the bytes of a NumPy array, with a row for each element."""
    return np.ascontiguousarray(values).reshape(-1, 1).view(np.uint8)


def has_same_bits(values: NDArray[Any], others: NDArray[Any]) -> bool:
    """Return whether two NumPy arrays hold the same bits, by which a NaN equals itself."""
    return np.array_equal(octets(values), octets(others))


def is_writable(array: Any) -> bool:
    """Return whether an array can be overwritten in place with values like those that `on_host` copies from it."""
    match library_of(array):
        case "numpy":
            return bool(array.flags.writeable and array.size and array.dtype.kind != "O")
        case "torch":
            is_dense = array.layout == sys.modules["torch"].strided and not (array.is_quantized or array.is_nested)
            is_unpacked = str(array.dtype).removeprefix("torch.") in (_PACKED_FP4, "complex32")
            # An expanded tensor holds one number for many places.
            return is_dense and not is_unpacked and array.numel() > 0 and 0 not in array.stride()
    return library_of(array) != "jax" and length(array) > 0


def overwrite(array: Any, values: NDArray[Any]) -> None:
    """Copy NumPy values into an array of any library, in place. They must have the array's own shape and type."""
    library = library_of(array)
    if library == "torch":
        torch = sys.modules["torch"]
        raw = torch.from_numpy(values.reshape(-1).view(np.uint8))
        # This mode may write to any tensor, also to one that was made in it.
        with torch.inference_mode(array.is_inference()):
            array.detach().copy_(raw.view(array.dtype).reshape(array.shape))
    elif library == "numpy":
        array[...] = values
    else:
        array.set(values)


def blank_like(array: Any) -> Callable[[], object]:
    """Return a function that allocates as much memory as an array has, in the same pool, and sets all its bits."""
    library = library_of(array)
    if library == "torch" and is_writable(array):
        torch = sys.modules["torch"]
        return partial(torch.full, (size_bytes(array),), 0xFF, dtype=torch.uint8, device=array.device)
    if library in ("numpy", "cupy"):
        return partial(sys.modules[library].full, size_bytes(array), 0xFF, np.uint8)
    return lambda: None


def address(array: Any) -> object:
    """Return a key that is equal for two arrays that begin at the same place in memory."""
    match library_of(array):
        case "numpy":
            return array.ctypes.data
        case "torch":
            # Sparse tensors, lazy modules' parameters and subclasses that wrap others have no memory of their own.
            with suppress(RuntimeError, ValueError):
                return array.data_ptr() or id(array)
        case "cupy":
            return array.data.ptr
        case "pycuda":
            return array.ptr
        case "pyopencl":
            return array.base_data, array.offset
    return id(array)


def sampled(array: Any) -> NDArray[Any] | None:
    """Return a few thousand numbers from all over an array, or None if it cannot be read, as a sparse one cannot."""
    with suppress(Exception):
        if library_of(array) in ("pycuda", "pyopencl"):
            # These copy only contiguous arrays.
            array = on_host(array)
        slices = [slice(None, None, step) for step in sampling_steps(array.shape)]
        sample = on_host(array[(..., *slices)])
        return sample.astype(complex if sample.dtype.kind == "c" else float)
    return None


def sampling_steps(shape: Sequence[int]) -> list[int]:
    """Return a step for each axis, such that slicing an array by those steps leaves about _SAMPLE_SIZE numbers."""
    steps = [1] * len(shape)
    budget = float(_SAMPLE_SIZE)
    # The shortest axes come first, so that the longer ones get what those cannot use.
    for axes_done, axis in enumerate(np.argsort(shape)):
        wanted_length = budget ** (1 / (len(shape) - axes_done))
        steps[axis] = max(int(shape[axis] / wanted_length), 1)
        budget /= max(shape[axis] / steps[axis], 1)
    return steps


def _referents(value: Any) -> Iterator[object]:
    """Yield the objects that a value refers to directly. Modules and classes are taken to refer to none."""
    kind = type(value)
    if issubclass(kind, ModuleType | type):
        return
    if issubclass(kind, dict):
        # Triton's kernels keep their module's globals, most of which they do not use.
        is_globals = dict.__contains__(value, "__builtins__")
        if not is_globals:
            yield from list(dict.values(value))
    elif issubclass(kind, list | tuple | deque):
        yield from list(value)
    elif issubclass(kind, partial):
        yield from (value.func, value.args, value.keywords)
    elif kind is MethodType:
        yield from (value.__self__, value.__func__)
    elif kind is FunctionType:
        yield from (value.__defaults__, value.__kwdefaults__)
        for cell in value.__closure__ or ():
            with suppress(ValueError):
                yield cell.cell_contents
        if not value.__code__.co_filename.startswith(_LIBRARY_FOLDERS):
            yield from (value.__globals__.get(name) for name in _names_used(value.__code__))
    else:
        for name in ("__self__", "__dict__"):
            with suppress(AttributeError):
                yield object.__getattribute__(value, name)


def _names_used(code: CodeType) -> Iterator[str]:
    """Yield the names of the globals and attributes that a function's code uses, with those of its inner functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_used(constant)
