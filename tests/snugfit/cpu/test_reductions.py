import contextlib

import jax
import jax.numpy as jnp
import pytest

from snugfit._cpu._reductions import reduction_bytes
from snugfit._sizes import MIB
from snugfit.machine import Devices, release_memory


@pytest.mark.parametrize(("length", "expected_mib"), [(32_768, 0), (33_000, 64)])
def test_the_scratch_of_a_long_softmax_is_counted(length, expected_mib):
    devices, x = Devices.find(), jnp.ones((2, 256, length)).block_until_ready()
    function = jax.jit(lambda x: jnp.exp(x).sum(-1), compiler_options=devices.compiler_options())
    compiled = function.lower(x).compile()
    assert reduction_bytes(compiled.as_text()) == expected_mib * MIB
    release_memory()
    with contextlib.closing(devices.monitor()) as monitor:
        compiled(x).block_until_ready()
        assert monitor.peak_bytes() < (expected_mib + 16) * MIB
