"""The device code in kernels/, and the grids that it runs on."""

from pathlib import Path

from powerbench.records.work import Engine, GemmWork, MemoryWork

_PACKAGE = Path(__file__).parent.parent
# A wheel has the kernels inside the package; a checkout has them beside it.
_FOLDER = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"
_TILE, _GROUP_SIZE = 128, 256
"""As in kernels/gemm.c."""


def kernel_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.c"))


def kernel_source(name: str, engine: Engine | None = None) -> str:
    """Source that compiles as CUDA and as OpenCL, and defines a kernel called `name`."""
    types = f"#define INPUT_{engine.dtype.upper()}\n#define SUM_{engine.accumulate.upper()}\n" if engine else ""
    return types + "".join((_FOLDER / file).read_text(encoding="utf-8") for file in ("portable.h", f"{name}.c"))


def gemm_grid(work: GemmWork) -> tuple[int, int]:
    """Groups, and items in each. A group runs on one multiprocessor, so few groups use part of the chip."""
    tiles = -(-len(work.a) // _TILE) * -(-len(work.b) // _TILE)
    return min(tiles, work.sms or tiles), _GROUP_SIZE


def flip_grid(work: MemoryWork) -> tuple[int, int]:
    """Each item takes four words."""
    return -(-work.words // (4 * _GROUP_SIZE)), _GROUP_SIZE


def chip_shares(multiprocessors: int) -> range:
    """Parts of a chip: in steps of eight multiprocessors, or of two on a small one."""
    step = 8 if multiprocessors > 40 else 2
    return range(step, multiprocessors, step)
