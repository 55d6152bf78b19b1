import functools

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import snugfit
from models.convolution import conv, conv_transpose
from tests import oracles
from tests.support import assert_close


def compiled(function, *args):
    """In the forms that the library gives a CPU."""
    return jax.device_get(snugfit.jit(function)(*args))


def check(batch, size, taps, inputs, outputs, stride, padding):
    """Both operations and all their gradients against the oracle."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((batch, *size, inputs), np.float32)
    kernel = rng.standard_normal((*taps, inputs, outputs), np.float32)
    y = oracles.conv(x, kernel, stride, padding)
    dy = rng.standard_normal(y.shape, np.float32)
    dx = oracles.conv_transpose(dy, kernel, stride, padding, size)
    d_kernel = oracles.kernel_gradient(x, dy, taps, stride, padding)

    def with_gradients(function, operand, kernel, cotangent, **geometry):
        function = functools.partial(function, stride=stride, padding=padding, **geometry)
        result, pull_back = jax.vjp(function, operand, kernel)
        return result, *pull_back(cotangent)

    assert_close(
        compiled(functools.partial(with_gradients, conv), x, kernel, dy), (y, dx, d_kernel), 1e-5
    )
    unreached = {(side + 2 * padding - k) % stride for side, k in zip(size, taps, strict=True)}
    if len(unreached) == 1:
        transposed = functools.partial(
            with_gradients, conv_transpose, output_padding=unreached.pop()
        )
        assert_close(compiled(transposed, dy, kernel, x), (dx, y, d_kernel), 1e-5)


@settings(max_examples=12)
@given(
    batch=st.integers(1, 3),
    size=st.tuples(st.integers(5, 12), st.integers(5, 12)),
    taps=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    inputs=st.sampled_from([1, 3, 16]),
    outputs=st.sampled_from([1, 4, 300]),
    stride=st.integers(1, 3),
    padding=st.integers(0, 2),
)
@example(1, (2, 2), (4, 4), 8, 8, 2, 1)  # The innermost level of the U-Net: one output pixel.
@example(2, (20, 20), (9, 9), 4, 6, 2, 0)  # The stride divides neither the kernel nor the image.
@example(2, (14, 11), (9, 9), 32, 6, 2, 0)  # Long rows, and a last one that no patch reaches.
@example(3, (10, 12), (7, 8), 40, 5, 3, 2)  # Long rows with padding.
@example(2, (9, 7), (4, 4), 16, 1, 1, 1)  # Patches are cut from the output's side.
@example(3, (45, 43), (4, 4), 64, 20, 1, 1)  # Several bands, and a shorter one.
@example(1, (60, 60), (4, 4), 128, 260, 2, 1)  # Bands of a wide layer.
@example(4, (21, 26), (3, 3), 64, 70, 1, 1)  # Winograd's form, with tiles over the edges.
@example(1, (96, 70), (3, 3), 65, 64, 1, 0)  # The same in bands of one image.
@example(12, (23, 24), (3, 3), 64, 64, 1, 2)  # The same in chunks of images.
def test_values_and_gradients_match_the_oracle(batch, size, taps, inputs, outputs, stride, padding):
    check(batch, size, taps, inputs, outputs, stride, padding)


def test_the_kernel_gradient_never_holds_all_patches():
    x = jax.ShapeDtypeStruct((1, 256, 256, 32), np.float32)
    kernel = jax.ShapeDtypeStruct((5, 5, 32, 32), np.float32)
    gradient = snugfit.jit(jax.grad(lambda k, x: (conv(x, k, padding=2) ** 2).sum()))
    temporaries = gradient.lower(kernel, x).compile().memory_analysis().temp_size_in_bytes
    assert temporaries < 5 * 4 * x.size  # All patches would be 25 times the image.


def test_output_padding_must_be_below_the_stride():
    with pytest.raises(ValueError, match="output_padding"):
        conv_transpose(np.ones((1, 2, 2, 1)), np.ones((3, 3, 1, 1)), stride=2, output_padding=2)
