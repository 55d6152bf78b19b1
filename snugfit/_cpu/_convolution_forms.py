"""Chooses the form in which the CPU runs a `conv_general_dilated`.

Most forms make padded or transposed copies of their images. They take a few examples at a time, so
those copies stay small however large the batch is.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from snugfit._cpu import _convolution, _recognition, _taps
from snugfit._cpu._convolution import Edges
from snugfit._cpu._matmul import together
from snugfit._cpu._recognition import Reading
from snugfit._sizes import MIB

Face = Callable[[jax.Array, jax.Array], jax.Array]
"""A convolution or one of its gradients, for NHWC images and an HWIO kernel."""

_PART_BYTES = 2 * MIB
"""About how much of the larger set of images a form takes at a time."""
_MOST_UNROLLED_TAPS = 64


@dataclasses.dataclass(frozen=True)
class Form:
    face: Face
    reading: Reading
    examples: int
    """How many it takes at a time."""
    scratch_bytes: int

    def __call__(self, lhs: jax.Array, rhs: jax.Array) -> jax.Array:
        reading = self.reading
        batch = lhs.shape[reading.lhs.order[0]]
        if self.examples < batch:
            in_parts = self._summed if reading.is_kernel_gradient else self._joined
            result = in_parts(batch, *together(lhs, rhs))
        else:
            result = self._run(reading.lhs.read(lhs), reading.rhs.read(rhs))
        # Without the barrier, a pooling after it draws it into a library call with hidden buffers.
        return lax.optimization_barrier(result.astype(lhs.dtype))

    def _run(self, lhs: jax.Array, rhs: jax.Array) -> jax.Array:
        # The CPU has no 16-bit arithmetic, so XLA widens its own operands too.
        dtype = jnp.float64 if lhs.dtype == jnp.float64 else jnp.float32
        return self.reading.result.write(self.face(lhs.astype(dtype), rhs.astype(dtype)))

    def _part(self, images: jax.Array, layout: _recognition.Layout, start: Any) -> jax.Array:
        return layout.read(lax.dynamic_slice_in_dim(images, start, self.examples, layout.order[0]))

    def _joined(self, batch: int, x: jax.Array, kernel: jax.Array, zero: jax.Array) -> jax.Array:
        """The last part overlaps the one before it where the sizes do not divide."""
        reading, axis = self.reading, self.reading.result.order[0]
        kernel = reading.rhs.read(kernel)

        def part(start: Any) -> jax.Array:
            return self._run(self._part(x, reading.lhs, start), kernel).astype(x.dtype)

        def write(index: Any, y: jax.Array) -> jax.Array:
            start = jnp.minimum(index * self.examples, batch - self.examples)
            return lax.dynamic_update_slice_in_dim(y, part(start), start, axis)

        shape = list(jax.eval_shape(part, 0).shape)
        shape[axis] = batch
        return lax.fori_loop(0, -(-batch // self.examples), write, jnp.full(shape, zero, x.dtype))

    def _summed(self, batch: int, x: jax.Array, dy: jax.Array, zero: jax.Array) -> jax.Array:
        """Where the last part overlaps the one before it, the repeated examples count as zeros."""
        reading = self.reading

        def part(index: Any) -> jax.Array:
            start = jnp.minimum(index * self.examples, batch - self.examples)
            slopes = self._part(dy, reading.rhs, start)
            if batch % self.examples:
                new = start + jnp.arange(self.examples) >= index * self.examples
                slopes = jnp.where(new[:, None, None, None], slopes, 0)
            return self._run(self._part(x, reading.lhs, start), slopes)

        like = jax.eval_shape(part, 0)
        zeros = jnp.full(like.shape, zero, like.dtype)
        return lax.fori_loop(0, -(-batch // self.examples), lambda i, t: t + part(i), zeros)


def choose(params: Mapping[str, Any], lhs: Any, rhs: Any) -> Form | None:
    """The form for operands of these shapes and types, or None where XLA's own is as good."""
    same_types = lhs.dtype == rhs.dtype and params["preferred_element_type"] in (None, lhs.dtype)
    if not same_types or lhs.dtype not in (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64):
        return None
    reading = _recognition.read(params, lhs.shape, rhs.shape)
    if reading is None or min(*lhs.shape, *rhs.shape, *reading.window.output_size) < 1:
        return None
    face = _of_kernel(reading) if reading.is_kernel_gradient else _of_images(reading, rhs.shape)
    if face is None:
        return None

    first, second = reading.lhs.shape(lhs.shape), reading.rhs.shape(rhs.shape)
    result = math.prod(reading.window.output_size) * second[-1]
    if reading.is_kernel_gradient:
        other, kernel = math.prod(second[1:]), result * first[-1] // reading.groups
    else:
        other, kernel = result, math.prod(second)
    itemsize = max(lhs.dtype.itemsize, 4)
    example_bytes, kernel_bytes = itemsize * max(math.prod(first[1:]), other), itemsize * kernel
    # Each part passes over the whole kernel, so wide layers get longer parts.
    parts = math.ceil(first[0] * example_bytes / max(_PART_BYTES, 4 * kernel_bytes))
    examples = math.ceil(first[0] / parts)
    return Form(face, reading, examples, 4 * examples * example_bytes + 4 * kernel_bytes)


def _of_images(reading: Reading, rhs_shape: tuple[int, ...]) -> Face | None:
    """A convolution, or its transpose, which is also the gradient of its input."""
    window = reading.window
    if reading.groups > 1:
        alone = reading.rhs.shape(rhs_shape)[2] == 1
        few = math.prod(window.taps) <= _MOST_UNROLLED_TAPS
        return functools.partial(_taps.depthwise, window) if alone and few else None
    if max(window.rhs_dilation) > 1:
        return None
    if max(window.lhs_dilation) == 1:
        geometry = _recognition.geometry(
            window.size, window.taps, window.strides, window.edges, window.output_size
        )
        return geometry and functools.partial(_convolution.forward, geometry)
    edges = _mirrored(window.edges, window.taps)
    transposed = _recognition.geometry(
        window.output_size, window.taps, window.lhs_dilation, edges, window.size
    )
    if transposed is None or max(window.strides) > 1:
        return None
    return lambda dy, kernel: _convolution.backward(transposed, dy, _turned(kernel))


def _of_kernel(reading: Reading) -> Face:
    """The kernel's gradient. The primitive's taps are the pixels of `dy`, and its outputs taps."""
    window, taps = reading.window, reading.window.output_size
    if reading.groups == 1 and max(window.strides) == 1:
        if max(window.lhs_dilation) == 1:
            if plain := _recognition.geometry(
                window.size, taps, window.rhs_dilation, window.edges, window.taps
            ):
                return functools.partial(_convolution.kernel_gradient, plain)
        elif max(window.rhs_dilation) == 1 and (
            transposed := _recognition.geometry(
                window.taps, taps, window.lhs_dilation, _mirrored(window.edges, taps), window.size
            )
        ):
            return lambda x, dy: _turned(_convolution.kernel_gradient(transposed, dy, x))
    return functools.partial(_taps.kernel_gradient, window, reading.groups)


def _mirrored(edges: Edges, taps: tuple[int, ...]) -> Edges:
    """From the padding of a transposed convolution to that of the convolution it transposes."""
    return tuple((n - 1 - a, n - 1 - b) for n, (a, b) in zip(taps, edges, strict=True))


def _turned(kernel: jax.Array) -> jax.Array:
    """From the kernel of a convolution to that of its transpose, and back."""
    return lax.rev(kernel, (0, 1)).swapaxes(2, 3)
