"""The CPU convolution on many devices. Each runs it on its own examples, or its band of rows.

XLA splits its own convolution, but would gather the whole batch for the loops of ours.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec

from models._mesh import EXAMPLES, ROWS, shares
from snugfit._cpu import _convolution as cpu
from snugfit._cpu._convolution import Geometry, Images, Kernel


def conv(geometry: Geometry, images: Images, kernel: Kernel) -> Images:
    if (bands := _Bands.of(geometry)) is None:
        return _by_examples(functools.partial(cpu.conv, geometry), images, kernel)

    def on_band(band: Images, kernel: Kernel) -> Images:
        return cpu.conv(bands.geometry, bands.widen(band), kernel)

    return _on_devices(on_band, images, kernel, bands.input_rows)[:, : geometry.output_size[0]]


def conv_transpose(geometry: Geometry, images: Images, kernel: Kernel) -> Images:
    if (bands := _Bands.of(geometry)) is None:
        return _by_examples(functools.partial(cpu.conv_transpose, geometry), images, kernel)

    def on_band(band: Images, kernel: Kernel) -> Images:
        wide = cpu.conv_transpose(bands.geometry, band, kernel)
        shape = (len(band), bands.input_rows, geometry.size[1], wide.shape[-1])
        return jax.linear_transpose(bands.widen, jax.ShapeDtypeStruct(shape, wide.dtype))(wide)[0]

    return _on_devices(on_band, images, kernel, bands.output_rows)[:, : geometry.size[0]]


class _Bands:
    """Equal bands of rows. A band's outputs also need a few rows of its two neighbours."""

    def __init__(self, whole: Geometry) -> None:
        stride, self._padding = whole.stride, whole.padding
        outputs = max(whole.output_size[0], -(-whole.size[0] // stride))
        self.output_rows = -(-outputs // shares(ROWS))
        self.input_rows = self.output_rows * stride
        self._below = max(0, whole.taps[0] - stride - whole.padding)
        size = (self._padding + self.input_rows + self._below, whole.size[1] + 2 * self._padding)
        # Rows past the last patch are cut, where the padding is wider than the kernel needs.
        self._rows = min(size[0], self.input_rows - stride + whole.taps[0])
        self.geometry = Geometry((self._rows, size[1]), whole.taps, stride, 0)

    @staticmethod
    def of(whole: Geometry) -> "_Bands | None":
        """None if images are not split, or a band is thinner than what its neighbour needs."""
        bands = _Bands(whole)
        thick = bands.input_rows >= max(bands._padding, bands._below)
        return bands if shares(ROWS) > 1 and thick else None

    def widen(self, band: Images) -> Images:
        """With its neighbours' rows, and with zeros beyond the image's edges."""
        downwards = [(i, i + 1) for i in range(shares(ROWS) - 1)]
        parts = [band]
        if self._padding:
            parts.insert(0, lax.ppermute(band[:, -self._padding :], ROWS, downwards))
        if self._below:
            parts.append(lax.ppermute(band[:, : self._below], ROWS, [(b, a) for a, b in downwards]))
        rows = jnp.concatenate(parts, axis=1)[:, : self._rows]
        return jnp.pad(rows, [(0, 0), (0, 0), (self._padding,) * 2, (0, 0)])


def _by_examples(function: Callable[[Images, Kernel], Images], x: Images, kernel: Kernel) -> Images:
    alone = shares(EXAMPLES) * shares(ROWS) == 1
    return function(x, kernel) if alone else _on_devices(function, x, kernel, None)


def _on_devices(
    function: Callable[[Images, Kernel], Images], x: Images, kernel: Kernel, band_rows: int | None
) -> Images:
    """Zeros make the shares equal. A convolution is linear, so they add to no gradient."""
    more_rows = band_rows * shares(ROWS) - x.shape[1] if band_rows else 0
    padded = jnp.pad(x, [(0, -len(x) % shares(EXAMPLES)), (0, more_rows), (0, 0), (0, 0)])
    spec = PartitionSpec(EXAMPLES, ROWS if band_rows else None)
    mapped = jax.shard_map(
        function, in_specs=(spec, PartitionSpec()), out_specs=spec, check_vma=False
    )
    return mapped(padded, kernel)[: len(x)]
