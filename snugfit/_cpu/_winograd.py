"""3 x 3 convolutions with a quarter of the multiplications: F(4 x 4, 3 x 3) of Lavin and Gray.

A tile of 6 x 6 pixels and the kernel are both moved to a basis of 36 points. There the convolution
is one matmul over the channels for each point, and its result is moved back to 4 x 4 pixels.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct, lax
from jaxtyping import Array, Float

from snugfit._cpu._matmul import together

Images = Float[Array, "batch height width channels"]
Kernel = Float[Array, "3 3 inputs outputs"]
Points = Float[Array, "36 tiles channels"]

_TILE, _SPAN = 4, 6
_FEWEST_CHANNELS, _FEWEST_TILES = 64, 96
"""Below these, changing the basis costs more than the matmuls save."""
_CHUNK_TILES = 196
"""Enough rows for a good matmul. More would leave the cache."""


def _values(coefficients: int) -> np.ndarray:
    """From a polynomial to its values at infinity and five points that keep rounding small."""
    finite = np.vander([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2], coefficients, increasing=True)
    return np.vstack([finite, np.eye(coefficients)[-1]])


_OF_KERNEL, _OF_OUTPUT, _OF_INPUT = _values(3), _values(_TILE), np.linalg.inv(_values(_SPAN)).T


def pays(x: Images | ShapeDtypeStruct, outputs: int) -> bool:
    """Whether it is faster than the direct form. In 16 bits it would lose too many digits."""
    tiles = x.shape[0] * math.prod(side // _TILE for side in x.shape[1:3])
    wide = min(x.shape[-1], outputs) >= _FEWEST_CHANNELS
    return wide and tiles >= _FEWEST_TILES and x.dtype.itemsize >= 4


def conv(x: Images, kernel: Kernel, padding: int) -> Images:
    height, width = (side + 2 * padding - 2 for side in x.shape[1:3])
    grid, outputs = _Grid.over(len(x), height, width), kernel.shape[-1]
    x, kernel, zero = together(x, kernel)
    moved = _both_axes(_OF_KERNEL, kernel).reshape(_SPAN**2, -1, outputs)

    def write(chunk: _Chunk, y: Images) -> Images:
        points = lax.optimization_barrier(chunk.points(_OF_INPUT, x, padding) @ moved)
        points = points.reshape(_SPAN, _SPAN, -1, grid.columns, outputs)
        pixels = _mix(_OF_OUTPUT.T, list(_mix(_OF_OUTPUT.T, list(points), 2)), 3)
        pixels = pixels.reshape(chunk.size.images, -1, *y.shape[2:])
        return lax.dynamic_update_slice(y, pixels, (chunk.image, _TILE * chunk.row, 0, 0))

    empty = jnp.full((len(x), _TILE * grid.rows, _TILE * grid.columns, outputs), zero, x.dtype)
    return grid.loop(write, empty, _CHUNK_TILES, zero)[:, :height, :width]


def kernel_gradient(x: Images, dy: Images, padding: int) -> Kernel:
    channels = x.shape[-1], dy.shape[-1]
    x, dy, zero = together(x, dy)

    def add(chunk: _Chunk, total: Kernel) -> Kernel:
        seen, slopes = chunk.points(_OF_INPUT, x, padding), chunk.points(_OF_OUTPUT, dy, 0)
        points = jnp.einsum("pti,pto->pio", seen, slopes).reshape(_SPAN, _SPAN, *channels)
        return total + _both_axes(_OF_KERNEL.T, points)

    # Each chunk passes over the whole gradient, so wide layers get longer chunks.
    tiles = max(_CHUNK_TILES, min(channels) * 3 // 4)
    return _Grid.over(*dy.shape[:3]).loop(
        add, jnp.full((3, 3, *channels), zero, x.dtype), tiles, zero
    )


class _Grid(NamedTuple):
    """Numbers of images, and of rows and columns of tiles."""

    images: int
    rows: int
    columns: int

    @staticmethod
    def over(images: int, height: int, width: int) -> "_Grid":
        return _Grid(images, -(-height // _TILE), -(-width // _TILE))

    def loop(
        self, body: Callable[["_Chunk", Array], Array], carry: Array, tiles: int, zero: Array
    ) -> Array:
        """Over equal chunks of about so many `tiles`: whole images, or bands of one."""
        sizes = [_Grid(n, self.rows, self.columns) for n in _divisors(self.images)]
        sizes += [_Grid(1, n, self.columns) for n in _divisors(self.rows)]
        size = min(sizes, key=lambda size: abs(math.log(math.prod(size) / tiles)))
        bands = self.rows // size.rows

        def step(index: Any, carry: Array) -> Array:
            group, band = lax.div(index + zero, bands), lax.rem(index + zero, bands)
            return body(_Chunk(size, group * size.images, band * size.rows), carry)

        return lax.fori_loop(0, self.images // size.images * bands, step, carry)


class _Chunk(NamedTuple):
    size: _Grid
    image: Any
    row: Any

    def points(self, matrix: np.ndarray, x: Images, padding: int) -> Points:
        """Its tiles of the padded `x`, with `matrix` applied to their rows and columns."""
        span, (images, rows, columns) = matrix.shape[1], self.size
        lines = _TILE * self.row - padding + jnp.arange(_TILE * (rows - 1) + span)
        inside = jnp.clip(lines, 0, x.shape[1] - 1)
        band = x.at[self.image + jnp.arange(images)[:, None], inside[None]]
        cut = band.get(mode="promise_in_bounds") * (lines == inside)[None, :, None, None]
        right = _TILE * (columns - 1) + span - x.shape[2] - padding
        cut = lax.optimization_barrier(jnp.pad(cut, [(0, 0), (0, 0), (padding, right), (0, 0)]))

        def every_tile(x: Array, axis: int, count: int) -> list[Array]:
            reach = _TILE * (count - 1) + 1
            return [lax.slice_in_dim(x, i, i + reach, _TILE, axis) for i in range(span)]

        half = _mix(matrix, every_tile(cut, 1, rows), 0)
        return _mix(matrix, every_tile(half, 3, columns), 1).reshape(_SPAN**2, -1, x.shape[-1])


def _divisors(number: int) -> list[int]:
    return [n for n in range(1, number + 1) if number % n == 0]


def _both_axes(matrix: np.ndarray, x: Array) -> Array:
    """`matrix` applied to each of the first two axes."""
    return _mix(matrix, list(_mix(matrix, list(x), 1)), 1)


def _mix(matrix: np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """Each row's combination of `parts`, along a new `axis`, in one pass over memory."""
    shape = [len(matrix) if i == axis else 1 for i in range(parts[0].ndim + 1)]
    first, *others = (
        jnp.expand_dims(part, axis) * column.reshape(shape).astype(part.dtype)
        for part, column in zip(parts, matrix.T, strict=True)
    )
    return lax.optimization_barrier(sum(others, first))
