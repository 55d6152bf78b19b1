"""Joins examples into batches, and holds batches to the shapes that were planned."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from train.common._errors import InputError

_MOST_SHOWN = 3


def stack(examples: Sequence[Any]) -> Any:
    """Pytrees of arrays as one, with the examples on a new first axis."""
    try:
        return jax.tree.map(lambda *leaves: np.stack(leaves), *examples)
    except (ValueError, TypeError):
        forms = list(dict.fromkeys(map(describe, examples)))
        raise InputError(
            f"Examples cannot be joined into a batch: {' and '.join(forms[:2])} differ. Pad, crop "
            "or resize them to one shape, or give a Task's Data a collate function."
        ) from None


def repeated(example: Any, size: int) -> Any:
    """What `stack` gives for so many copies of one example, without the memory."""
    return jax.tree.map(lambda x: np.broadcast_to(x, (size, *np.shape(x))), example)


def find_shape(batch: Any, planned: Sequence[Any]) -> int | None:
    """The place among `planned` of the batch's structure and shapes."""
    for place, shapes in enumerate(planned):
        try:
            same = jax.tree.map(lambda wanted, x: np.shape(x) == wanted.shape, shapes, batch)
        except ValueError:
            continue  # It has another structure.
        if jax.tree.all(same):
            return place
    return None


def check_batch(batch: Any, planned: Sequence[Any], what: str = "A batch") -> int:
    """As `find_shape`, but refuses other shapes, and values that the planned types cannot hold."""
    if (place := find_shape(batch, planned)) is None:
        shown = [*map(describe, planned[:_MOST_SHOWN]), *["others"] * (len(planned) > _MOST_SHOWN)]
        raise InputError(
            f"{what} is {describe(batch)}, but the model was planned for {' or '.join(shown)}. "
            "Give every example that form, or change the task's batch_shapes()."
        )

    def check(path: Any, wanted: Any, given: Any) -> None:
        if getattr(given, "dtype", None) == wanted.dtype:
            return
        if problem := _type_problem(np.asarray(given), wanted.dtype):
            name = f" in {jax.tree_util.keystr(path)}" if path else ""
            raise InputError(
                f"{what} holds {problem}{name}, but the model was planned for {wanted.dtype}. "
                "Convert the examples, or change the type in the task's batch_shapes()."
            )

    jax.tree.map_with_path(check, planned[place], batch)
    return place


def describe(batch: Any) -> str:
    """Such as `{'x': float32[8,2], 'y': int32[8]}`."""
    return repr(jax.tree.map(_Described, batch))


class _Described:
    def __init__(self, leaf: Any) -> None:
        self._leaf = leaf

    def __repr__(self) -> str:
        leaf = self._leaf
        if not hasattr(leaf, "dtype"):
            return type(leaf).__name__
        return f"{leaf.dtype}[{','.join(map(str, leaf.shape))}]"


def is_numeric(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.number)) or dtype == np.bool_


def _type_problem(values: np.ndarray, wanted: Any) -> str | None:
    if not is_numeric(values.dtype):
        return "text" if values.dtype.kind in "US" else "objects that are no numbers"
    if values.dtype.kind == "c" and np.dtype(wanted).kind != "c":
        return "complex numbers"
    if jnp.issubdtype(wanted, jnp.inexact):
        return None
    if jnp.issubdtype(values.dtype, jnp.inexact):
        return f"{values.dtype} values"
    changed = values.astype(jax.dtypes.canonicalize_dtype(wanted)) != values
    return f"the number {values[changed][0]}" if changed.any() else None
