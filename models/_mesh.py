"""The devices that the program being traced is for, as JAX's current mesh describes them."""

import jax

EXAMPLES, ROWS = "examples", "rows"


def platform() -> str:
    """With `report --target`, this is not the platform that Python runs on."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return jax.default_backend() if device is None else device.platform


def shares(axis: str) -> int:
    """Into how many shares the batch, or the rows of each image, are split."""
    return int(jax.sharding.get_abstract_mesh().shape.get(axis, 1))
