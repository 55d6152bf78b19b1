"""Haiku's own networks."""

from collections.abc import Callable
from typing import Any

import haiku as hk
import jax

from ._problem import Problem, cross_entropy, integers, normal, weights


def _classifier(network: Callable[[Any], jax.Array], inputs: Any, labels: Any) -> Problem:
    model = hk.transform_with_state(network)
    params, state = weights(model.init, inputs[:1])

    def loss(params: Any, batch: Any) -> jax.Array:
        logits, _ = model.apply(params, state, None, batch[0])
        return cross_entropy(logits, batch[1])

    return Problem(loss, params, (inputs, labels))


def resnet18() -> Problem:
    def network(images: Any) -> jax.Array:
        # By default the last layer starts at zero, and so would every other layer's gradient.
        head = {"w_init": hk.initializers.VarianceScaling()}
        return hk.nets.ResNet18(100, logits_config=head)(images, is_training=True)

    return _classifier(network, normal(24, 224, 224, 3), integers(100, 24))


def mobilenet() -> Problem:
    """Depthwise convolutions."""

    def network(images: Any) -> jax.Array:
        model = hk.nets.MobileNetV1((1, 2, 1, 2, 1, 2), (64, 128, 128, 256, 256, 512), 100)
        return model(images, is_training=True)

    return _classifier(network, normal(16, 224, 224, 3), integers(100, 16))


def lstm() -> Problem:
    """A language model of bytes."""

    def network(tokens: Any) -> jax.Array:
        core = hk.LSTM(256)
        inputs, start = hk.Embed(256, 64)(tokens), core.initial_state(len(tokens))
        outputs, _ = hk.dynamic_unroll(core, inputs, start, time_major=False)
        return hk.Linear(256)(outputs)

    tokens = integers(256, 64, 1025)
    return _classifier(network, tokens[:, :-1], tokens[:, 1:])
