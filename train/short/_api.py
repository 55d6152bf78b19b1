"""`make_config`, which checks the user's parts and makes a Config of them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import optax
from flax import nnx

from train.common._errors import InputError
from train.short._functions import Function
from train.short._task import Parts, ShortConfig
from train.task._config import Config, nearest_key, with_values
from train.task._examples import EPOCHS, is_in_python, is_reader, splits_of
from train.task._mistakes import is_optimizer, refuse_other_library

_KEY_TYPES = (bool, int, float, str)


def make_config(
    model: Callable[..., nnx.Module] | nnx.Module,
    loss: Callable[..., Any],
    optimizer: Callable[..., optax.GradientTransformation] | optax.GradientTransformation,
    data: Any = None,
    *,
    validation: Any = None,
    augment: Callable[[Any, np.random.Generator], Any] | None = None,
    predict: Callable[..., Any] | None = None,
    epochs: float = EPOCHS,
    steps: int | None = None,
    independent_examples: bool = False,
    callbacks: Sequence[Any] = (),
    **keys: Any,
) -> Config:
    """Makes a Config from a model, a loss, an optimiser and data, for `fit` or a config file.

    Each of the functions `model`, `loss`, `optimizer` and `predict` receives the config keys that
    its parameters name. `loss` and `predict` may also name `context`.

    Args:
        model: An NNX class, or a function that builds the module from `rngs`. A module that is
            already built gives its weights to start from, and is left as it is.
        loss: `loss(model, batch)`, which returns a scalar, a scalar and a dict of scalars to log,
            or a dict of `Term`s.
        optimizer: A function of `learning_rate`, such as `optax.adam`, or an Optax transformation.
        data: An array, a tuple or dict of arrays, or anything with a length and an index. It may
            be a mapping of `train`, `validation` and `test` to these, or a function that gives
            any of them from the path in `--data`. `fit` can be given the data instead.
        validation: The examples for `val_loss`, where `data` is the training examples themselves.
        augment: `augment(example, rng)`, with a NumPy generator, for each training example.
        predict: `predict(model, inputs)`, for a batch. The default is `model(inputs)`.
        epochs: How long a run is, unless `steps` or `fit` says.
        steps: The step at which a run stops, unless `fit` says.
        independent_examples: Declares that no example's loss depends on its neighbours, which
            allows microbatches for a loss that returns `Term`s.
        callbacks: Such as `[train.EarlyStopping()]`.
        **keys: Values for the keys of `Config`, and keys of your own, such as `width=256`. The
            default `batch_size` is 32.

    Returns:
        The config. Its key `example_shapes` is set by the data.

    Raises:
        InputError: A part has the wrong form, or a key is not used by any function.
    """
    built = model.func if isinstance(model, functools.partial) else model
    refuse_other_library(built)
    if not (epochs > 0 and (steps is None or steps > 0)):
        raise InputError("Give make_config a number of epochs or of steps that is above 0.")
    common = [field.name for field in dataclasses.fields(ShortConfig)]
    own = {key: value for key, value in keys.items() if key not in common}
    offered, on_batches = [*common, *own], [*common, *own, "context"]
    parts = Parts(
        model=model
        if isinstance(model, nnx.Module)
        else Function(model, "model(rngs)", offered, main="rngs"),
        loss=Function(loss, "loss(model, batch)", on_batches, leading=2),
        optimizer=optimizer
        if is_optimizer(optimizer)
        else Function(optimizer, "optimizer(learning_rate)", offered, main="learning_rate"),
        predict=Function(predict or _call, "predict(model, inputs)", on_batches, leading=2),
        data=_with_validation(data, validation),
        augment=augment,
        epochs=epochs,
        steps=steps,
        independent_examples=independent_examples,
        callbacks=callbacks,
    )
    name = getattr(built, "__name__", type(built).__name__)
    config = dataclasses.make_dataclass(
        name if name.isidentifier() else "model",
        [_field(key, value) for key, value in own.items()],
        bases=(ShortConfig,),
        namespace={"parts": parts, "loss_keys": [key for key in own if key in parts.loss.takes]},
        frozen=True,
        kw_only=True,
    )()
    _refuse_unused(own, parts, common)
    return with_values(config, keys)


def _call(model: Any, inputs: Any) -> Any:
    return model(inputs)


def _with_validation(data: Any, validation: Any) -> Any:
    if any(each is not None and not is_in_python(each) for each in (data, validation)):
        raise InputError(
            "make_config takes the examples, not their path. Give it a function that reads them "
            "from a path, and name that with --data."
        )
    if validation is None:
        return data
    if data is None or is_reader(data) or "validation" in (splits := splits_of(data)):
        raise InputError(
            "validation= goes only beside the training examples themselves. Otherwise make it "
            'part of the data, as in {"train": ..., "validation": ...}.'
        )
    return splits | {"validation": validation}


def _field(key: str, value: Any) -> tuple[str, Any, Any]:
    """Its default's type is its rule, by which the text of a flag is converted."""
    if hasattr(ShortConfig, key) or key in ("parts", "rngs", "context"):
        raise InputError(f"{key!r} cannot be a config key. Choose another name.")
    if value is None:
        return key, int | float | None, None
    is_list = isinstance(value, list | tuple)
    items = [x.item() if isinstance(x, np.generic) else x for x in (value if is_list else [value])]
    if len(kinds := set(map(type, items))) == 1 and (kind := kinds.pop()) in _KEY_TYPES:
        return (key, tuple[kind, ...], tuple(items)) if is_list else (key, kind, items[0])  # type: ignore[valid-type]
    raise InputError(
        f"The config key {key!r} must be a number, a string, a bool, or a list of one of these. "
        "Bind any other value to its function with functools.partial."
    )


def _refuse_unused(own: Mapping[str, Any], parts: Parts, common: list[str]) -> None:
    functions = [part for part in vars(parts).values() if isinstance(part, Function)]
    for key in own:
        if not any(key in function.takes for function in functions):
            nearest = nearest_key(None, Config.other_names.get(key, key), common)
            remedy = f"Did you mean {nearest!r}?" if nearest else "Add one, or leave the key out."
            raise InputError(f"No function has a parameter for the config key {key!r}. {remedy}")
