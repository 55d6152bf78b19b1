"""The Config and the Task behind `make_config`."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from train.common._errors import InputError
from train.short._functions import Function
from train.short._prediction import predictor_of
from train.short._shapes import batch_of, shapes_of
from train.step._model import variables_of
from train.task._config import BatchSize, Config
from train.task._examples import GivenExamples, as_arrays, is_reader, splits_of
from train.task._task import (
    Batch,
    Context,
    Data,
    Group,
    Phase,
    Prediction,
    Predictor,
    Run,
    Stage,
    Task,
)
from train.weights._weights import is_key


@dataclass(frozen=True)
class Parts:
    """What the user gave. `make_config` describes each."""

    model: Function | nnx.Module
    loss: Function
    optimizer: Function | optax.GradientTransformation
    predict: Function
    data: Any
    augment: Callable[[Any, np.random.Generator], Any] | None
    epochs: float
    steps: int | None
    independent_examples: bool
    callbacks: Sequence[Any]

    def splits(self, source: str | None) -> dict[str, Any]:
        reads = is_reader(self.data)
        parameters = list(inspect.signature(self.data).parameters.values()) if reads else []
        if source is not None and not parameters:
            raise InputError(
                f"This config cannot read {source}. Leave out --data, or give make_config a "
                "function of the path as its data."
            )
        if source is not None:
            return splits_of(self.data(source))
        needed = [p for p in parameters[:1] if p.default is p.empty]
        if needed or self.data is None:
            raise InputError("This config has no data of its own. Give it --data, or data=.")
        return splits_of(self.data() if reads else self.data)

    def opened(self, splits: Mapping[str, Any], batch_size: int) -> Data:
        opened = {name: GivenExamples(name, split) for name, split in splits.items()}
        train = opened.get("train", ())
        if not (first := train or next(filter(len, opened.values()), None)):
            raise InputError("The data holds no examples. Give it at least one.")
        augment = self._augmented if self.augment else None
        example = augment(first[0], np.random.default_rng(0)) if augment else first[0]
        return Data(
            train=train,
            validation=opened.get("validation", ()),
            test=opened.get("test", ()),
            steps=self.steps or math.ceil(self.epochs * len(train) / batch_size),
            augment=augment,
            config_values={"example_shapes": shapes_of(example)},
        )

    @functools.cached_property
    def own_shapes(self) -> Any:
        """For a plan that is made without opening any data, as a report's is."""
        return self.opened(self.splits(None), 1).config_values["example_shapes"]

    def _augmented(self, example: Any, rng: np.random.Generator) -> Any:
        assert self.augment is not None
        return as_arrays(self.augment(example, rng), "The result of augment")


@dataclass(frozen=True, kw_only=True)
class ShortConfig(Config):
    """`make_config` derives a class from this, with the user's own keys and `parts`."""

    batch_size: BatchSize = 32
    example_shapes: Any = None
    """Set by the data."""

    parts: ClassVar[Parts]

    def __post_init__(self) -> None:
        rule = self.parts.optimizer
        is_used = isinstance(rule, Function) and "learning_rate" in rule.takes.values()
        if not is_used and self.learning_rate != Config.learning_rate:
            raise InputError(
                "The optimiser has its own rate, so learning_rate would have no effect. Give "
                "make_config a function of learning_rate instead, such as optax.adam."
            )

    def task(self) -> Task:
        return ShortTask(self)

    def callbacks(self) -> Sequence[Any]:
        return self.parts.callbacks


class ShortTask(Task):
    def __init__(self, config: ShortConfig) -> None:
        self._config, self._parts = config, config.parts
        self._values = {f.name: getattr(config, f.name) for f in dataclasses.fields(config)}

    def model(self, rngs: nnx.Rngs) -> nnx.Module:
        if isinstance(model := self._parts.model, Function):
            return model(self._values | {"rngs": rngs})
        # Its values would become constants of a program. They are loaded one by one instead.
        graph, state = nnx.split(model)
        return nnx.merge(graph, jax.tree.map(jnp.zeros_like, state))

    def pretrained_variables(self) -> Mapping[str, Callable[[], np.ndarray]]:
        def copy(array: Any) -> np.ndarray:
            return np.array(jax.random.key_data(array) if is_key(array) else array)

        model = self._parts.model
        variables = {} if isinstance(model, Function) else variables_of(model)
        return {path: functools.partial(copy, array) for path, array in variables.items()}

    def batch_shapes(self) -> Sequence[Batch]:
        config = self._config
        return [batch_of(config.example_shapes or self._parts.own_shapes, config.batch_size)]

    def stages(self) -> Sequence[Stage]:
        parts, rule = self._parts, self._parts.optimizer
        group = Group("all", nnx.Param, rule(self._values) if isinstance(rule, Function) else rule)
        phase = Phase(self._on_batches(parts.loss), [group])
        return [Stage("train", [phase], independent_examples=parts.independent_examples)]

    def data(self, source: str | None, *, skip_bad: bool) -> Data:
        data = self.given_data(self._parts.splits(source))
        notes = [] if len(data.validation) else ["The data has no validation split for val_loss."]
        return dataclasses.replace(data, notes=notes)

    def given_data(self, splits: Mapping[str, Any]) -> Data:
        return self._parts.opened(splits, self._config.batch_size)

    def predictor(self, inputs: Sequence[Any]) -> Predictor:
        return predictor_of(self._on_batches(self._parts.predict), inputs, self._config.batch_size)

    def prediction(self, source: Path, output: Path, *, skip_bad: bool) -> Prediction:
        """From the rows of a NumPy file, into another."""
        try:
            rows = np.lib.format.open_memmap(source, "r")
            job = self.predictor(list(rows))
        except (OSError, ValueError, TypeError):
            raise InputError(
                f"This model predicts from the rows of a .npy file, and {source} is none. For "
                "other inputs, use train.load(...).predict."
            ) from None
        name = f"{source.stem}-predictions.npy"

        def write(run: Run) -> int:
            results = job.results(run)
            if not all(hasattr(result, "dtype") for result in results):
                raise InputError("The model gives several arrays. Use train.load(...).predict.")
            np.save(output / name, np.array(results))
            return len(results)

        return Prediction(job.programs, write, files=[name])

    def _on_batches(self, function: Function) -> Callable[[Any, Batch, Context], Any]:
        return lambda model, batch, context: function(
            self._values | {"context": context}, model, batch
        )
