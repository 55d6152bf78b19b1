"""The Transformer's network and optimiser, for the shared translation task."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from models._translation.task import TranslationTask
from models.transformer._keys import TransformerKeys
from models.transformer._network import Transformer
from models.translator import Translator
from train import Group


class TransformerTask(TranslationTask[TransformerKeys]):
    token_rows = (["source/embedding"], ["target/embedding"])

    def group(self) -> Group:
        def rate(steps_done: jax.Array) -> jax.Array:
            """Rises linearly to `learning_rate`, then falls with the step's inverse square root."""
            progress = (steps_done + 1) / self.config.warmup_steps
            return self.config.learning_rate * jnp.minimum(progress, progress**-0.5)

        adam = optax.adam(rate, b1=0.9, b2=0.98, eps=1e-9)
        return Group("all", nnx.Param, adam)


@dataclass(frozen=True, kw_only=True)
class TransformerConfig(TransformerKeys):
    """The keys of the Transformer. A subclass may override `network` and `loss_terms`."""

    def network(self, rngs: nnx.Rngs) -> Translator:
        return Transformer(self, rngs)

    def task(self) -> TransformerTask:
        return TransformerTask(self)
