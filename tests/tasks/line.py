"""One weight that climbs by `learning_rate` a step, so that a test knows every score beforehand.

The data is a folder with `train.txt` and perhaps `val.txt` and `test.txt`, one number a line.
The score is best when the weight equals the validation numbers.
"""

import dataclasses
from pathlib import Path
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import train


@dataclasses.dataclass(frozen=True, kw_only=True)
class LineConfig(train.Config):
    learning_rate: float = 1.0
    eval_every: int = 2
    offset: float = 0.0
    """Added to the score, as a change of the decoder's keys might."""
    spare: bool = False
    note_file: str | None = None
    stop_epoch: float | None = None
    stop_count: int | None = None

    start_keys: ClassVar = ("note_file",)

    def task(self):
        return LineTask(self)


class Line(nnx.Module):
    def __init__(self, spare):
        self.weight = nnx.Param(jnp.zeros(()))
        self.spare = nnx.Param(jnp.zeros(2)) if spare else None


def numbers(path):
    return [np.float32(word) for word in path.read_text().split()] if path.exists() else []


@dataclasses.dataclass(frozen=True)
class LineTask(train.Task):
    config: LineConfig

    def model(self, rngs):
        return Line(self.config.spare)

    def batch_shapes(self):
        return [jax.ShapeDtypeStruct((1,), np.float32)]

    def stages(self):
        def loss(model, batch, context):
            return {"depth": train.Term(batch.sum() - model.weight[...])}

        config, rate = self.config, self.config.learning_rate
        if config.stop_count:
            rate = optax.piecewise_constant_schedule(rate, {config.stop_count: 0})
        factor = config.stop_epoch and (lambda epoch: jnp.float32(epoch < config.stop_epoch))
        group = train.Group("all", nnx.Param, optax.sgd(rate), factor)
        return [train.Stage("train", [train.Phase(loss, [group])])]

    def data(self, source, *, skip_bad):
        if not Path(source).is_dir():
            raise train.InputError(f"{source} does not exist.")
        splits = {name: numbers(Path(source, f"{name}.txt")) for name in ("train", "val", "test")}
        notes = [f"Read {Path(source).resolve()}."]
        return train.Data(
            train=splits["train"],
            validation=splits["val"],
            test=splits["test"],
            steps=4,
            notes=notes,
        )

    def evaluation_programs(self):
        def errors(model, batch, context):
            return batch - model.weight[...]

        return [train.Program("errors", errors, self.batch_shapes()[0])]

    def evaluate(self, data, run, folder):
        error = np.mean([abs(run("errors", np.array([x]))[0]) for x in data.validation])
        metrics = {"score": self.config.offset - 1 - error, "val_error": error}
        return train.Evaluation(metrics, best_metric="score")

    def prediction(self, source, output, *, skip_bad):
        inputs = numbers(source)

        def write(run):
            with (output / "errors.txt").open("w") as file:
                for x in numbers(source):
                    print(run("errors", np.array([x]))[0], file=file, flush=True)
            return len(inputs)

        return train.Prediction(self.evaluation_programs(), write)


config = LineConfig()
