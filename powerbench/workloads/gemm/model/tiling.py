"""The work in a GEMM of some shape, by a sketch of how cuBLAS deals tiles of the output to an H100's multiprocessors.

Stored models price these counts, so the counts for a stored `Tiling` never change.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta, Struct, structs

from powerbench.workloads.gemm.cell import Shape
from powerbench.workloads.gemm.number_formats import Dtype

_MOST_TILE_AREA = 40_960
_TILE_SIDES = [
    (fixed, free) for fixed in (64, 128, 192, 256) for free in range(16, 321, 16) if fixed * free <= _MOST_TILE_AREA
]
_TILE_ROWS, _TILE_COLUMNS = np.array(sorted({*_TILE_SIDES, *(sides[::-1] for sides in _TILE_SIDES)}), float).T
"""The shapes of tile that cuBLAS is taken to choose from, each both ways round."""
_USUAL_TILE_AREA = 128 * 256
"""The traffic to memory is counted for tiles of this area, whichever is chosen."""
_LARGE_TILE_AREA = 128 * 192
"""A smaller tile leaves room to begin the next while it is stored."""
_CACHED_OPERAND_BYTES = 25e6, 40e6
"""Up to the first, operands stay in the L2 cache from one wave of tiles to the next. From the second, none do."""
_SUM_BYTES = 4


class _Rates(NamedTuple):
    """How fast the chip works, in elements per cycle unless named otherwise.

    The rates were chosen to suit the times of an H100's GEMMs.
    """

    multiplies: float = 1930
    loads: float = 66
    stores: float = 8
    chip_loads: float = 4200
    chip_stores: float = 1300
    memory_bytes: float = 1740
    least_step_cycles: float = 2.4
    tile_cycles: float = 830
    exposed_share: float = 0.82
    """The share of a small tile's storing that the next tile does not hide."""


_RATES = _Rates()


class Tiling(Struct, frozen=True):
    """The choices of the sketch that a model stores. The defaults are those of models that store none."""

    packed: Annotated[int, Meta(ge=1, le=8)] = 1
    """So many elements along K are loaded and multiplied as one."""
    most_tile_area: Annotated[int, Meta(ge=4096, le=_MOST_TILE_AREA)] = _MOST_TILE_AREA
    least_k_of_large_tiles: Annotated[int, Meta(ge=1)] | None = None
    """If set, a GEMM with a shorter K, or with too little output for two waves, gets at most half of that area."""
    may_swap_operands: bool = True
    """Whether the kernels of some shapes have A and B in each other's roles."""
    operand_weight: Annotated[float, Meta(ge=0, le=1)] = 1.0
    """A byte of the operands counts for so much of a byte of the output, in filling the L2 cache."""
    cached_bytes: tuple[float, float] = (25e6, 40e6)
    """Up to the first, matrices stay in the L2 cache from one GEMM to the next. From the second, nothing does."""


def tiling_for(dtype: Dtype) -> Tiling:
    """Return the tiling that a new model of this type is fitted with.

    The limits on tiles and roles are those of the kernels that cuBLAS 13.1 chose for a thousand shapes on an H100.
    """
    tiling = Tiling(operand_weight=0.7, cached_bytes=(24e6, 32e6))
    if dtype == "fp8":
        return structs.replace(tiling, packed=2, most_tile_area=128 * 160)
    if dtype == "int8":
        return structs.replace(
            tiling, packed=2, most_tile_area=128 * 128, least_k_of_large_tiles=2048, may_swap_operands=False
        )
    return tiling


class WorkCounts(NamedTuple):
    """The multiplies, loads, stores, bytes and cycles of one GEMM, or arrays of them for several."""

    sms: Any
    multiplies: Any
    loads: Any
    stores: Any
    memory_bytes: Any
    step_cycles: Any
    store_cycles: Any
    """These two are a multiprocessor's, and go with its clock. The rest wait for what the chip shares."""
    chip_step_cycles: Any
    chip_store_cycles: Any
    memory_cycles: Any

    def cycles(self, clock: Any = 1.0) -> Any:
        """Return the GEMM's time in cycles of the top clock, when the multiprocessors run at this share of that."""
        step_cycles = _soft_max(self.step_cycles / clock, self.chip_step_cycles)
        return _soft_max(step_cycles + self.store_cycles / clock + self.chip_store_cycles, self.memory_cycles, power=3)


def count_work(shape: Shape, sms: int, size_bytes: int, tiling: Tiling) -> WorkCounts:
    """Count the work of a GEMM of this shape on `sms` multiprocessors, with elements of `size_bytes`.

    It takes the tile that ends soonest. cuBLAS often takes another.
    """
    m, n, unpacked_k = map(float, shape)
    k = unpacked_k / tiling.packed
    area = _TILE_ROWS * _TILE_COLUMNS
    edges = _TILE_ROWS + _TILE_COLUMNS
    tiles = np.ceil(m / _TILE_ROWS) * np.ceil(n / _TILE_COLUMNS)
    waves = np.ceil(tiles / sms)
    exposed_stores = 1 + (waves - 1) * np.where(area < _LARGE_TILE_AREA, _RATES.exposed_share, 1)
    cycles_per_step = _soft_max(area / _RATES.multiplies, edges / _RATES.loads, _RATES.least_step_cycles)
    by_tile = WorkCounts(
        sms=sms,
        multiplies=m * n * k,
        loads=m * n * k * edges / area,
        stores=m * n,
        memory_bytes=0.0,
        step_cycles=waves * k * cycles_per_step,
        store_cycles=exposed_stores * (area / _RATES.stores + _RATES.tile_cycles),
        chip_step_cycles=k * tiles * edges / _RATES.chip_loads,
        chip_store_cycles=exposed_stores * area * tiles / waves / _RATES.chip_stores,
        memory_cycles=0.0,
    )
    fastest_tile = np.argmin(np.where(area <= _most_tile_area(shape, sms, tiling), by_tile.cycles(), np.inf))
    chosen = WorkCounts(*(float(count[fastest_tile] if np.ndim(count) else count) for count in by_tile))
    memory_bytes = _memory_traffic_bytes(m, n, unpacked_k, sms, size_bytes, tiling)
    return chosen._replace(memory_bytes=memory_bytes, memory_cycles=memory_bytes / _RATES.memory_bytes)


def _most_tile_area(shape: Shape, sms: int, tiling: Tiling) -> float:
    """Return the area of the largest tile that a GEMM of this shape may get."""
    m, n, k = shape
    least_k = tiling.least_k_of_large_tiles
    is_small = least_k is not None and (k < least_k or m * n <= 2 * sms * tiling.most_tile_area)
    return tiling.most_tile_area / 2 if is_small else tiling.most_tile_area


def _soft_max(*times: Any, power: int = 4) -> Any:
    """Return the time of stages that run concurrently.

    It is that of the slowest, and more where others take about as long, since those get in each other's way.
    """
    return sum(time**power for time in times) ** (1 / power)


def _memory_traffic_bytes(m: float, n: float, k: float, sms: int, size_bytes: int, tiling: Tiling) -> float:
    """Return the bytes that a GEMM moves between the L2 cache and memory.

    Operands that do not fit in the cache are read again for each wave of tiles.
    """
    operand_bytes = (m + n) * k * size_bytes
    output_bytes = m * n * _SUM_BYTES
    reread_bytes = max(2 * m * n * k * size_bytes / np.sqrt(sms * _USUAL_TILE_AREA) - operand_bytes, 0)
    uncached_share = np.interp(tiling.operand_weight * operand_bytes + output_bytes, tiling.cached_bytes, (0, 1))
    reread_share = np.interp(operand_bytes, _CACHED_OPERAND_BYTES, (0, 1))
    return float(uncached_share * (operand_bytes + output_bytes) + reread_share * reread_bytes)
