"""The work in a GEMM of some shape, by a sketch of how cuBLAS deals tiles of the output to an H100's multiprocessors.

Stored models price these counts, so they never change.
"""

from typing import Any, NamedTuple

import numpy as np

from powerbench.workloads.gemm.cell import Shape

_SIDES = [(fixed, free) for fixed in (64, 128, 192, 256) for free in range(16, 321, 16) if fixed * free <= 40_960]
_ROWS, _COLUMNS = np.array(sorted({*_SIDES, *(each[::-1] for each in _SIDES)}), float).T
_LARGE_TILE = 128 * 192
"""A smaller tile leaves room to begin the next while it is stored."""
_CACHED_BYTES = 25e6, 40e6
"""Up to the first, matrices stay in the L2 cache from one GEMM to the next. From the second, nothing does."""
_SUM_BYTES = 4


class _Rates(NamedTuple):
    """Elements in a cycle, unless named otherwise. They were chosen to suit the times of an H100's GEMMs."""

    multiplies: float = 1930
    loads: float = 66
    stores: float = 8
    chip_loads: float = 4200
    chip_stores: float = 1300
    memory_bytes: float = 1740
    least_step_cycles: float = 2.4
    tile_cycles: float = 830
    exposed_share: float = 0.82
    """Of a small tile's storing."""


_RATES = _Rates()


class Load(NamedTuple):
    """Counts for one GEMM, or arrays of them for several."""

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
        """Its time in cycles of the top clock, when the multiprocessors run at this share of that."""
        steps = _slowest(self.step_cycles / clock, self.chip_step_cycles)
        return _slowest(steps + self.store_cycles / clock + self.chip_store_cycles, self.memory_cycles, power=3)


def load_of(shape: Shape, sms: int, size_bytes: int) -> Load:
    """With the tile that ends soonest. cuBLAS often takes another, which is most of the model's error."""
    (m, n, k), area, edges = map(float, shape), _ROWS * _COLUMNS, _ROWS + _COLUMNS
    tiles = np.ceil(m / _ROWS) * np.ceil(n / _COLUMNS)
    waves = np.ceil(tiles / sms)
    stored = 1 + (waves - 1) * np.where(area < _LARGE_TILE, _RATES.exposed_share, 1)
    each = Load(
        sms,
        m * n * k,
        m * n * k * edges / area,
        m * n,
        0.0,
        waves * k * _slowest(area / _RATES.multiplies, edges / _RATES.loads, _RATES.least_step_cycles),
        stored * (area / _RATES.stores + _RATES.tile_cycles),
        k * tiles * edges / _RATES.chip_loads,
        stored * area * tiles / waves / _RATES.chip_stores,
        0.0,
    )
    best, spilled = np.argmin(each.cycles()), _memory_bytes(m, n, k, sms, size_bytes)
    chosen = Load(*(float(count[best] if np.ndim(count) else count) for count in each))
    return chosen._replace(memory_bytes=spilled, memory_cycles=spilled / _RATES.memory_bytes)


def _slowest(*times: Any, power: int = 4) -> Any:
    """Of things that overlap. Those that take about as long also get in each other's way."""
    return sum(each**power for each in times) ** (1 / power)


def _memory_bytes(m: float, n: float, k: float, sms: int, size_bytes: int) -> float:
    """What passes between the cache and the memory. Operands that do not fit are read again for each wave."""
    operands = (m + n) * k * size_bytes
    every = operands + m * n * _SUM_BYTES
    again = max(2 * m * n * k * size_bytes / np.sqrt(sms * 128 * 256) - operands, 0)
    return float(np.interp((every, operands), _CACHED_BYTES, (0, 1)) @ (every, again))
