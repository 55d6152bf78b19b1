"""Where a layout puts the weights, the optimiser's state and a batch.

A program is always written for the whole batch and the whole weights. This module only tells XLA
where arrays lie, so no layout can change the maths, and batch norm sees the whole batch.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import Mesh

from train.memory._chunks import EXAMPLES, ROWS, leading_size
from train.memory._plan import Layout
from train.memory._slots import Slot

Arrays = dict[str, Any]
_GATHERED = "gathered weight"


@dataclass(frozen=True)
class Placement:
    devices: tuple[Any, ...]
    layout: Layout = field(default_factory=Layout)
    split_axes: Mapping[str, int] = field(default_factory=dict)
    """By path, the axis of each weight that its layer sums over where it lies."""
    bands: int = 1
    """How many devices share one image."""

    @functools.cached_property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices).reshape(-1, self.bands), (EXAMPLES, ROWS))

    @property
    def shards_optimizer(self) -> bool:
        return self.layout.sharding not in ("none", "data")

    @property
    def shards_weights(self) -> bool:
        return self.layout.sharding in ("weights", "layers")

    def for_batch(self, batch: Any) -> "Placement":
        """Devices that would get no example share the images, if there are any."""
        count, size = len(self.devices), leading_size(batch)
        if size >= count or not any(leaf.ndim == 4 for leaf in jax.tree.leaves(batch)):
            return self
        groups = max(n for n in range(1, size + 1) if count % n == 0)
        return dataclasses.replace(self, bands=count // groups)

    def batch(self, shapes: Any) -> Any:
        def slot(leaf: Any) -> Slot:
            axes = ((EXAMPLES,), (ROWS,)) if leaf.ndim == 4 else ((EXAMPLES,),)
            return Slot(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype), self.mesh, axes)

        return jax.tree.map(slot, shapes)

    def variables(self, shapes: Arrays) -> dict[str, Slot]:
        return {path: self._slot(path, x, self.shards_weights) for path, x in shapes.items()}

    def gradients(self, shapes: Arrays) -> dict[str, Slot]:
        return {path: self._slot(path, x, self.shards_optimizer) for path, x in shapes.items()}

    def optimizers(self, shapes: Any, variables: Arrays) -> Any:
        """An array with the name and the shape of a weight is split as its gradient is."""

        def slot(keys: Any, leaf: Any) -> Slot:
            path = jax.tree_util.keystr(keys[-1:], simple=True)
            mirrors = path in variables and variables[path].shape == leaf.shape
            found = self._slot(path if mirrors else "", leaf, self.shards_optimizer)
            on_host = self.layout.offload_optimizer and leaf.ndim > 1
            return dataclasses.replace(found, on_host=on_host)

        return jax.tree.map_with_path(slot, shapes)

    def gather(self, variables: Arrays) -> Arrays:
        """The weights as a model uses them: whole, except for those of split layers."""

        def whole(path: str, array: jax.Array) -> jax.Array:
            if path in self.split_axes or not self._slot(path, array, self.shards_weights).axes:
                return array
            return checkpoint_name(self._slot(path, array, False).pin(array), _GATHERED)

        return {path: whole(path, array) for path, array in variables.items()}

    def regathering(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, whose gradient gathers each weight again instead of keeping it."""
        if not self.shards_weights:
            return function
        policy = jax.checkpoint_policies.save_anything_except_these_names(_GATHERED)
        return jax.checkpoint(function, policy=policy)

    def scatter(self, gradients: Arrays) -> Arrays:
        return {path: slot.pin(gradients[path]) for path, slot in self.gradients(gradients).items()}

    def _slot(self, path: str, array: Any, sharded: bool) -> Slot:
        """Vectors are too small to be worth a collective."""
        axis = self.split_axes.get(path)
        matrix = array.ndim > 1 and array.size and jnp.issubdtype(array.dtype, jnp.floating)
        if axis is None and matrix:
            count, shape = len(self.devices), array.shape
            axis = min(range(array.ndim), key=lambda i: -shape[i] % count / shape[i])
        axes = (*[()] * axis, (EXAMPLES, ROWS)) if sharded and axis is not None else ()
        return Slot(array.shape, array.dtype, self.mesh, axes)
