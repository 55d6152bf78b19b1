"""The two networks of Stable Diffusion, with fewer and narrower levels."""

from typing import Any

import diffusers
import jax

from ._problem import Problem, integers, normal, weights

diffusers.logging.set_verbosity_error()  # Every layer warns that its Flax form is deprecated.


def unet() -> Problem:
    """Predicts the noise in a latent image, given the time and a caption's encoding."""
    model = diffusers.FlaxUNet2DConditionModel(
        sample_size=32,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        block_out_channels=(32, 64),
        layers_per_block=1,
        attention_head_dim=4,
        cross_attention_dim=64,
    )

    def loss(params: Any, batch: Any) -> jax.Array:
        *inputs, noise = batch
        return ((model.apply({"params": params}, *inputs, train=True).sample - noise) ** 2).mean()

    batch = normal(8, 4, 32, 32), integers(1000, 8), normal(8, 77, 64), normal(8, 4, 32, 32)
    return Problem(loss, weights(model.init_weights), batch)


def vae() -> Problem:
    model = diffusers.FlaxAutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        block_out_channels=(32, 64),
        layers_per_block=1,
    )

    def loss(params: Any, batch: Any) -> jax.Array:
        images, key = batch
        posterior = model.apply({"params": params}, images, method=model.encode).latent_dist
        decoded = model.apply({"params": params}, posterior.sample(key), method=model.decode)
        return ((decoded.sample - images) ** 2).mean() + 1e-6 * posterior.kl().mean()

    batch = normal(16, 3, 64, 64), jax.random.key(1)
    return Problem(loss, weights(model.init_weights), batch)
