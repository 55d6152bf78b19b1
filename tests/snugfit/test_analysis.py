import jax
import numpy as np

from snugfit._xla._analysis import analyse, compile_lowered


def test_convolutions_in_front_of_a_pooling_are_counted():
    """YNNPACK would run them all as one call, whose buffers XLA does not see."""

    def network(x, first, second):
        for kernel in (first, second):
            layout = ("NHWC", "HWIO", "NHWC")
            x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)
            x = jax.nn.relu(x)
        return x.reshape(8, 112, 2, 112, 2, 64).max((2, 4))

    sizes = [(8, 224, 224, 3), (3, 3, 3, 64), (3, 3, 64, 64)]
    shapes = tuple(jax.ShapeDtypeStruct(size, np.float32) for size in sizes)
    compiled = compile_lowered(jax.jit(network).lower(*shapes), "cpu")
    assert analyse(compiled).device_bytes > 2 * 4 * 8 * 224 * 224 * 64
