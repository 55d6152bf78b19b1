"""A model's structure without its values. The engine holds the values in one flat dict."""

from typing import Any

import jax
from flax import nnx

from train.task._mistakes import checked_model
from train.task._task import Task

Variables = dict[str, Any]
"""Arrays, or their shapes, by path: `"generator/down/0/conv/kernel"`."""


class AbstractModel:
    def __init__(self, task: Task) -> None:
        self._graph, self._state = nnx.split(
            nnx.eval_shape(lambda: checked_model(task.model(nnx.Rngs(0))))
        )
        self.shapes: Variables = {
            path: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)
            for path, leaf in _flatten(self._state).items()
        }
        self._parameters = frozenset(self.select(...))
        self.has_state = len(self._parameters) < len(self.shapes)

    def select(self, parameters: nnx.filterlib.Filter) -> list[str]:
        """The paths of the parameters that an NNX filter selects."""
        return list(_flatten(nnx.filter_state(self._state, nnx.All(nnx.Param, parameters))))

    def build(self, variables: Variables) -> nnx.Module:
        leaves = [variables[path] for path in self.shapes]
        return nnx.merge(self._graph, jax.tree.unflatten(jax.tree.structure(self._state), leaves))

    def parameters(self, variables: Variables) -> Variables:
        return {path: value for path, value in variables.items() if path in self._parameters}

    def state(self, variables: Variables) -> Variables:
        return {path: value for path, value in variables.items() if path not in self._parameters}

    def changes(self, model: nnx.Module, before: Variables) -> Variables:
        """What running `model` overwrote, such as running statistics."""
        if not self.has_state:
            return {}
        return {
            path: value
            for path, value in variables_of(model).items()
            if path not in self._parameters and value is not before[path]
        }

    def parameter_counts(self) -> dict[str, int]:
        """The number of parameters under each top-level attribute of the model."""
        counts: dict[str, int] = {}
        for path in self.select(...):
            network = path.split("/")[0]
            counts[network] = counts.get(network, 0) + self.shapes[path].size
        return counts


def variables_of(model: nnx.Module) -> Variables:
    return _flatten(nnx.state(model))


def by_path(tree: Any) -> Variables:
    """The leaves of a pytree, in order, under names that do not depend on its container types."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _flatten(state: nnx.State[Any, Any]) -> Variables:
    return by_path(nnx.to_pure_dict(state))
