"""Convolution gradients for XLA's CPU back end, built from matmuls and forward convolutions.

A convolution is linear in its input and in its kernel, and has three faces: `forward` gives the
output, `backward` the input's gradient and `kernel_gradient` the kernel's. A transposed
convolution has the same three with the first two exchanged. Each picks its form by shape.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from snugfit._cpu import _winograd
from snugfit._cpu._matmul import transposed

Images = Float[Array, "batch height width channels"]
Kernel = Float[Array, "rows columns inputs outputs"]
Edges = tuple[tuple[int, int], ...]
"""The padding before and after the rows, and before and after the columns."""

_EVEN: Edges = ((0, 0), (0, 0))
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
    """What all four sides have."""
    extra: Edges = _EVEN
    """What each side has beyond `padding`."""

    @staticmethod
    def with_edges(
        size: tuple[int, ...], taps: tuple[int, ...], stride: int, edges: Edges
    ) -> "Geometry":
        least = min(map(min, edges))
        extra = tuple((before - least, after - least) for before, after in edges)
        return Geometry(size, taps, stride, least, extra)

    @property
    def edges(self) -> Edges:
        return tuple((self.padding + before, self.padding + after) for before, after in self.extra)

    @property
    def padded_size(self) -> tuple[int, ...]:
        return tuple(side + sum(edge) for side, edge in zip(self.size, self.edges, strict=True))

    @property
    def strides(self) -> tuple[int, ...]:
        """A signal is an image of one row, and has no stride down its height."""
        return tuple(1 if side == 1 else self.stride for side in self.padded_size)

    @property
    def output_size(self) -> tuple[int, ...]:
        return tuple(
            (side - taps) // self.stride + 1
            for side, taps in zip(self.padded_size, self.taps, strict=True)
        )


def native(geometry: Geometry, images: Images, kernel: Kernel) -> Images:
    """XLA's own convolution."""
    return _convolve(images, kernel, geometry.stride, geometry.edges)


@_static_geometry
def forward(geometry: Geometry, images: Images, kernel: Kernel) -> Images:
    if by_winograd(geometry, images, kernel.shape[-1]):
        return _winograd.conv(images, kernel, geometry.padding)
    if math.prod(geometry.size) < math.prod(geometry.taps):
        # XLA would exchange the operands, and hold a reversed copy of the kernel.
        pixels = jnp.arange(len(images) * math.prod(geometry.output_size))
        flat = _patches(geometry, _pad(geometry, images), pixels) @ lax.collapse(kernel, 0, 3)
        return flat.reshape(len(images), *geometry.output_size, -1)
    return native(geometry, images, kernel)


@_static_geometry
def backward(geometry: Geometry, dy: Images, kernel: Kernel) -> Images:
    """The input's gradient. It rearranges the kernel only where that is the smaller operand."""
    if by_winograd(geometry, dy, kernel.shape[2]):
        return _winograd.conv(dy, kernel[::-1, ::-1].swapaxes(2, 3), 2 - geometry.padding)
    if has_long_rows(geometry, kernel.shape[2]):
        return _backward_by_rows(geometry, dy, kernel)
    many_pixels = math.prod(dy.shape[:3]) > kernel.shape[-1]
    return (_backward_by_phases if many_pixels else _backward_by_patches)(geometry, dy, kernel)


def _backward_by_phases(geometry: Geometry, dy: Images, kernel: Kernel) -> Images:
    """One stride-1 convolution of `dy`, with a set of channels for each phase.

    A phase is the input pixels that agree modulo the stride; it meets its own share of the taps.
    """
    strides, outputs = geometry.strides, kernel.shape[-1]
    spare = [-taps % stride for taps, stride in zip(geometry.taps, strides, strict=True)]
    taps = jnp.pad(kernel, [(0, spare[0]), (0, spare[1]), (0, 0), (0, 0)])
    rows, columns = taps.shape[0] // strides[0], taps.shape[1] // strides[1]
    taps = taps.reshape(rows, strides[0], columns, strides[1], -1, outputs)[::-1, :, ::-1]
    taps = taps.transpose(0, 2, 5, 1, 3, 4).reshape(rows, columns, outputs, -1)
    # Pixels that lie wholly in the padding are not computed.
    padding, margins = [], []
    for axis, reach in enumerate((rows - 1, columns - 1)):
        stride, before = strides[axis], geometry.edges[axis][0]
        skipped = min(before // stride, reach)
        beyond = math.ceil((before + geometry.size[axis]) / stride) - dy.shape[1 + axis]
        padding.append((reach - skipped, min(max(beyond, 0), reach)))
        margins.append(before - skipped * stride)
    phases = _convolve(dy, taps, 1, tuple(padding))
    batch, height, width, _ = phases.shape
    padded = phases.reshape(batch, height, width, strides[0], -1).transpose(0, 1, 3, 2, 4)
    padded = padded.reshape(batch, height * strides[0], width * strides[1], -1)
    return _cropped(geometry, padded, margins)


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
    """`_backward_by_patches`, for one row of the kernel at a time.

    The patches of a row overlap, in groups of one stride's columns. Each group is shifted into its
    place by padding, so that no scatter is needed.
    """
    rows, columns, inputs, outputs = kernel.shape
    (batch, height, width, _), (down, across) = dy.shape, geometry.strides
    flat, groups, run = dy.reshape(-1, outputs), math.ceil(columns / across), across * inputs

    def add_row(row: Int[Array, ""], dx: Array) -> Array:
        strips = lax.optimization_barrier(flat @ kernel[row].reshape(-1, outputs).T)
        parts = jnp.split(
            strips.reshape(batch, height, 1, width, -1), run * np.arange(1, groups), 4
        )
        line = sum(
            jnp.pad(part, [(0, 0)] * 3 + [(group, groups - 1 - group), (0, run - part.shape[4])])
            for group, part in enumerate(parts)
        )
        corner = 0, row // down, row % down, 0, 0
        so_far = lax.dynamic_slice(dx, corner, (batch, height, 1, width + groups - 1, run))
        return lax.dynamic_update_slice(dx, so_far + line, corner)

    shape = batch, height + math.ceil(rows / down) - 1, down, width + groups - 1, run
    padded = lax.fori_loop(0, rows, add_row, jnp.zeros(shape, dy.dtype))
    padded = padded.reshape(batch, shape[1] * down, -1, inputs)
    return _cropped(geometry, padded, [before for before, _ in geometry.edges])


def _cropped(geometry: Geometry, padded: Images, margins: list[int]) -> Images:
    """Cuts the padding off, and adds zeros for trailing pixels that no patch reached."""
    edges = [
        (-margin, side + margin - reached, 0)
        for side, margin, reached in zip(geometry.size, margins, padded.shape[1:3], strict=True)
    ]
    return lax.pad(padded, jnp.zeros((), padded.dtype), [(0, 0, 0), *edges, (0, 0, 0)])


@_static_geometry
def kernel_gradient(geometry: Geometry, x: Images, dy: Images) -> Kernel:
    """Patches of `x`, transposed, times `dy`, summed over bands of output pixels."""
    inputs, outputs = x.shape[-1], dy.shape[-1]
    (rows, columns), padding = geometry.taps, geometry.padding
    if by_winograd(geometry, dy, inputs):
        return _winograd.kernel_gradient(x, dy, padding)
    even = geometry.extra == _EVEN and padding < rows == columns
    if geometry.stride == 1 and 4 * outputs <= inputs and even:
        # At stride 1 the two sides are symmetric, so cut patches from the narrow one.
        mirrored = Geometry(geometry.output_size, geometry.taps, 1, rows - 1 - padding)
        return kernel_gradient(mirrored, dy, x)[::-1, ::-1].swapaxes(2, 3)

    if has_long_rows(geometry, inputs):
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
    stride = geometry.stride
    edges = [
        (before, (outputs - 1) * stride + taps - side - before)
        for side, taps, outputs, (before, _) in zip(
            geometry.size, geometry.taps, dy.shape[1:3], geometry.edges, strict=True
        )
    ]
    return lax.conv_general_dilated(
        x.transpose(3, 1, 2, 0),
        dy.transpose(1, 2, 0, 3),
        (1, 1),
        edges,
        rhs_dilation=(stride, stride),
        dimension_numbers=_LAYOUT,
    ).transpose(1, 2, 0, 3)


def by_winograd(geometry: Geometry, images: Images | jax.ShapeDtypeStruct, outputs: int) -> bool:
    plain = geometry.taps == (3, 3) and geometry.stride == 1 and geometry.padding <= 2
    return plain and geometry.extra == _EVEN and _winograd.pays(images, outputs)


def has_long_rows(geometry: Geometry, inputs: int) -> bool:
    """Whether the kernel is large and strided, and one row of it makes a good matmul.

    Whole patches would then be far larger than the images, and phases mostly multiply padding.
    """
    columns = geometry.taps[1]
    return 2 < 2 * geometry.stride < columns and columns * inputs >= 256


def _convolve(x: Images, kernel: Kernel, stride: int, padding: Edges) -> Images:
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=_LAYOUT)


def _pad(geometry: Geometry, x: Images) -> Images:
    return jnp.pad(x, [(0, 0), *geometry.edges, (0, 0)])


def _patches(
    geometry: Geometry, padded: Images, pixels: Int[Array, " pixels"]
) -> Float[Array, "pixels patch"]:
    """What the kernel sees at the given output pixels, in the kernel's own order."""
    patches = lax.gather(
        padded,
        _corners(geometry, pixels),
        lax.GatherDimensionNumbers((1, 2, 3), (0,), (0, 1, 2)),
        (1, *geometry.taps, padded.shape[-1]),
        mode="promise_in_bounds",
    )
    return patches.reshape(len(pixels), -1)


def _corners(geometry: Geometry, pixels: Int[Array, " pixels"]) -> Int[Array, "pixels 3"]:
    """The image, row and column at which each pixel's patch begins."""
    height, width = geometry.output_size
    row, column = lax.div(pixels, width), lax.rem(pixels, width)
    image, row = lax.div(row, height), lax.rem(row, height)
    return jnp.stack([image, row * geometry.stride, column * geometry.stride], axis=1)
