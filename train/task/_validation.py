"""The evaluation of a task that defines none: its loss over the validation examples.

The loss is given each example as a batch of its own, under `jax.vmap`. The copies that fill the
last batch can then be dropped from the results, and no score depends on the batch size.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from train.common._console import say
from train.common._errors import InputError
from train.task._batches import check_batch, find_shape, repeated, stack
from train.task._chunks import leading_size
from train.task._terms import SCALAR, terms_of

if TYPE_CHECKING:
    from train.task._task import Batch, Context, Data, Program, Run, Task

VAL_LOSS = "val_loss"


class CannotValidateError(InputError):
    """The loss cannot be traced for one example. That matters only with validation data."""


class Validation:
    """It is by the last stage that takes the task's own batches, so all of a run has one scale."""

    def __init__(self, task: Task) -> None:
        stages = [stage for stage in task.stages() if not stage.batch_shapes]
        self._stages, self.shapes = stages[-1:], list(task.batch_shapes()) if stages else []
        self.has_one_loss = all(len(stage.phases) == 1 for stage in self._stages)

    def batches(self) -> dict[str, Batch]:
        """By the name of each program, the shapes that `losses` takes."""
        return {
            self._name(place): (shapes, jax.ShapeDtypeStruct((leading_size(shapes),), np.int32))
            for place, shapes in enumerate(self.shapes)
        }

    @staticmethod
    def is_among(programs: Sequence[Program]) -> bool:
        """A task that replaces `evaluation_programs` may have left these out."""
        found = (getattr(program.function, "__self__", None) for program in programs)
        return any(isinstance(owner, Validation) for owner in found)

    def losses(self, model: nnx.Module, batch: Batch, context: Context) -> dict[str, Any]:
        """By term, each example's total, weighted total and count."""
        (stage,) = self._stages
        count = len(stage.phases)

        def alone(example: Batch, index: jax.Array) -> dict[str, jax.Array]:
            own, single = nnx.clone(model), jax.tree.map(lambda x: x[None], example)
            keys = jax.random.split(jax.random.fold_in(context.keys[0], index), (1 + count, 1))
            shared, terms = None, {}
            if stage.shared:
                shared = stage.shared(own, single, dataclasses.replace(context, keys=keys[0]))
            for place, phase in enumerate(stage.phases, start=1):
                given = dataclasses.replace(context, keys=keys[place], shared=shared)
                for name, term in terms_of(phase.loss(own, single, given), 1).items():
                    sums = [term.total, term.weight * term.total, term.count]
                    key = f"{name}{place}" if name == SCALAR else name
                    terms[key] = jnp.stack([jnp.asarray(x, jnp.float32) for x in sums])
            return terms

        try:
            return context.sites.map("validation", lambda rows: jax.vmap(alone)(*rows), batch)
        except InputError:
            raise
        except Exception as error:
            cause = str(error).partition("\n")[0][:300].rstrip(".")
            raise CannotValidateError(
                f"For {VAL_LOSS}, the loss is given one example at a time, and that failed with "
                f"{type(error).__name__}: {cause}. Take the batch's size from the batch, or give "
                "the task an evaluate() and evaluation_programs() of its own."
            ) from error

    def scores(self, data: Data, run: Run) -> dict[str, float]:
        size, examples = leading_size(self.shapes[0]), len(data.validation)
        sums: dict[str, np.ndarray] = {}
        extremes: set[float] = set()
        for start in range(0, examples, size):
            indices = range(start, min(start + size, examples))
            rows = [self.example(data, index) for index in indices]
            batch = (data.collate or stack)(rows + rows[-1:] * (size - len(rows)))
            name = self._name(check_batch(batch, self.shapes, "A validation batch"))
            found = run(name, (batch, np.arange(start, start + size, dtype=np.int32)))
            kept = {term: values[: len(rows)].astype(np.float64) for term, values in found.items()}
            for term, values in kept.items():
                sums[term] = sums.get(term, 0) + values.sum(0)
            each = np.sum([values[:, 1] for values in kept.values()], axis=0)
            extremes = {min([*extremes, each.min()]), max([*extremes, each.max()])}
        if examples > 1 and extremes == {0}:
            say(
                f"Every example has a loss of 0 on its own. If the loss compares the examples of a "
                f"batch, {VAL_LOSS} says nothing, and the task needs an evaluate() of its own."
            )
        means = {term: values[:2] / (values[2] or 1) for term, values in sums.items()}
        named = {f"val_{t}": float(mean[0]) for t, mean in means.items() if SCALAR not in t}
        return {VAL_LOSS: float(sum(mean[1] for mean in means.values())), **named}

    def example(self, data: Data, index: int) -> Any:
        """It is augmented only where that gives it the batches' shape, as a crop does."""
        example = data.validation[index]
        if data.augment is None or data.collate or self._suits(example):
            return example
        return data.augment(example, np.random.default_rng(index))

    def _suits(self, example: Any) -> bool:
        batch = repeated(example, leading_size(self.shapes[0]))
        return find_shape(batch, self.shapes) is not None

    def _name(self, place: int) -> str:
        return f"validation, shape {place + 1}" if len(self.shapes) > 1 else "validation"
