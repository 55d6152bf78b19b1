"""Chooses the form in which the CPU runs a `conv_general_dilated`.

XLA's fast convolution needs NHWC images and an HWIO kernel. It transposes other layouts itself only
outside loops, and inside one it falls back on code that is ten times slower. So even the
convolutions that XLA runs best are given to it in that layout.

Most forms make padded or transposed copies of their images. They take a few examples at a time, so
those copies stay small however large the batch is.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from snugfit._cpu import _convolution, _recognition, _taps
from snugfit._cpu._convolution import Edges, Geometry
from snugfit._cpu._matmul import together
from snugfit._cpu._recognition import Reading, Window
from snugfit._sizes import MIB

Face = Callable[[jax.Array, jax.Array], jax.Array]
"""A convolution or one of its gradients, for NHWC images and an HWIO kernel."""

_PART_BYTES = 2 * MIB
"""About how much of the larger set of images a form takes at a time."""
_MOST_PART_BYTES = 8 * MIB
_VECTOR_EXAMPLES = 8
"""XLA's kernel gradient reads the examples as vectors, so it is fast for multiples of this many."""
_MOST_UNROLLED_TAPS = 64
_MOST_SPREAD_TAPS = 9
"""XLA's transposed convolution holds a copy of its images for each tap, which no analysis shows."""


@dataclasses.dataclass(frozen=True)
class Form:
    face: Face
    reading: Reading
    examples: int
    """How many it takes at a time."""
    scratch_bytes: int
    turns: bool = False
    """Whether the face takes or gives the kernel of the transposed convolution."""
    reversed_axes: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())
    """Those of the second operand, and those of the result."""

    def __call__(self, lhs: jax.Array, rhs: jax.Array) -> jax.Array:
        """A kernel is rearranged in one place, outside any loop."""
        reading = self.reading
        batch = lhs.shape[reading.lhs.order[0]]
        if self.examples < batch:
            lhs, rhs, zero = together(lhs, rhs)
        if reading.is_kernel_gradient:
            rhs = lax.rev(rhs, self.reversed_axes[0])
            if self.examples < batch:
                kernel = self._summed(batch, lhs, rhs, zero)
            else:
                kernel = self._run(reading.lhs.read(lhs), reading.rhs.read(rhs))
            result = reading.result.write(self._oriented(kernel, self.reversed_axes[1]))
        else:
            kernel = self._oriented(reading.rhs.read(rhs), self.reversed_axes[0])
            if self.examples < batch:
                result = self._joined(batch, lhs, kernel, zero)
            else:
                result = reading.result.write(self._run(reading.lhs.read(lhs), kernel))
            result = lax.rev(result, self.reversed_axes[1])
        # Without the barrier, a pooling after it draws it into a library call with hidden buffers.
        return lax.optimization_barrier(result.astype(lhs.dtype))

    def _oriented(self, kernel: jax.Array, reversed_axes: tuple[int, ...]) -> jax.Array:
        """A transpose's kernel is reversed too. XLA would not see that two reversals cancel."""
        if self.turns != bool(reversed_axes):
            kernel = lax.rev(kernel, range(kernel.ndim - 2))
        return kernel.swapaxes(2, 3) if self.turns else kernel

    def _run(self, lhs: jax.Array, rhs: jax.Array) -> jax.Array:
        # The CPU has no 16-bit arithmetic, so XLA widens its own operands too.
        dtype = jnp.float64 if lhs.dtype == jnp.float64 else jnp.float32
        return self.face(lhs.astype(dtype), rhs.astype(dtype))

    def _part(self, images: jax.Array, layout: _recognition.Layout, start: Any) -> jax.Array:
        return layout.read(lax.dynamic_slice_in_dim(images, start, self.examples, layout.order[0]))

    def _joined(self, batch: int, x: jax.Array, kernel: jax.Array, zero: jax.Array) -> jax.Array:
        """The last part overlaps the one before it where the sizes do not divide."""
        reading, axis = self.reading, self.reading.result.order[0]

        def part(start: Any) -> jax.Array:
            y = self._run(self._part(x, reading.lhs, start), kernel)
            return reading.result.write(y).astype(x.dtype)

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
                slopes = jnp.where(jnp.expand_dims(new, range(1, slopes.ndim)), slopes, 0)
            return self._run(self._part(x, reading.lhs, start), slopes)

        like = jax.eval_shape(part, 0)
        zeros = jnp.full(like.shape, zero, like.dtype)
        return lax.fori_loop(0, -(-batch // self.examples), lambda i, t: t + part(i), zeros)


def choose(params: Mapping[str, Any], lhs: Any, rhs: Any) -> Form | None:
    """The form for operands of these shapes and types, or None to keep the primitive."""
    same_types = lhs.dtype == rhs.dtype and params["preferred_element_type"] in (None, lhs.dtype)
    if not same_types or lhs.dtype not in (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64):
        return None
    reading = _recognition.read(params, lhs.shape, rhs.shape)
    if reading is None or min(*lhs.shape, *rhs.shape, *reading.window.output_size) < 1:
        return None

    first, second = reading.lhs.shape(lhs.shape), reading.rhs.shape(rhs.shape)
    result = math.prod(reading.window.output_size) * second[-1]
    if reading.is_kernel_gradient:
        other, kernel = math.prod(second[1:]), result * first[-1] // reading.groups
    else:
        other, kernel = result, math.prod(second)
    itemsize = max(lhs.dtype.itemsize, 4)
    sizes = _Sizes(first[0], itemsize * max(math.prod(first[1:]), other), itemsize * kernel)
    form = (_of_kernel if reading.is_kernel_gradient else _of_images)(reading, sizes, lhs, rhs)
    _, rhs_spec, out_spec = params["dimension_numbers"]
    of_rhs = rhs_spec[2:] if params.get("reverses_rhs") else ()
    of_result = out_spec[2:] if params.get("reverses_result") else ()
    return form and dataclasses.replace(form, reversed_axes=(of_rhs, of_result))


class _Sizes(NamedTuple):
    batch: int
    example_bytes: int
    """Of the larger of the two sets of images."""
    kernel_bytes: int

    @property
    def examples(self) -> int:
        """How many make a part. Each part passes over the kernel, so wide layers get more."""
        parts = self.batch * self.example_bytes / max(_PART_BYTES, 4 * self.kernel_bytes)
        return math.ceil(self.batch / math.ceil(parts))

    def form(self, face: Face, reading: Reading, copies: int, examples: int = 0) -> Form:
        """The form of a face that holds about so many `copies` of a part and of the kernel."""
        examples = examples or self.examples
        # In one part, and with fewer pixels than the kernel has numbers, it is used where it lies.
        in_place = examples >= self.batch and examples * self.example_bytes < self.kernel_bytes / 4
        scratch_bytes = copies * (
            examples * self.example_bytes + self.kernel_bytes * (not in_place)
        )
        return Form(face, reading, examples, scratch_bytes)


def _of_images(reading: Reading, sizes: _Sizes, lhs: Any, rhs: Any) -> Form:
    """A convolution, or its transpose, which is also the gradient of its input."""
    window, (*_, inputs, outputs) = reading.window, reading.rhs.shape(rhs.shape)
    taps, spread = math.prod(window.taps), max(window.lhs_dilation) > 1
    flat = len(window.size) == 2
    if flat and reading.groups > 1 and inputs == 1 and taps <= _MOST_UNROLLED_TAPS:
        return sizes.form(functools.partial(_taps.depthwise, window), reading, 2)

    plain = flat and reading.groups == 1 and max(window.rhs_dilation) == 1
    if plain and not spread:
        geometry = _recognition.geometry(
            window.size, window.taps, window.strides, window.edges, window.output_size
        )
        if geometry and _by_winograd(geometry, sizes, inputs, outputs):
            return sizes.form(functools.partial(_convolution.forward, geometry), reading, 6)
        if geometry and _exchanges(window):
            return sizes.form(functools.partial(_convolution.forward, geometry), reading, 2)
    elif plain and max(window.strides) == 1 and (taps > _MOST_SPREAD_TAPS or _exchanges(window)):
        edges = _mirrored(window.edges, window.taps)
        if transposed := _recognition.geometry(
            window.output_size, window.taps, window.lhs_dilation, edges, window.size
        ):
            form = sizes.form(functools.partial(_convolution.backward, transposed), reading, 2)
            if _convolution.has_long_rows(
                transposed, outputs
            ):  # It reads the kernel where it lies.
                form = dataclasses.replace(form, scratch_bytes=form.examples * sizes.example_bytes)
            return dataclasses.replace(form, turns=True)

    native = functools.partial(_native, window, reading.groups)
    if spread or reading.lhs.moves or reading.result.moves or lhs.dtype.itemsize < 4:
        return sizes.form(native, reading, 2)
    return Form(native, reading, sizes.batch, sizes.kernel_bytes * reading.rhs.moves)


def _of_kernel(reading: Reading, sizes: _Sizes, lhs: Any, rhs: Any) -> Form | None:
    """The kernel's gradient. The primitive's taps are the pixels of `dy`, and its outputs taps."""
    window, taps = reading.window, reading.window.output_size
    by_taps = functools.partial(_taps.kernel_gradient, window, reading.groups)
    native = functools.partial(_native_kernel_gradient, window)
    if len(window.size) > 2:
        return sizes.form(native, reading, 2) if reading.groups == 1 else None
    if reading.groups > 1:
        return sizes.form(by_taps, reading, 3)

    if max(window.lhs_dilation) > 1:
        edges = _mirrored(window.edges, taps)
        transposed = _recognition.geometry(
            window.taps, taps, window.lhs_dilation, edges, window.size
        )
        if transposed and max(*window.strides, *window.rhs_dilation) == 1:
            form = sizes.form(
                lambda x, dy: _convolution.kernel_gradient(transposed, dy, x), reading, 4
            )
            return dataclasses.replace(form, turns=True)
        return sizes.form(by_taps, reading, 3)

    geometry = None
    if max(window.strides) == 1:
        geometry = _recognition.geometry(
            window.size, taps, window.rhs_dilation, window.edges, window.taps
        )
    channels = reading.lhs.shape(lhs.shape)[-1], reading.rhs.shape(rhs.shape)[-1]
    if geometry and _by_winograd(geometry, sizes, *channels):
        return sizes.form(functools.partial(_convolution.kernel_gradient, geometry), reading, 6)
    vectors = min(sizes.batch, _MOST_PART_BYTES // sizes.example_bytes) // _VECTOR_EXAMPLES
    if vectors and math.prod(taps) > 1 and not _exchanges(window):
        return sizes.form(native, reading, 2, max(vectors * _VECTOR_EXAMPLES, sizes.examples))
    if geometry:
        return sizes.form(functools.partial(_convolution.kernel_gradient, geometry), reading, 4)
    return sizes.form(by_taps, reading, 3)


def _native(window: Window, groups: int, images: jax.Array, kernel: jax.Array) -> jax.Array:
    sides = "DHW"[-len(window.size) :]
    layout = (f"N{sides}C", f"{sides}IO", f"N{sides}C")
    # With a negative edge at the start, XLA can read outside its images (seen with jax 0.10).
    pairs = list(zip(window.edges, window.lhs_dilation, strict=True))
    skipped = [max(0, -before) * (spread == 1) for (before, _), spread in pairs]
    edges = [(before + n, after) for (before, after), n in zip(window.edges, skipped, strict=True)]
    if any(skipped):
        images = lax.slice(images, (0, *skipped, 0), images.shape)
    return lax.conv_general_dilated(
        images,
        kernel,
        window.strides,
        edges,
        window.lhs_dilation,
        window.rhs_dilation,
        layout,
        groups,
    )


def _native_kernel_gradient(window: Window, x: jax.Array, dy: jax.Array) -> jax.Array:
    return jnp.moveaxis(_native(window, 1, x.swapaxes(0, -1), jnp.moveaxis(dy, 0, -2)), 0, -2)


def _exchanges(window: Window) -> bool:
    """Whether XLA would exchange the operands, which can take a thousand times longer."""
    return math.prod(window.size) < math.prod(window.taps)


def _by_winograd(geometry: Geometry, sizes: _Sizes, inputs: int, outputs: int) -> bool:
    part = jax.ShapeDtypeStruct((sizes.examples, *geometry.size, inputs), jnp.float32)
    return _convolution.by_winograd(geometry, part, outputs)


def _mirrored(edges: Edges, taps: tuple[int, ...]) -> Edges:
    """From the padding of a transposed convolution to that of the convolution it transposes."""
    return tuple((n - 1 - a, n - 1 - b) for n, (a, b) in zip(taps, edges, strict=True))
