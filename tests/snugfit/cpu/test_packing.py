import contextlib

import jax
import jax.numpy as jnp
import pytest

from snugfit._cpu._packing import packing_bytes
from snugfit._sizes import MIB
from snugfit.machine import Devices, release_memory


@pytest.mark.parametrize(
    ("formula", "left", "right"),
    [
        ("mk,kn->mn", (128, 200_000), (200_000, 64)),
        ("bmk,bkn->bmn", (256, 16, 512), (256, 512, 128)),
        ("km,kn->mn", (256, 256), (256, 50_000)),
        ("km,kn->mn", (2048, 8192), (2048, 64)),
    ],
)
def test_the_copy_of_a_large_operand_is_counted(formula, left, right):
    """Which library takes a matmul, and so whether there is a copy, depends on XLA's version."""
    devices, operands = Devices.find(), jax.block_until_ready((jnp.ones(left), jnp.ones(right)))
    product = jax.jit(lambda a, b: jnp.einsum(formula, a, b))
    compiled = product.lower(*operands).compile(devices.compiler_options())
    counted_bytes = packing_bytes(compiled.as_text())
    assert counted_bytes <= 2 * operands[1].nbytes
    release_memory()
    with contextlib.closing(devices.monitor()) as monitor:
        result = compiled(*operands).block_until_ready()
        assert monitor.peak_bytes() < result.nbytes + counted_bytes + 20 * MIB
