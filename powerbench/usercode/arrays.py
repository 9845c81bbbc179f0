"""The arrays, streams and queues that an op holds, whichever library made them. It imports none of those."""

import math
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from powerbench.workloads.gemm.number_formats import numpy_type

_ARRAYS = {
    "numpy": "numpy:ndarray",
    "torch": "torch:Tensor",
    "cupy": "cupy:ndarray",
    "pycuda": "pycuda.gpuarray:GPUArray",
    "pyopencl": "pyopencl.array:Array",
    "jax": "jax:Array",
}
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PACKED_FP4 = "float4_e2m1fn_x2"
_MOST_OBJECTS, _SAMPLED = 20_000, 4096


def _loaded_types(*names: str) -> tuple[type, ...]:
    """Those of the classes `module:name` whose modules the program has imported."""
    found = (getattr(sys.modules.get(module), name, None) for module, name in (each.split(":") for each in names))
    return tuple(each for each in found if isinstance(each, type))


def library_of(value: object) -> str | None:
    """The library that an array is of. None for anything else."""
    return next((library for library, name in _ARRAYS.items() if isinstance(value, _loaded_types(name))), None)


def of_type(values: Iterable[object], *names: str) -> list[Any]:
    kinds = _loaded_types(*names)
    return [each for each in values if isinstance(each, kinds)]


def arrays_in(values: Iterable[object]) -> list[Any]:
    return of_type(values, *_ARRAYS.values())


def reachable(*roots: object) -> list[Any]:
    """What a callable refers to, nearest first: by closures, arguments, attributes and the globals that it names."""
    seen, waiting, arrays = {id(each): each for each in roots}, deque(roots), _loaded_types(*_ARRAYS.values())
    while waiting:
        if isinstance(value := waiting.popleft(), arrays):
            continue
        for each in _referents(value):
            if len(seen) >= _MOST_OBJECTS:
                return list(seen.values())
            if id(each) not in seen and type(each) not in (int, float, str, bytes):
                seen[id(each)] = each
                waiting.append(each)
    return list(seen.values())


def is_on_host(array: Any) -> bool:
    return isinstance(array, np.ndarray) or (library_of(array) == "torch" and array.device.type == "cpu")


def size_bytes(array: Any) -> int:
    return length(array) * int(array.dtype.itemsize)


def length(array: Any) -> int:
    """Return the number of an array's elements."""
    return math.prod(array.shape)


def on_host(array: Any) -> NDArray[Any]:
    """Copy an array to NumPy, in its own type. PyTorch's packed pairs of fp4 come apart along the last axis."""
    library = library_of(array)
    if library != "torch":
        return np.array(array.get() if library in ("cupy", "pycuda", "pyopencl") else array)
    torch, tensor = sys.modules["torch"], array.detach().cpu().resolve_conj().resolve_neg()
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
    octets: NDArray[Any] = packed.view(torch.uint8).numpy()
    if type_name == _PACKED_FP4:
        pairs = np.stack((octets & 0xF, octets >> 4), axis=-1).view(numpy_type("float4_e2m1fn"))
        return pairs.reshape(*tensor.shape[:-1], -1)
    return octets.view(numpy_type(type_name)).reshape(tuple(tensor.shape))


def is_writable(array: Any) -> bool:
    """Whether `overwrite` can put back what `on_host` took from an array."""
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
    """Put values of an array's own shape and type into it."""
    library = library_of(array)
    if library == "torch":
        torch = sys.modules["torch"]
        octets = torch.from_numpy(values.reshape(-1).view(np.uint8))
        # This mode may write to any tensor, also to one that was made in it.
        with torch.inference_mode(array.is_inference()):
            array.detach().copy_(octets.view(array.dtype).reshape(array.shape))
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
    """Equal for two arrays that begin at the same place in memory."""
    match library_of(array):
        case "numpy":
            return array.ctypes.data
        case "torch":
            # Sparse tensors, and subclasses that wrap others, have no memory of their own.
            with suppress(RuntimeError):
                return array.data_ptr() or id(array)
        case "cupy":
            return array.data.ptr
        case "pycuda":
            return array.ptr
        case "pyopencl":
            return array.base_data, array.offset
    return id(array)


def sampled(array: Any) -> NDArray[Any] | None:
    """A few thousand of an array's numbers, from all over it. None if it cannot be read, as a sparse one cannot."""
    with suppress(Exception):
        if library_of(array) in ("pycuda", "pyopencl"):
            # These copy only contiguous arrays.
            array = on_host(array)
        steps, room = [1] * len(array.shape), float(_SAMPLED)
        for left, axis in zip(range(len(steps), 0, -1), np.argsort(array.shape), strict=True):
            steps[axis] = max(int(array.shape[axis] / room ** (1 / left)), 1)
            room /= max(array.shape[axis] / steps[axis], 1)
        found = on_host(array[(..., *(slice(None, None, step) for step in steps))])
        return found.astype(complex if found.dtype.kind == "c" else float)
    return None


def _referents(value: Any) -> Iterator[object]:
    kind = type(value)
    if issubclass(kind, ModuleType | type):
        return
    if issubclass(kind, dict):
        # Triton's kernels keep their module's globals, most of which they do not use.
        yield from () if dict.__contains__(value, "__builtins__") else list(dict.values(value))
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
        if not value.__code__.co_filename.startswith(_INSTALLED):
            yield from (value.__globals__.get(name) for name in _names(value.__code__))
    else:
        for name in ("__self__", "__dict__"):
            with suppress(AttributeError):
                yield object.__getattribute__(value, name)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
