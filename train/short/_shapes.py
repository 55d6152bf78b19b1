"""An example's shapes as a config key holds them: `["float32[28,28]", "int32[]"]`."""

import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from train.common._errors import InputError


def shapes_of(example: Any) -> Any:
    """The types are those that JAX computes with."""
    if isinstance(example, dict):
        if not all(isinstance(name, str) for name in example):
            raise InputError(f"An example has the keys {list(example)}. Make them strings.")
        return {name: shapes_of(part) for name, part in example.items()}
    if isinstance(example, tuple):
        return list(map(shapes_of, example))
    dtype = jax.dtypes.canonicalize_dtype(example.dtype.newbyteorder("="))
    return f"{dtype}[{','.join(map(str, np.shape(example)))}]"


def batch_of(shapes: Any, size: int) -> Any:
    if isinstance(shapes, dict):
        return {name: batch_of(part, size) for name, part in shapes.items()}
    if isinstance(shapes, list):
        return tuple(batch_of(part, size) for part in shapes)
    found = re.fullmatch(r"((?:bool|u?int|b?float|complex)\d*)\[([\d,]*)\]", str(shapes))
    if not (found and hasattr(jnp, found[1])):
        raise InputError(f"example_shapes holds {shapes!r}. Leave that key to the data.")
    lengths = map(int, filter(None, found[2].split(",")))
    return jax.ShapeDtypeStruct((size, *lengths), getattr(jnp, found[1]))
