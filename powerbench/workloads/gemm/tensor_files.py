"""Users' arrays in .npy, .npz and safetensors files. They are mapped where they can be, and never unpickled."""

import io
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from tokenize import TokenError
from typing import IO, Annotated, Any

import msgspec
import numpy as np
from numpy.lib.format import MAGIC_LEN, MAGIC_PREFIX, read_array_header_1_0, read_array_header_2_0, read_magic
from numpy.typing import NDArray

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import printable, shortened
from powerbench.core.spelling import suggestion

MOST_ELEMENTS = 2**28
_LONGEST_HEADER_BYTES = 100 << 20
_LENGTH_BYTES = 8
"""A safetensors file opens with the length of its JSON header, in so many bytes."""
_ZIP_HEADER_BYTES = 30
"""The fixed part of a zip member's header. Its last four bytes are the lengths of its name and of its extra field."""
_NPY_HEAD_BYTES = 1 << 14
"""So much of a .npy file is read to find its header."""
_SAFETENSORS_TYPES: dict[str, Any] = {
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
    # These stay bare bytes until their values are needed.
    "BF16": np.dtype("V2", metadata={"name": "bfloat16"}),
    "F8_E4M3": np.dtype("V1", metadata={"name": "float8_e4m3fn"}),
    "F8_E5M2": np.dtype("V1", metadata={"name": "float8_e5m2"}),
}
_E5M2_HEADER = b"{'descr': '<f1'"
"""NumPy saves float8_e5m2 under this type, and cannot load it."""
_MALFORMED_ERRORS = ValueError, ArithmeticError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, TokenError
_PICKLED_MESSAGE = "it holds Python objects, which are never unpickled"
_Count = Annotated[int, msgspec.Meta(ge=0)]


class _SafetensorsEntry(msgspec.Struct):
    """One tensor's type, shape and range of bytes, as the header of a safetensors file gives them."""

    dtype: str
    shape: tuple[_Count, ...]
    data_offsets: tuple[_Count, _Count]


def open_tensor(source: str) -> NDArray[Any]:
    """Open the array in FILE, or at FILE:NAME in a file that holds several. The format is told from its first bytes."""
    match = None if Path(source).is_file() else re.fullmatch(r"(.+?\.\w+):(.+)", source)
    path = Path(match[1] if match else source)
    name = match[2] if match else None
    try:
        with path.open("rb") as file:
            start = file.read(_LENGTH_BYTES + 1)
        if start.startswith(MAGIC_PREFIX):
            return _from_npy(path, name)
        if start[_LENGTH_BYTES:] == b"{":
            return _from_safetensors(path, name)
        if start.startswith(b"PK"):
            return _from_npz(path, name)
        raise ValueError("it is not a .npy, .npz or safetensors file. Pickles are never opened")
    except OSError as error:
        raise PowerbenchError(printable(f"cannot read {path}: {error.strerror or error}")) from error
    except _MALFORMED_ERRORS as error:
        raise PowerbenchError(printable(f"{source}: {shortened(str(error), 400)}")) from error


def type_name(array: NDArray[Any]) -> str:
    """Return NumPy's name for an array's type. It starts with `void` where the file holds bare bytes."""
    return str(array.dtype.metadata["name"]) if array.dtype.metadata else array.dtype.name


def _choose_tensor(name: str | None, names: Collection[str]) -> str:
    """Return the name of the tensor to read: the one asked for, or else the only one. Raise if there is no such."""
    if name is None and len(names) == 1:
        return next(iter(names))
    if name is None or name not in names:
        problem = f"it has no tensor {name}" if name else f"it holds {len(names)} tensors, so write FILE:NAME"
        raise ValueError(f"{problem}. {suggestion(name or '', names)}")
    return name


def _checked_size_bytes(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    """Return the bytes that an array of this shape and type takes. Raise if it is empty or has too many elements."""
    if not 0 < math.prod(shape) <= MOST_ELEMENTS or min(shape, default=1) < 1:
        raise ValueError(f"its shape is {shape}, and a matrix has 1 to {MOST_ELEMENTS:,} elements")
    return math.prod(shape) * dtype.itemsize


def _map_flat(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Map an array's bytes at `offset` in a file into memory, as a flat read-only array."""
    size_bytes = _checked_size_bytes(shape, dtype)
    if offset + size_bytes > path.stat().st_size:
        raise ValueError("the file is cut short")
    return np.memmap(path, np.uint8, mode="r", offset=offset, shape=(size_bytes,)).view(dtype)


def _check_type(dtype: np.dtype[Any]) -> None:
    """Raise ValueError unless this type can hold a matrix: real numbers, or bare bytes that stand for them."""
    if dtype.names or dtype.kind not in "fiuV" or not 0 < dtype.itemsize <= 8:
        raise ValueError(_PICKLED_MESSAGE if dtype.hasobject else f"its type is {dtype}, and a matrix has real numbers")


def _from_npy(path: Path, name: str | None) -> NDArray[Any]:
    """Map the one array of a .npy file. A name is refused."""
    if name is not None:
        raise ValueError("a .npy file holds one array, so leave out the name")
    with path.open("rb") as file:
        if _E5M2_HEADER in file.peek(32)[:32]:
            return _read_npy_stream(file, path, start=0)
    try:
        array: NDArray[Any] = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError as error:
        raise ValueError(
            _PICKLED_MESSAGE if "objects" in str(error) else f"it is damaged or cut short: {error}"
        ) from error
    _check_type(array.dtype)
    _checked_size_bytes(array.shape, array.dtype)
    return array


def _from_npz(path: Path, name: str | None) -> NDArray[Any]:
    """Open one array of a .npz archive, mapped unless it is compressed.

    `np.load` cannot map a member, and would unpack all of one that is too large.
    """
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        names = [filename.removesuffix(".npy") for filename in archive.namelist() if filename.endswith(".npy")]
        if not names:
            raise ValueError("it holds no arrays. PyTorch's files are pickles, which are never opened: use safetensors")
        member = archive.getinfo(f"{_choose_tensor(name, names)}.npy")
        with archive.open(member) as content:
            header_end = member.header_offset + _ZIP_HEADER_BYTES
            file.seek(header_end - 4)
            name_bytes, extra_bytes = struct.unpack("<HH", file.read(4))
            start = header_end + name_bytes + extra_bytes
            return _read_npy_stream(content, path, start if member.compress_type == zipfile.ZIP_STORED else None)


def _read_npy_stream(content: IO[bytes], path: Path, start: int | None) -> NDArray[Any]:
    """Return the array in a stream of .npy content.

    It is mapped if the content lies at byte `start` of the file at `path`, and read from the stream if `start` is None.
    """
    read_header = read_array_header_1_0 if read_magic(content) == (1, 0) else read_array_header_2_0
    head = content.read(_NPY_HEAD_BYTES)
    header = io.BytesIO(head.replace(_E5M2_HEADER, b"{'descr': '|V1'", 1))
    shape, by_columns, dtype = read_header(header)
    _check_type(dtype)
    if _E5M2_HEADER in head[:20]:
        dtype = _SAFETENSORS_TYPES["F8_E5M2"]
    offset = content.seek(MAGIC_LEN + header.tell())
    if start is None:
        flat = np.frombuffer(content.read(_checked_size_bytes(shape, dtype)), dtype)
    else:
        flat = _map_flat(path, start + offset, shape, dtype)
    return flat.reshape(shape, order="F" if by_columns else "C")


def _from_safetensors(path: Path, name: str | None) -> NDArray[Any]:
    """Map one tensor of a safetensors file.

    The safetensors library cannot give fp8 to NumPy, and copies what is mapped here.
    """
    with path.open("rb") as file:
        header_bytes = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        if header_bytes > _LONGEST_HEADER_BYTES:
            raise ValueError("its header is over 100 MiB, so it is no safetensors file")
        entries = msgspec.json.decode(file.read(header_bytes), type=dict[str, msgspec.Raw])
    entries.pop("__metadata__", None)
    entry = msgspec.json.decode(entries[_choose_tensor(name, entries)], type=_SafetensorsEntry)
    if entry.dtype not in _SAFETENSORS_TYPES:
        raise ValueError(f"its type is {entry.dtype}, and these are read: {', '.join(_SAFETENSORS_TYPES)}")
    dtype = np.dtype(_SAFETENSORS_TYPES[entry.dtype])
    begin, end = entry.data_offsets
    if end - begin != _checked_size_bytes(entry.shape, dtype):
        raise ValueError("its shape does not fit its bytes")
    return _map_flat(path, _LENGTH_BYTES + header_bytes + begin, entry.shape, dtype).reshape(entry.shape)
