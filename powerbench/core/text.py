"""Turns a file's bytes into text, in the same way for every reader."""

import chardet

WINDOWS = "cp1252"
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")


def encoding_of(start: bytes) -> str:
    """Return the name of the codec for a file that starts with these bytes."""
    # Not webencodings, which misses UTF-16 with no byte-order mark, nor charset-normalizer, which misreads short UTF-8.
    name = chardet.detect(start, include_encodings=(*_ENCODINGS, WINDOWS), compat_names=False)["encoding"]
    return "utf-8" if name is None or name == "ascii" else name


def decode(data: bytes) -> str:
    """Decode a whole file in its detected encoding, without its byte-order mark. An invalid byte becomes U+FFFD."""
    return data.decode(encoding_of(data), errors="replace")
