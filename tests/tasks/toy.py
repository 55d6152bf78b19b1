"""A small task with every kind of site and stage, which uses only the public API.

It is also a config file: `--config=tests/tasks/toy.py`.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import train


@dataclasses.dataclass(frozen=True, kw_only=True)
class ToyConfig(train.Config):
    batch_size: int = 6
    learning_rate: float = 0.01
    width: int = 8
    length: int = 7
    vocabulary: int = 11
    layers: int = 2
    unfreeze_after: int = 0
    independent: bool = True
    batch_norm: bool = False
    examples: int = 20
    poison_from: int | None = None
    """From this epoch on, the updates are not finite."""

    def task(self):
        return ToyTask(self)


class Layer(nnx.Module):
    def __init__(self, config, rngs):
        self.up = nnx.Linear(config.width, 4 * config.width, rngs=rngs)
        self.down = nnx.Linear(4 * config.width, config.width, rngs=rngs)
        self.norm = nnx.BatchNorm(config.width, rngs=rngs) if config.batch_norm else None
        self.noise = nnx.Dropout(0.1, rngs=rngs) if config.batch_norm else None

    def __call__(self, x):
        if self.norm is not None:
            x = self.noise(self.norm(x))
        return x + self.down(jnp.tanh(self.up(x)))


class Toy(nnx.Module):
    def __init__(self, config, rngs):
        self.encoder = nnx.List(Layer(config, rngs) for _ in range(config.layers))
        self.cell = nnx.Linear(config.width, config.width, rngs=rngs)
        self.words = nnx.Param(jax.random.normal(rngs.params(), (config.vocabulary, config.width)))


def encode(model, batch, context):
    keep = jax.vmap(lambda key: jax.random.bernoulli(key, 0.7, batch["x"].shape[1:]))(context.keys)
    x = batch["x"] * keep
    for index, layer in enumerate(model.encoder):
        x = context.sites.block(f"layer{index}", layer, x)
    return x


def log_partition(model, states, sites):
    return jnp.log(
        sites.sum("vocabulary", lambda w: jnp.exp(states @ w.T / 8).sum(-1), model.words[...])
    )


def loss(model, batch, context):
    def tick(state, x):
        state = jnp.tanh(model.cell(state) + x)
        return state, state

    x = context.sites.map("examples", lambda x: x * nnx.sigmoid(x), context.shared).swapaxes(0, 1)
    _, states = context.sites.scan("time", tick, jnp.zeros_like(x[0]), x)
    states = states.swapaxes(0, 1)
    chosen = (states * model.words[...][batch["words"]]).sum(-1) / 8
    errors = (log_partition(model, states, context.sites) - chosen) * batch["mask"]
    return {
        "tokens": train.Term(errors.sum(), batch["mask"].sum()),
        "size": train.Term(jnp.square(states[:, 0]).sum(), len(states), weight=0.1),
    }


@dataclasses.dataclass(frozen=True)
class ToyTask(train.Task):
    config: ToyConfig

    def model(self, rngs):
        return Toy(self.config, rngs)

    def example(self, index):
        config, rng = self.config, np.random.default_rng(index)
        x = rng.standard_normal((config.length, config.width), np.float32)
        return {
            "x": x,
            "words": (x.argmax(-1) % config.vocabulary).astype(np.int32),
            "mask": (np.arange(config.length) <= index % config.length).astype(np.float32),
        }

    def batch(self):
        return jax.tree.map(
            lambda *x: np.stack(x), *map(self.example, range(self.config.batch_size))
        )

    def batch_shapes(self):
        size = self.config.batch_size
        return [
            jax.tree.map(lambda x: jax.ShapeDtypeStruct((size, *x.shape), x.dtype), self.example(0))
        ]

    def stages(self):
        config, in_encoder = self.config, nnx.PathContains("encoder")

        def factor(epoch):
            poisoned = config.poison_from is not None and epoch >= config.poison_from
            return jnp.where(poisoned, jnp.nan, 1 / (1 + epoch))

        head = train.Group("head", nnx.Not(in_encoder), optax.adam(config.learning_rate), factor)
        clipped = optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.1, momentum=0.9))
        encoder = train.Group("encoder", in_encoder, clipped)

        def stage(name, groups, start):
            phases = [train.Phase(loss, groups)]
            return train.Stage(name, phases, encode, start, config.independent)

        frozen = [stage("frozen", [head], 0)] if config.unfreeze_after else []
        return [*frozen, stage("tuned", [head, encoder], config.unfreeze_after)]

    def data(self, source, *, skip_bad):
        def augment(example, rng):
            return example | {
                "x": example["x"] + rng.normal(0, 0.1, example["x"].shape).astype("f")
            }

        examples = [self.example(index) for index in range(self.config.examples)]
        return train.Data(train=examples, steps=10, augment=augment)

    def evaluation_programs(self):
        def partition(model, batch, context):
            return log_partition(model, encode(model, batch, context), context.sites).mean()

        return [train.Program("partition", partition, self.batch_shapes()[0])]

    def evaluate(self, data, run, folder):
        return train.Evaluation(
            {"partition": run("partition", self.batch())}, [{"text": "<script>"}]
        )


config = ToyConfig()
