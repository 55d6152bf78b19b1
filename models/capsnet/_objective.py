"""What CapsNet minimises, and the programs that classify and draw."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from models.capsnet._keys import CapsNetKeys
from models.capsnet._layers import margin_loss
from models.capsnet._network import CapsNet
from models.capsnet._routing import lengths
from train import Context, Group, Phase, Program, Stage, Term

CLASSIFY, DRAW = "classify", "draw"
DRAWN_AT_ONCE = 11


def training_stage(config: CapsNetKeys, loss: Callable[..., dict[str, Term]]) -> Stage:
    rate = optax.exponential_decay(
        config.learning_rate,
        config.decay_steps,
        config.decay_rate,
        end_value=min(1e-6, config.learning_rate) if config.decay_rate < 1 else None,
    )
    phase = Phase(loss, [Group("all", nnx.Param, optax.adam(rate))])
    return Stage("train", [phase], independent_examples=True)


def batch_shapes(config: CapsNetKeys) -> dict[str, jax.ShapeDtypeStruct]:
    """For each target, `masks` has the capsules that the decoder sees, and `parts` its goal."""
    shapes = {"image": config.shape, "present": (config.num_classes,)}
    if config.use_decoder:
        shapes["masks"] = (config.num_targets, config.num_classes)
        shapes["parts"] = (config.num_targets, *config.shape)
    return {name: _floats(config.batch_size, *shape) for name, shape in shapes.items()}


def loss_terms(
    config: CapsNetKeys, model: CapsNet, batch: Any, context: Context
) -> dict[str, Term]:
    capsules = model(batch["image"], context.sites)
    examples = len(capsules)
    margin = margin_loss(lengths(capsules), batch["present"]).sum()
    terms = {"margin": Term(margin, examples, config.margin_weight)}
    if model.decoder is not None:
        masked = capsules[:, None] * batch["masks"][..., None]
        drawn = model.decoder(masked.reshape(-1, *capsules.shape[1:]))
        error = jnp.square(drawn.reshape(batch["parts"].shape) - batch["parts"]).sum()
        terms["reconstruction"] = Term(error, examples, config.reconstruction_weight)
    return terms


def classifier(config: CapsNetKeys, batch_size: int, caller_bytes: int) -> Program:
    """From images to their class capsules."""
    images = _floats(batch_size, *config.shape)
    return Program(
        CLASSIFY, lambda model, batch, context: model(batch, context.sites), images, caller_bytes
    )


def painter(config: CapsNetKeys, caller_bytes: int) -> Program:
    """From masked class capsules to images."""
    masked = _floats(DRAWN_AT_ONCE, config.num_classes, config.class_width)
    return Program(DRAW, lambda model, batch, _: model.decoder(batch), masked, caller_bytes)


def _floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float32)
