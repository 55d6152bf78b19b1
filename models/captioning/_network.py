"""The captioner: a CNN, a projection, and an LSTM that reads the image as its first word."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, UInt8

from models._dropout import dropout
from models.captioning._encoders import VGG16, Features, Keys, ResNet
from models.captioning._keys import CaptioningKeys
from models.token_loss import token_losses
from train import InputError, Sites

END = 0
"""Also the start token and the padding. Words count from 1."""

_MEAN_AND_DEVIATION = {
    "torchvision": 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32),
    "caffe": np.array([[123.68, 116.779, 103.939], [1, 1, 1]], np.float32),
}

Memory = tuple[Float[Array, "... hidden"], Float[Array, "... hidden"]]
"""The LSTM's cell and output."""


class Captioner(nnx.Module):
    def __init__(self, config: CaptioningKeys, rngs: nnx.Rngs) -> None:
        self.encoder: Any = (
            VGG16(config.encoder_width, config.image_size, config.encoder_dropout, rngs)
            if config.encoder == "vgg16"
            else ResNet(config.encoder_width, int(config.encoder.removeprefix("resnet")), rngs)
        )
        self.projection = _linear(config.standard_feature_size, config.embedding_size, rngs)
        self.language = LanguageModel(config, rngs)
        self.pixel_scale, self.standardize = config.pixel_scale, config.standardize_features

    def features(self, pixels: UInt8[Array, "batch side side 3"], keys: Keys = None) -> Features:
        mean, deviation = _MEAN_AND_DEVIATION[self.pixel_scale]
        return self.encoder((pixels - mean) / deviation, keys)

    def batch_features(self, batch: Any, keys: Keys = None) -> Features:
        """A training batch holds them already where a frozen encoder's are cached."""
        return batch["features"] if "features" in batch else self.features(batch["image"], keys)

    def fit_projection(self, image_size: int, rngs: nnx.Rngs) -> None:
        """Gives `projection` as many inputs as an encoder of the user's has outputs."""
        pixels = jax.ShapeDtypeStruct((2, image_size, image_size, 3), jnp.uint8)
        found = nnx.eval_shape(lambda model, x: model.features(x), self, pixels)
        shape: tuple[int, ...] = getattr(found, "shape", ())
        if len(shape) != 2 or shape[0] != 2:
            raise InputError(
                f"For {pixels.shape} pixels, the encoder gives {shape or type(found).__name__}. It "
                "must give one array, (batch, features), so pool or flatten its maps."
            )
        if shape[1] != self.projection.in_features:
            self.projection = _linear(shape[1], self.projection.out_features, rngs)

    def see(self, features: Features) -> Memory:
        """The LSTM's memory after the image, which all captions of that image share."""
        if self.standardize:
            features = jax.nn.standardize(features)
        gates = self.language.from_input(jax.nn.relu(self.projection(features)))
        zeros = jnp.zeros((len(features), gates.shape[-1] // 4), gates.dtype)
        return self.language.advance((zeros, zeros), gates)


class LanguageModel(nnx.Module):
    def __init__(self, config: CaptioningKeys, rngs: nnx.Rngs) -> None:
        words, hidden = config.vocab_size + 1, config.hidden_size
        self.embedding = nnx.Param(jax.random.normal(rngs.params(), (words, config.embedding_size)))
        self.from_input = _linear(config.embedding_size, 4 * hidden, rngs)
        self.from_hidden = _linear(hidden, 4 * hidden, rngs)
        self.output = nnx.Param(_uniform(hidden)(rngs.params(), (words, hidden)))
        self.output_bias = nnx.Param(_uniform(hidden)(rngs.params(), (words,)))
        self.rate = config.dropout

    def advance(self, memory: Memory, from_input: Float[Array, "... gates"]) -> Memory:
        cell, hidden = memory
        i, f, o, g = jnp.split(from_input + self.from_hidden(hidden), 4, axis=-1)
        cell = jax.nn.sigmoid(f) * cell + jax.nn.sigmoid(i) * jnp.tanh(g)
        return cell, jax.nn.sigmoid(o) * jnp.tanh(cell)

    def next_word(self, memory: Memory, tokens: Int[Array, "..."]) -> tuple[Array, Memory]:
        """The log-probabilities of the word after `tokens`."""
        memory = self.advance(memory, self.from_input(self.embedding[...][tokens]))
        return jax.nn.log_softmax(memory[1] @ self.output[...].T + self.output_bias[...]), memory

    def loss(
        self,
        memory: Memory,
        captions: Int[Array, "batch captions length"],
        sites: Sites | None = None,
        keys: Keys = None,
    ) -> tuple[Float[Array, " batch"], Int[Array, " batch"]]:
        """For each image, the summed loss of its words and end tokens, and their number."""
        inputs, targets = (jnp.pad(captions, [(0, 0), (0, 0), side]) for side in [(1, 0), (0, 1)])
        # An end token counts only after a word, so an empty caption is padding.
        counted = (inputs != END) | (targets != END)
        gates = self.from_input(self.embedding[...][inputs.transpose(2, 0, 1)])

        def tick(memory: Memory, gates: Array) -> tuple[Memory, Array]:
            memory = self.advance(memory, gates)
            return memory, memory[1]

        start = jax.tree.map(lambda x: jnp.repeat(x[:, None], captions.shape[1], axis=1), memory)
        states = jax.lax.scan(tick, start, gates)[1].transpose(1, 2, 0, 3)
        states = dropout(states, self.rate, keys, 0)
        losses = token_losses(states, targets, self.output[...], self.output_bias[...], sites=sites)
        return jnp.where(counted, losses, 0).sum((1, 2)), counted.sum((1, 2))


def _uniform(fan_in: int) -> nnx.Initializer:
    """Torch's default for a linear layer's weights and biases."""
    bound = 1 / math.sqrt(fan_in)
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(
        key, shape, dtype, -bound, bound
    )


def _linear(inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Linear:
    init = _uniform(inputs)
    return nnx.Linear(inputs, outputs, kernel_init=init, bias_init=init, rngs=rngs)
