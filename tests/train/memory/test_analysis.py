import jax
import numpy as np

from train import Levers
from train.memory._analysis import Computation, compile_program
from train.memory._device import Device
from train.memory._placement import Placement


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
    device = Device.default()
    computation = Computation(
        name="pool",
        build=lambda _: network,
        arguments=shapes,
        mesh=Placement(device.members).mesh,
        inputs=(None, None, None),
        state_bytes=0,
    )
    _, analysis = compile_program(computation, Levers(), device)
    assert analysis.device_bytes > 2 * 4 * 8 * 224 * 224 * 64
