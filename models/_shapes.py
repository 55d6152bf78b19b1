"""The variables of a network that has not been built."""

from collections.abc import Callable

from flax import nnx


def variable_shapes(build: Callable[[nnx.Rngs], nnx.Module]) -> dict[str, tuple[int, ...]]:
    """By path, such as `"encoder/fc7/kernel"`."""
    state = nnx.state(nnx.eval_shape(lambda: build(nnx.Rngs(0))))
    return {"/".join(map(str, path)): value.shape for path, value in nnx.to_flat_state(state)}
