"""Convolutions as sums over the kernel's taps, for the depthwise and grouped ones.

Each tap meets one shifted view of the images. The windows are those of the primitive itself, so in
a kernel's gradient the taps are its outputs, and `dy` stands where the kernel would.
"""

import itertools
import math
from typing import Any

import jax.numpy as jnp
from jax import lax

from snugfit._cpu._convolution import Images, Kernel
from snugfit._cpu._recognition import Window


def depthwise(window: Window, images: Images, kernel: Kernel) -> Images:
    """A convolution in which each output channel sees one input channel, in one pass."""
    copies = kernel.shape[-1] // images.shape[-1]
    padded = lax.optimization_barrier(_padded(window, jnp.repeat(images, copies, axis=-1)))
    first, *others = (
        _view(padded, tap, window.rhs_dilation, window.output_size, window.strides)
        * kernel[tap][None, None]
        for tap in itertools.product(*map(range, window.taps))
    )
    return sum(others, first)


def kernel_gradient(window: Window, groups: int, x: Images, dy: Images) -> Kernel:
    """For each tap and group, that tap's view of `x`, transposed, times `dy`."""
    padded, taps = _padded(window, x), window.output_size
    inputs, outputs = x.shape[-1] // groups, dy.shape[-1] // groups
    slopes = dy.reshape(-1, groups, outputs)

    def of_tap(index: Any) -> Any:
        tap = lax.div(index, taps[1]), lax.rem(index, taps[1])
        seen = _view(padded, tap, window.strides, window.taps, window.rhs_dilation)
        seen = seen.reshape(-1, groups, inputs)
        if inputs == 1:
            # XLA sums down a long axis twenty times faster as a matmul.
            ones = lax.optimization_barrier(jnp.ones(len(slopes), dy.dtype))
            return ones @ (seen * slopes).reshape(len(slopes), -1)
        return jnp.einsum("pgi,pgo->igo", seen, slopes)

    return lax.map(of_tap, jnp.arange(math.prod(taps), dtype=jnp.int32)).reshape(*taps, inputs, -1)


def _padded(window: Window, images: Images) -> Images:
    edges = [(*edge, n - 1) for edge, n in zip(window.edges, window.lhs_dilation, strict=True)]
    return lax.pad(images, jnp.zeros((), images.dtype), [(0, 0, 0), *edges, (0, 0, 0)])


def _view(
    padded: Images,
    tap: tuple[Any, ...],
    gaps: tuple[int, ...],
    size: tuple[int, ...],
    strides: tuple[int, ...],
) -> Images:
    """The pixels that one tap meets, where the taps lie `gaps` apart."""
    for axis, (at, gap, side, stride) in enumerate(zip(tap, gaps, size, strides, strict=True), 1):
        reach = (side - 1) * stride + 1
        if isinstance(at, int):
            padded = lax.slice_in_dim(padded, at * gap, at * gap + reach, stride, axis)
        else:
            padded = lax.dynamic_slice_in_dim(padded, at * gap, reach, axis)
            padded = lax.slice_in_dim(padded, 0, reach, stride, axis)
    return padded
