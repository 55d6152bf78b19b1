"""Reads a `conv_general_dilated` as one face of a convolution of NHWC images.

JAX writes a convolution and both its gradients with that one primitive, and only the parameters
tell them apart. Every reading here is an identity, so a wrong guess can cost time but never changes
a result. A signal is read as an image of one row.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from snugfit._cpu._convolution import Edges, Geometry


class Layout(NamedTuple):
    """The order of an array's axes that gives NHWC for images, and HWIO for a kernel."""

    order: tuple[int, ...]
    row_axis: int
    """Where a signal gains its axis of one row: 1 for images and 0 for a kernel."""

    @property
    def moves(self) -> bool:
        return self.order != tuple(sorted(self.order))

    def shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        sides = [shape[axis] for axis in self.order]
        if len(sides) == 3:
            sides.insert(self.row_axis, 1)
        return tuple(sides)

    def read(self, array: jax.Array) -> jax.Array:
        return array.transpose(self.order).reshape(self.shape(array.shape))

    def write(self, array: jax.Array) -> jax.Array:
        array = array.squeeze(self.row_axis) if len(self.order) == 3 else array
        return array.transpose(np.argsort(self.order).tolist())


class Window(NamedTuple):
    """The primitive's own parameters, for two spatial axes, or three for a volume."""

    size: tuple[int, ...]
    taps: tuple[int, ...]
    strides: tuple[int, ...]
    edges: Edges
    lhs_dilation: tuple[int, ...]
    rhs_dilation: tuple[int, ...]

    @property
    def output_size(self) -> tuple[int, ...]:
        return tuple(
            ((side - 1) * spread + sum(edge) - (taps - 1) * gap) // stride + 1
            for side, taps, stride, edge, spread, gap in zip(*self, strict=True)
        )


class Reading(NamedTuple):
    window: Window
    is_kernel_gradient: bool
    """Whether the operands are two sets of images, whose examples are summed over."""
    groups: int
    lhs: Layout
    rhs: Layout
    result: Layout


def read(
    params: Mapping[str, Any], lhs_shape: Sequence[int], rhs_shape: Sequence[int]
) -> Reading | None:
    """None beyond three spatial axes, and for groups that no single convolution's faces have."""
    if len(lhs_shape) not in (3, 4, 5):
        return None
    lhs_spec, rhs_spec, out_spec = params["dimension_numbers"]
    lift = (1,) * (4 - len(lhs_shape))
    window = Window(
        (*lift, *(lhs_shape[axis] for axis in lhs_spec[2:])),
        (*lift, *(rhs_shape[axis] for axis in rhs_spec[2:])),
        (*lift, *params["window_strides"]),
        (*[(0, 0)] * len(lift), *((int(a), int(b)) for a, b in params["padding"])),
        (*lift, *params["lhs_dilation"]),
        (*lift, *params["rhs_dilation"]),
    )
    # Images have their examples before their channels. A kernel's gradient sums over the examples,
    # so the primitive calls them its features, and those come first.
    if lhs_spec[1] < lhs_spec[0]:
        if params["feature_group_count"] > 1:
            return None
        x, dy = (Layout((spec[1], *spec[2:], spec[0]), 1) for spec in (lhs_spec, rhs_spec))
        kernel = Layout((*out_spec[2:], *out_spec[:2]), 0)
        return Reading(window, True, params["batch_group_count"], x, dy, kernel)
    if params["batch_group_count"] > 1:
        return None
    x, y = (Layout((spec[0], *spec[2:], spec[1]), 1) for spec in (lhs_spec, out_spec))
    kernel = Layout((*rhs_spec[2:], rhs_spec[1], rhs_spec[0]), 0)
    return Reading(window, False, params["feature_group_count"], x, kernel, y)


def geometry(
    size: tuple[int, ...],
    taps: tuple[int, ...],
    strides: tuple[int, ...],
    edges: Edges,
    output_size: tuple[int, ...],
) -> Geometry | None:
    """The geometry of a convolution with these sizes, or None if the tuned forms have none."""
    # A negative edge at the end only says that no patch reaches the last pixels.
    edges = tuple((before, max(after, 0)) for before, after in edges)
    found = Geometry.with_edges(size, taps, max(strides), edges)
    # A stride means nothing along an axis that has room for one patch only.
    alike = all(s == found.stride or n == 1 for s, n in zip(strides, output_size, strict=True))
    return found if alike and found.padding >= 0 and found.output_size == output_size else None
