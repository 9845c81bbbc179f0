"""Keeps copies of a device's bytes off the device: in the host's memory, and beyond that in a temporary file."""

import tempfile
from contextlib import suppress
from typing import IO, Any, NamedTuple

import torch

from powerbench.core.errors import PowerbenchError
from powerbench.usercode.host_memory import free_host_bytes

_CHUNK_BYTES = 64 << 20
"""Bytes move in chunks of this size, and free memory is checked once for each chunk's worth."""
_MEMORY_SHARE = 0.5
"""Copies go to the file once this share of the host's free memory is gone, also if other ranks took it."""


class _InFile(NamedTuple):
    """The place of a chunk in the temporary file."""

    offset: int


Chunks = list[Any]
"""A copy of some bytes. Each chunk is a tensor on the host, or a place in the file."""


class ByteStore:
    """Saves tensors of bytes, and writes them back. It takes none of a GPU's memory."""

    def __init__(self) -> None:
        self._reserve_bytes = (1 - _MEMORY_SHARE) * free_host_bytes()
        self._allowed_bytes = 0
        """How much more may be kept in memory before the free memory is checked again."""
        self._file: IO[bytes] | None = None

    def save(self, values: Any) -> Chunks:
        """Return a copy of a flat tensor of uint8. Raise PowerbenchError if there is no room for it."""
        return [self._keep(chunk.to("cpu", copy=True)) for chunk in values.split(_CHUNK_BYTES)]

    def write_back(self, chunks: Chunks, values: Any) -> None:
        """Give a flat tensor of uint8 the bytes that were saved."""
        for kept, chunk in zip(chunks, values.split(_CHUNK_BYTES), strict=True):
            saved = self._read(kept, len(chunk)) if isinstance(kept, _InFile) else kept
            # The host's memory may be a file that is mapped read-only, so it is written only where it has changed.
            if not (chunk.is_cpu and chunk.equal(saved)):
                chunk.copy_(saved)

    def close(self) -> None:
        """Remove the temporary file, if there is one."""
        if self._file is not None:
            # On a full disk, it fails once more to write what it has buffered.
            with suppress(OSError):
                self._file.close()

    def _keep(self, chunk: Any) -> object:
        """Return a chunk itself if memory allows, and else its place in the file."""
        if chunk.nbytes > self._allowed_bytes and free_host_bytes() >= self._reserve_bytes + _CHUNK_BYTES:
            self._allowed_bytes = _CHUNK_BYTES
        if chunk.nbytes <= self._allowed_bytes:
            self._allowed_bytes -= chunk.nbytes
            return chunk
        try:
            self._file = self._file or tempfile.TemporaryFile(prefix="powerbench-")  # noqa: SIM115
            place = _InFile(self._file.tell())
            self._file.write(chunk.numpy())
            self._file.flush()
        except OSError as error:
            raise PowerbenchError(
                "profile saves the step's tensors to put them back, and neither the host's memory nor the temporary "
                f"folder has room for them ({error.strerror}). Set TMPDIR to a folder with more room."
            ) from error
        return place

    def _read(self, place: _InFile, size: int) -> Any:
        """Read a chunk from the file."""
        assert self._file is not None
        self._file.seek(place.offset)
        return torch.frombuffer(bytearray(self._file.read(size)), dtype=torch.uint8)
