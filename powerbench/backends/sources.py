"""The device code in kernels/."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
# A wheel has the kernels inside the package; a checkout has them beside it.
_FOLDER = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"


def kernel_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.c"))


def kernel_source(name: str) -> str:
    """Source that compiles as CUDA and as OpenCL, and defines a kernel called `name`."""
    return "".join((_FOLDER / file).read_text(encoding="utf-8") for file in ("portable.h", f"{name}.c"))
