"""What a pix2pix step does: one generator pass, an update of D, and then an update of G."""

import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Float

from models.pix2pix._keys import Pix2PixKeys
from models.pix2pix._layers import Images
from models.pix2pix._network import Pix2Pix
from train import Context, Group, Phase, Stage, Term

Pairs = dict[str, Images]


def generate(model: Pix2Pix, batch: Pairs, context: Context) -> Images:
    return model.generator(batch["input"], context.keys)


def training_stage(config: Pix2PixKeys) -> Stage:
    def adversarial(logits: Images, *, real: bool, weight: float) -> Term:
        if config.gan_mode == "lsgan":
            errors = jnp.square(logits - float(real))
        else:
            errors = nnx.softplus(-logits if real else logits)
        return Term(errors.sum(), errors.size, weight)

    def discriminator_loss(model: Pix2Pix, batch: Pairs, context: Context) -> dict[str, Term]:
        fake = model.discriminator(batch["input"], context.shared)
        real = model.discriminator(batch["input"], batch["target"])
        return {
            "d_fake": adversarial(fake, real=False, weight=0.5),
            "d_real": adversarial(real, real=True, weight=0.5),
        }

    def generator_loss(model: Pix2Pix, batch: Pairs, context: Context) -> dict[str, Term]:
        errors = jnp.abs(context.shared - batch["target"])
        terms = {"l1": Term(errors.sum(), errors.size, config.lambda_l1)}
        if config.use_gan:
            logits = model.discriminator(batch["input"], context.shared)
            terms["g_gan"] = adversarial(logits, real=True, weight=1.0)
        return terms

    def rate_factor(epochs_done: Float[Array, ""]) -> Float[Array, ""]:
        decayed = jnp.floor(epochs_done) + 1 - config.constant_epochs
        return jnp.clip(1 - decayed / (config.decay_epochs + 1), 0, 1)

    def groups(network: str) -> list[Group]:
        adam = optax.adam(config.learning_rate, b1=config.beta1)
        return [Group(network, nnx.PathContains(network), adam, rate_factor)]

    phases = [Phase(discriminator_loss, groups("discriminator"))] if config.use_gan else []
    return Stage(
        "train",
        [*phases, Phase(generator_loss, groups("generator"))],
        shared=generate,
        independent_examples=config.norm == "instance",
    )
