"""Convolution gradients for XLA's CPU back end, built from matmuls and forward convolutions.

A convolution is linear in its input and in its kernel, and has three faces: `_forward` gives the
output, `_backward` the input's gradient and `_kernel_gradient` the kernel's. A transposed
convolution has the same three with the first two exchanged. Each picks its form by shape.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from snugfit._cpu import _winograd
from snugfit._cpu._matmul import transposed

Images = Float[Array, "batch height width channels"]
Kernel = Float[Array, "rows columns inputs outputs"]

_PATCH_BYTES = 4 * 2**20
"""The size of one band of patches, which bounds the kernel gradient's temporaries."""

_LAYOUT = ("NHWC", "HWIO", "NHWC")
_static_geometry = functools.partial(jax.jit, static_argnums=0)


class Geometry(NamedTuple):
    size: tuple[int, ...]
    """Height and width of the convolution's input, before padding."""
    taps: tuple[int, ...]
    stride: int
    padding: int

    @property
    def output_size(self) -> tuple[int, ...]:
        return tuple(
            (side + 2 * self.padding - taps) // self.stride + 1
            for side, taps in zip(self.size, self.taps, strict=True)
        )


def native(geometry: Geometry, images: Images, kernel: Kernel) -> Images:
    """XLA's own convolution."""
    return _convolve(images, kernel, geometry.stride, [(geometry.padding,) * 2] * 2)


@_static_geometry
def _forward(geometry: Geometry, images: Images, kernel: Kernel) -> Images:
    if _by_winograd(geometry, images, kernel.shape[-1]):
        return _winograd.conv(images, kernel, geometry.padding)
    if math.prod(geometry.size) < math.prod(geometry.taps):
        # XLA would exchange the operands, and hold a reversed copy of the kernel.
        pixels = jnp.arange(len(images) * math.prod(geometry.output_size))
        flat = _patches(geometry, _pad(geometry, images), pixels) @ lax.collapse(kernel, 0, 3)
        return flat.reshape(len(images), *geometry.output_size, -1)
    return native(geometry, images, kernel)


@_static_geometry
def _backward(geometry: Geometry, dy: Images, kernel: Kernel) -> Images:
    """The input's gradient. It rearranges the kernel only where that is the smaller operand."""
    if _by_winograd(geometry, dy, kernel.shape[2]):
        return _winograd.conv(dy, kernel[::-1, ::-1].swapaxes(2, 3), 2 - geometry.padding)
    if _long_rows(geometry, kernel.shape[2]):
        return _backward_by_rows(geometry, dy, kernel)
    many_pixels = math.prod(dy.shape[:3]) > kernel.shape[-1]
    return (_backward_by_phases if many_pixels else _backward_by_patches)(geometry, dy, kernel)


def _backward_by_phases(geometry: Geometry, dy: Images, kernel: Kernel) -> Images:
    """One stride-1 convolution of `dy`, with a set of channels for each phase.

    A phase is the input pixels that agree modulo the stride; it meets its own share of the taps.
    """
    stride, outputs = geometry.stride, kernel.shape[-1]
    rows, columns = (math.ceil(taps / stride) for taps in geometry.taps)
    taps = jnp.pad(kernel, [*((0, -taps % stride) for taps in geometry.taps), (0, 0), (0, 0)])
    taps = taps.reshape(rows, stride, columns, stride, -1, outputs)[::-1, :, ::-1]
    taps = taps.transpose(0, 2, 5, 1, 3, 4).reshape(rows, columns, outputs, -1)
    # Pixels that lie wholly in the padding are not computed.
    skipped = min(geometry.padding // stride, rows - 1, columns - 1)
    phases = _convolve(dy, taps, 1, [(rows - 1 - skipped,) * 2, (columns - 1 - skipped,) * 2])
    batch, height, width, _ = phases.shape
    padded = phases.reshape(batch, height, width, stride, -1).transpose(0, 1, 3, 2, 4)
    padded = padded.reshape(batch, height * stride, width * stride, -1)
    # Cut the padding off, and add zeros for trailing pixels that no patch reached.
    margin = geometry.padding - skipped * stride
    edges = [
        (-margin, side + margin - reached, 0)
        for side, reached in zip(geometry.size, padded.shape[1:3], strict=True)
    ]
    return lax.pad(padded, jnp.zeros((), padded.dtype), [(0, 0, 0), *edges, (0, 0, 0)])


def _backward_by_patches(geometry: Geometry, dy: Images, kernel: Kernel) -> Images:
    """One matmul for the gradients of the patches, which are then added back where they lay."""
    inputs, outputs = kernel.shape[2:]
    patches = transposed(kernel.reshape(-1, outputs) @ transposed(dy.reshape(-1, outputs)))
    (dx,) = jax.linear_transpose(
        lambda x: _patches(geometry, _pad(geometry, x), jnp.arange(len(patches))),
        jax.ShapeDtypeStruct((len(dy), *geometry.size, inputs), dy.dtype),
    )(patches)
    return dx


def _backward_by_rows(geometry: Geometry, dy: Images, kernel: Kernel) -> Images:
    """`_backward_by_patches`, for one row of the kernel at a time."""
    _, columns, inputs, outputs = kernel.shape
    flat, padding = dy.reshape(-1, outputs), geometry.padding

    def add_row(row: Int[Array, ""], dx: Images) -> Images:
        strips = flat @ kernel[row].reshape(-1, outputs).T
        return lax.scatter_add(
            dx,
            _corners(geometry, jnp.arange(len(flat)), row),
            strips.reshape(len(flat), 1, columns, inputs),
            lax.ScatterDimensionNumbers((1, 2, 3), (0,), (0, 1, 2)),
            mode="promise_in_bounds",
        )

    height, width = geometry.size
    zeros = jnp.zeros((len(dy), height + 2 * padding, width + 2 * padding, inputs), dy.dtype)
    padded = lax.fori_loop(0, len(kernel), add_row, zeros)
    return padded[:, padding : padding + height, padding : padding + width]


@_static_geometry
def _kernel_gradient(geometry: Geometry, x: Images, dy: Images) -> Kernel:
    """Patches of `x`, transposed, times `dy`, summed over bands of output pixels."""
    inputs, outputs = x.shape[-1], dy.shape[-1]
    (rows, columns), padding = geometry.taps, geometry.padding
    if _by_winograd(geometry, dy, inputs):
        return _winograd.kernel_gradient(x, dy, padding)
    if geometry.stride == 1 and 4 * outputs <= inputs and padding < rows == columns:
        # At stride 1 the two sides are symmetric, so cut patches from the narrow one.
        mirrored = Geometry(geometry.output_size, geometry.taps, 1, rows - 1 - padding)
        return _kernel_gradient(mirrored, dy, x)[::-1, ::-1].swapaxes(2, 3)

    if _long_rows(geometry, inputs):
        return _kernel_gradient_by_convolution(geometry, x, dy)

    padded, flat = _pad(geometry, x), dy.reshape(-1, outputs)
    # The matmul is up to twice as fast with its result's long side last.
    narrow = outputs <= 256 and outputs < len(flat)

    def band(start: int | Int[Array, ""], length: int) -> Float[Array, "m n"]:
        patches = _patches(geometry, padded, start + jnp.arange(length))
        slopes = lax.dynamic_slice_in_dim(flat, start, length)
        return jnp.einsum("pm,pn->mn", *((slopes, patches) if narrow else (patches, slopes)))

    # Each band passes over the whole gradient, so bands are never smaller than the kernel.
    length = max(2 * outputs, _PATCH_BYTES // (rows * columns * inputs * x.dtype.itemsize))
    more = (len(flat) - 1) // length
    first = len(flat) - more * length
    total = band(0, first)
    if more:
        total = lax.fori_loop(0, more, lambda i, t: t + band(first + i * length, length), total)
    return (transposed(total) if narrow else total).reshape(rows, columns, inputs, outputs)


def _kernel_gradient_by_convolution(geometry: Geometry, x: Images, dy: Images) -> Kernel:
    """A forward convolution with `dy` as its kernel, and batch and channels exchanged."""
    stride, padding = geometry.stride, geometry.padding
    edges = [
        (padding, (outputs - 1) * stride + taps - side - padding)
        for side, taps, outputs in zip(geometry.size, geometry.taps, dy.shape[1:3], strict=True)
    ]
    return lax.conv_general_dilated(
        x.transpose(3, 1, 2, 0),
        dy.transpose(1, 2, 0, 3),
        (1, 1),
        edges,
        rhs_dilation=(stride, stride),
        dimension_numbers=_LAYOUT,
    ).transpose(1, 2, 0, 3)


def _by_winograd(geometry: Geometry, images: Images, outputs: int) -> bool:
    plain = geometry.taps == (3, 3) and geometry.stride == 1 and geometry.padding <= 2
    return plain and _winograd.pays(images, outputs)


def _long_rows(geometry: Geometry, inputs: int) -> bool:
    """Whether the kernel is large and strided, and one row of it makes a good matmul.

    Whole patches would then be far larger than the images, and phases mostly multiply padding.
    """
    columns = geometry.taps[1]
    return 2 < 2 * geometry.stride < columns and columns * inputs >= 256


def _convolve(x: Images, kernel: Kernel, stride: int, padding: list[tuple[int, int]]) -> Images:
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=_LAYOUT)


def _pad(geometry: Geometry, x: Images) -> Images:
    return jnp.pad(x, [(0, 0), *[(geometry.padding,) * 2] * 2, (0, 0)])


def _patches(
    geometry: Geometry, padded: Images, pixels: Int[Array, " pixels"]
) -> Float[Array, "pixels patch"]:
    """What the kernel sees at the given output pixels, in the kernel's own order."""
    patches = lax.gather(
        padded,
        _corners(geometry, pixels, 0),
        lax.GatherDimensionNumbers((1, 2, 3), (0,), (0, 1, 2)),
        (1, *geometry.taps, padded.shape[-1]),
        mode="promise_in_bounds",
    )
    return patches.reshape(len(pixels), -1)


def _corners(
    geometry: Geometry, pixels: Int[Array, " pixels"], down: int | Int[Array, ""]
) -> Int[Array, "pixels 3"]:
    """The image, row and column at which each pixel's patch begins, `down` rows lower."""
    height, width = geometry.output_size
    row, column = lax.div(pixels, width), lax.rem(pixels, width)
    image, row = lax.div(row, height), lax.rem(row, height)
    return jnp.stack([image, row * geometry.stride + down, column * geometry.stride], axis=1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def conv(geometry: Geometry, images: Images, kernel: Kernel) -> Images:
    # Without the barrier, a pooling after it draws it into a library call with hidden buffers.
    return lax.optimization_barrier(_forward(geometry, images, kernel))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def conv_transpose(geometry: Geometry, images: Images, kernel: Kernel) -> Images:
    return _backward(geometry, images, kernel)


conv.defvjp(
    lambda geometry, x, kernel: (conv(geometry, x, kernel), (x, kernel)),
    lambda geometry, saved, dy: (
        _backward(geometry, dy, saved[1]),
        _kernel_gradient(geometry, saved[0], dy),
    ),
)
conv_transpose.defvjp(
    lambda geometry, y, kernel: (_backward(geometry, y, kernel), (y, kernel)),
    lambda geometry, saved, dx: (
        _forward(geometry, dx, saved[1]),
        _kernel_gradient(geometry, dx, saved[0]),
    ),
)
