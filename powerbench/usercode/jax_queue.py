"""Waits for all that JAX has queued, including work whose result was dropped or hidden."""

import sys
from collections.abc import Callable


def has_jax_started() -> bool:
    """Whether the program has used JAX. Asking does not start it."""
    has_started = getattr(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized", None)
    return has_started is not None and bool(has_started())


def jax_fence() -> Callable[[], object]:
    """Return a function that waits for all the computations that are queued on JAX's devices.

    JAX offers to wait only for an array. But a device runs its computations in order, so an addition that is queued
    last ends last. That takes about 10 µs on a CPU.
    """
    jax = sys.modules["jax"]
    add_one = jax.jit(lambda number: number + 1)
    numbers = [jax.device_put(0, device) for device in jax.local_devices()]

    def wait() -> object:
        return jax.block_until_ready([add_one(number) for number in numbers])

    # The first call compiles.
    wait()
    return wait
