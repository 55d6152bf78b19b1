"""What a pix2pix step does: one generator pass, an update of D, and then an update of G."""

import inspect
from collections.abc import Mapping

import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Float

from models.pix2pix._keys import Pix2PixKeys
from models.pix2pix._layers import Images, Keys
from models.pix2pix._network import Pix2Pix
from train import Context, Group, Phase, Stage, Term

Pairs = Mapping[str, Images]


def call_generator(model: Pix2Pix, images: Images, keys: Keys) -> Images:
    """Dropout is the paper's only noise, so it is given keys in evaluation and prediction too."""
    if "keys" in inspect.signature(model.generator).parameters:
        return model.generator(images, keys=keys)
    return model.generator(images)


def generate(model: Pix2Pix, batch: Pairs, context: Context) -> Images:
    return call_generator(model, batch["input"], context.keys)


def generator_terms(
    config: Pix2PixKeys, model: Pix2Pix, batch: Pairs, context: Context
) -> dict[str, Term]:
    errors = jnp.abs(context.shared - batch["target"])
    terms = {"l1": Term(errors.sum(), errors.size, config.lambda_l1)}
    if config.use_gan:
        logits = model.discriminator(batch["input"], context.shared)
        terms["g_gan"] = _adversarial(config, logits, real=True, weight=1.0)
    return terms


def training_stage(config: Pix2PixKeys) -> Stage:
    def discriminator_loss(model: Pix2Pix, batch: Pairs, context: Context) -> dict[str, Term]:
        fake = model.discriminator(batch["input"], context.shared)
        real = model.discriminator(batch["input"], batch["target"])
        return {
            "d_fake": _adversarial(config, fake, real=False, weight=0.5),
            "d_real": _adversarial(config, real, real=True, weight=0.5),
        }

    def rate_factor(epochs_done: Float[Array, ""]) -> Float[Array, ""]:
        decayed = jnp.floor(epochs_done) + 1 - config.constant_epochs
        return jnp.clip(1 - decayed / (config.decay_epochs + 1), 0, 1)

    def groups(network: str) -> list[Group]:
        adam = optax.adam(config.learning_rate, b1=config.beta1)
        return [Group(network, nnx.PathContains(network), adam, rate_factor)]

    phases = [Phase(discriminator_loss, groups("discriminator"))] if config.use_gan else []
    # A user's network or loss may tie the examples of a batch together.
    changed = config.overrides("network") or config.overrides("loss_terms")
    return Stage(
        "train",
        [*phases, Phase(config.loss_terms, groups("generator"))],
        shared=generate,
        independent_examples=config.norm == "instance" and not changed,
    )


def _adversarial(config: Pix2PixKeys, logits: Images, *, real: bool, weight: float) -> Term:
    if config.gan_mode == "lsgan":
        errors = jnp.square(logits - float(real))
    else:
        errors = nnx.softplus(-logits if real else logits)
    return Term(errors.sum(), errors.size, weight)
