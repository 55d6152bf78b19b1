"""JAX's default random bits, in a form that XLA's CPU back end keeps in registers."""

import numpy as np
from jax import Array

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def threefry(
    key_0: Array, key_1: Array, counter_0: Array | np.uint32, counter_1: Array
) -> tuple[Array, Array]:
    """Threefry-2x32 (Salmon and others, 2011), of unsigned 32-bit arrays that broadcast together.

    On CPU, JAX's own is a loop that passes over memory in each round.
    """
    key = (key_0, key_1, key_0 ^ key_1 ^ np.uint32(_PARITY))
    a, b = key_0 + counter_0, counter_1 + key_1
    for done in range(1, 6):
        for turn in _ROTATIONS[(done - 1) % 2]:
            a += b
            b = a ^ (b << turn | b >> (32 - turn))
        a, b = a + key[done % 3], b + key[(done + 1) % 3] + np.uint32(done)
    return a, b
