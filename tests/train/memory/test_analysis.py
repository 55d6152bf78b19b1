import jax
import numpy as np
from train.memory._analysis import compile_program
from train.memory._device import Device

from tests.support import on_one_device
from train import Levers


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
    computation = on_one_device(lambda _: network, shapes)
    _, analysis = compile_program(computation, Levers(), Device.default())
    assert analysis.device_bytes > 2 * 4 * 8 * 224 * 224 * 64


def test_a_large_program_on_cpu_has_room_for_scratch():
    def scratch_mib(mib):
        return Device.default().scratch_bytes(mib * 2**20) / 2**20

    assert scratch_mib(1000) == 0
    assert scratch_mib(1480) > 14  # RNNsearch needs that much.
    assert scratch_mib(16_000) == scratch_mib(2400) < 64
