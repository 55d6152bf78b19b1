"""What a loss returns."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from train.common._errors import InputError

SCALAR = "(scalar)"
"""The name of the term that stands for a scalar loss. It is not logged, and is never split."""
_RESERVED_NAMES = ("step", "loss", "grad_norm")
_FORMS = (
    "Return a scalar, a pair of a scalar and a dict of scalars to log, or a dict of Terms such as "
    '{"error": train.Term(errors.sum(), count=errors.size)}. A Term is one named part of the loss: '
    "a sum over the examples, and the count to divide it by."
)


@dataclass(frozen=True)
class Term:
    """One named part of a loss, worth `weight * total / count`.

    Attributes:
        total: A sum over the examples that the loss was given.
        count: What to divide it by, such as the number of tokens. It must follow from the batch
            alone: the engine takes it from the whole batch, so every split gives one gradient.
        weight: Its factor in the loss. With 0, the term is only logged.
    """

    total: Float[Array, ""]
    count: ArrayLike = 1
    weight: float = 1.0


def terms_of(result: Any, batch_size: int) -> dict[str, Term]:
    """The checked result of a loss. A scalar counts as a mean over the examples."""

    def from_mean(mean: Any, weight: float) -> Term:
        return Term(jnp.asarray(mean, jnp.float32) * batch_size, batch_size, weight)

    if isinstance(result, Mapping) and result:
        for name, term in result.items():
            _check_name(name)
            if not isinstance(term, Term):
                raise InputError(f"The loss returned {_shown(term)} under {name!r}. {_FORMS}")
            for part, value in vars(term).items():
                _check_scalar(value, f"The {part} of the loss's term {name!r}", ".sum()")
        return dict(result)
    is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)
    loss, logged = result if is_pair else (result, {})
    if isinstance(loss, int | float | np.generic):
        raise InputError(f"The loss is the constant {loss}. Compute it from the model, with JAX.")
    if not isinstance(loss, jax.Array):
        raise InputError(f"The loss returned {_shown(loss)}. {_FORMS}")
    _check_scalar(loss, "The loss", ".mean()")
    if not jnp.issubdtype(loss.dtype, jnp.floating):
        raise InputError(f"The loss is {_shown(loss)}, which has no gradient. Return a float.")
    terms = {SCALAR: from_mean(loss, 1.0)}
    for name, value in logged.items():
        _check_name(name)
        _check_scalar(value, f"The value {name!r} beside the loss", ".mean()")
        terms[name] = from_mean(jax.lax.stop_gradient(value), 0.0)
    return terms


def _check_name(name: Any) -> None:
    if not isinstance(name, str) or name in _RESERVED_NAMES:
        raise InputError(
            f"The loss cannot name a term {name!r}. Choose a name other than "
            f"{', '.join(_RESERVED_NAMES)}, which the log has already."
        )


def _check_scalar(value: Any, what: str, reduction: str) -> None:
    if not (isinstance(value, int | float) or hasattr(value, "dtype")):
        raise InputError(f"{what} is {_shown(value)}, not a number. {_FORMS}")
    if jnp.ndim(value):
        raise InputError(f"{what} is {_shown(value)}, not a scalar. Take its {reduction}.")


def _shown(value: Any) -> str:
    if value is None:
        return "None"
    if hasattr(value, "dtype"):
        return f"an array of {value.dtype} with the shape {value.shape}"
    text = f" {reprlib.repr(value)}" if isinstance(value, str | int | float) else ""
    return f"{'the' if text else 'one'} {type(value).__name__}{text}"
