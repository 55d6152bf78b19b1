"""The two stages of training: the language model alone, and then the encoder with it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from models.captioning._keys import CaptioningKeys
from train import Group, Phase, Stage


def stages(config: CaptioningKeys) -> list[Stage]:
    def halving(step: jax.Array) -> jax.Array:
        return 0.5 ** (jnp.maximum(step - config.decay_start, 0) / config.decay_steps)

    def group(name: str, parameters: Any, rate: float, *first: Any) -> Group:
        optimizer = optax.chain(*first, optax.adam(rate, b1=config.beta1))
        schedule = halving if config.decay_start >= 0 else None
        return Group(name, parameters, optimizer, step_schedule=schedule)

    clip, decay = optax.clip(config.grad_clip), config.encoder_weight_decay
    names = ("encoder",) if config.train_projection else ("encoder", "projection")

    def in_encoder(path: tuple[Any, ...], _: Any) -> bool:
        return path[0] in names

    language = group("language", nnx.Not(in_encoder), config.learning_rate, clip)
    # As in the original, the encoder's gradient is clipped only along with weight decay.
    decayed = (optax.add_decayed_weights(decay), clip) if decay else ()
    encoder = group("encoder", in_encoder, config.encoder_learning_rate, *decayed)

    cached = [batch_shapes(config, features=True)] if config.fixed_features else None
    start, loss = config.finetune_after, config.loss_terms
    frozen = Stage("frozen", [Phase(loss, [language])], None, 0, True, batch_shapes=cached)
    tuned = Stage("fine-tune", [Phase(loss, [language, encoder])], None, start, True)
    return [frozen] if start < 0 else [frozen, tuned] if start else [tuned]


def batch_shapes(config: CaptioningKeys, *, features: bool = False) -> dict[str, Any]:
    size, side, shape = config.batch_size, config.image_size, jax.ShapeDtypeStruct
    captions = shape((size, config.captions_per_image, config.caption_words), np.int32)
    if features:
        return {"captions": captions, "features": shape((size, config.feature_size), np.float32)}
    return {"captions": captions, "image": shape((size, side, side, 3), np.uint8)}
