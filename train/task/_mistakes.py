"""Names what is wrong with a user's model, stages or batch shapes, before any is traced."""

import inspect
from collections.abc import Sequence
from typing import Any

import jax
from flax import nnx

from train.common._errors import InputError
from train.task._batches import describe
from train.task._chunks import leading_size
from train.task._task import Group, Phase, Stage

_OTHER_LIBRARIES = {"flax.linen": "Linen", "equinox": "Equinox", "haiku": "Haiku"}


def refuse_other_library(model: Any) -> None:
    """`model` is a module or its class."""
    for base in (model if isinstance(model, type) else type(model)).__mro__:
        for package, library in _OTHER_LIBRARIES.items():
            if base.__module__.startswith(f"{package}."):
                raise InputError(
                    f"The model is written in {library}, and the trainer takes Flax NNX modules. "
                    "Keep your own training loop, and put its step under a memory limit with "
                    'snugfit.jit(step, memory_limit="2GiB"), which takes any JAX function.'
                )


def checked_model(model: Any) -> nnx.Module:
    refuse_other_library(model)
    if not isinstance(model, nnx.Module):
        raise InputError(
            f"The model is one {type(model).__name__}. Build and return one nnx.Module that holds "
            "every network. For other models, put your own step under snugfit.jit."
        )
    return model


def checked_shapes(shapes: Any) -> Sequence[Any]:
    form = "Return a list such as [{'x': jax.ShapeDtypeStruct((batch_size, 2), np.float32)}]."
    if not (isinstance(shapes, list | tuple) and shapes):
        raise InputError(f"batch_shapes() gave {describe(shapes)}, not a list of batches. {form}")
    for batch in shapes:
        if not all(hasattr(leaf, "dtype") for leaf in jax.tree.leaves(batch)):
            raise InputError(f"batch_shapes() holds {describe(batch)}, not arrays' shapes. {form}")
        try:
            leading_size(batch)
        except ValueError:
            raise InputError(
                f"batch_shapes() holds {describe(batch)}. Make the batch size the first axis of "
                "every array."
            ) from None
    return shapes


def checked_stages(stages: Any) -> list[Stage]:
    _check_list(stages, Stage, "stages()")
    starts = [stage.start for stage in stages]
    if starts[:1] != [0] or starts != sorted(set(starts)):
        raise InputError(f"Stages must start at 0 and then at rising steps, not at {starts}.")
    if len({stage.name for stage in stages}) < len(stages):
        raise InputError("Two stages have the same name. Give each its own.")
    for stage in stages:
        _check_list(stage.phases, Phase, f"The phases of the stage {stage.name!r}")
        for phase in stage.phases:
            _check_list(phase.groups, Group, f"A phase's groups in the stage {stage.name!r}")
            _check_loss(phase.loss)
        groups = [group for phase in stage.phases for group in phase.groups]
        if len({group.name for group in groups}) < len(groups):
            raise InputError(f"The groups of the stage {stage.name!r} need distinct names.")
        for group in groups:
            if not is_optimizer(group.optimizer):
                raise InputError(
                    f"The optimiser of the group {group.name!r} is one "
                    f"{type(group.optimizer).__name__}. Give an Optax transformation, such as "
                    "optax.adam(1e-3)."
                )
    return list(stages)


def is_optimizer(optimizer: Any) -> bool:
    return hasattr(optimizer, "init") and hasattr(optimizer, "update")


def _check_list(items: Any, kind: type, what: str) -> None:
    if not (isinstance(items, Sequence) and all(isinstance(item, kind) for item in items)):
        raise InputError(
            f"{what} must be a list of train.{kind.__name__}. Wrap a single one in []."
        )


def _check_loss(loss: Any) -> None:
    try:
        inspect.signature(loss, follow_wrapped=False).bind(None, None, None)
    except ValueError:
        pass  # It has no signature to read.
    except TypeError as error:
        raise InputError(
            f"A phase's loss cannot be called ({error}). Write it as loss(model, batch, context)."
        ) from None
