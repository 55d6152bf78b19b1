"""A user's model with no marked sites, whose attention multiplies by broadcasting.

It is also a config file: `--config=tests/tasks/plain.py`.
"""

import dataclasses
import functools

import jax
import numpy as np
import optax
from flax import nnx

import train


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlainConfig(train.Config):
    batch_size: int = 16
    max_length: int = 128
    width: int = 48
    batch_norm: bool = False
    opaque: bool = False
    """Whether the attention's products pass through a `cond`, where no pass reaches."""

    def task(self):
        return PlainTask(self)


class Attention(nnx.Module):
    def __init__(self, width, rngs):
        self.query = nnx.Linear(width, width, rngs=rngs)
        self.score = nnx.Linear(width, 3, rngs=rngs)

    def __call__(self, x, opaque):
        hidden = functools.partial(jax.lax.cond, x.max() < 1e30, lambda y: y, jax.numpy.negative)
        products = (hidden if opaque else jax.numpy.asarray)(self.query(x)[:, :, None] * x[:, None])
        return nnx.softmax(self.score(products).sum(-1)) @ x


class Network(nnx.Module):
    def __init__(self, config, rngs):
        self.norm = nnx.BatchNorm(config.width, rngs=rngs) if config.batch_norm else None
        self.attention, self.opaque = Attention(config.width, rngs), config.opaque

    def __call__(self, x):
        return self.attention(self.norm(x) if self.norm else x, self.opaque)


def loss(model, x, context):
    return {"error": train.Term(((model(x) - x) ** 2).sum(), x.size)}


@dataclasses.dataclass(frozen=True)
class PlainTask(train.Task):
    config: PlainConfig

    def model(self, rngs):
        return Network(self.config, rngs)

    def batch_shapes(self):
        config = self.config
        shape = (config.batch_size, config.max_length, config.width)
        return [jax.ShapeDtypeStruct(shape, np.float32)]

    def stages(self):
        group = train.Group("all", nnx.Param, optax.adam(self.config.learning_rate))
        phases = [train.Phase(loss, [group])]
        return [train.Stage("train", phases, independent_examples=not self.config.batch_norm)]

    def data(self, source, *, skip_bad):
        shape = (32, *self.batch_shapes()[0].shape[1:])
        return train.Data(train=np.random.default_rng(0).random(shape, np.float32), steps=3)

    def evaluation_programs(self):
        return []


config = PlainConfig()
