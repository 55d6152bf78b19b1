"""The network: a convolution, primary capsules, routed capsules, and a decoder."""

import itertools
import math
from collections.abc import Hashable, Sequence

import jax
from flax import nnx
from jaxtyping import Array, Float

from models.capsnet._keys import CapsNetKeys
from models.capsnet._layers import PrimaryCapsules, RoutedCapsules, initializers
from models.capsnet._routing import Capsules
from models.convolution import Conv
from train import Sites

Images = Float[Array, "batch height width channels"]


class CapsNet(nnx.Module):
    def __init__(self, config: CapsNetKeys, rngs: nnx.Rngs) -> None:
        deviation = 0.1 if config.init == "original" else None
        self.standardize = config.standardize
        self.conv = Conv(
            config.shape[2],
            config.conv_channels,
            config.kernel_size,
            padding=config.padding_pixels,
            rngs=rngs,
            **initializers(deviation and deviation / 2),
        )
        self.primary = PrimaryCapsules(
            config.conv_channels,
            config.primary_types,
            config.primary_width,
            config.kernel_size,
            padding=config.padding_pixels,
            deviation=deviation,
            rngs=rngs,
        )
        layers = [
            (config.primary_types * math.prod(config.grid), config.primary_width),
            *[(config.hidden_capsules, config.hidden_width)] * config.hidden_layers,
            (config.num_classes, config.class_width),
        ]
        self.routed = nnx.List(
            RoutedCapsules(
                *below,
                *above,
                rounds=config.routing_rounds,
                use_bias=config.routing_bias,
                leaky=config.leaky,
                deviation=deviation,
                rngs=rngs,
            )
            for below, above in itertools.pairwise(layers)
        )
        self.decoder = Decoder(config, deviation, rngs) if config.use_decoder else None

    def __call__(self, images: Images, sites: Sites | None = None) -> Capsules:
        """One capsule per class."""
        if self.standardize:
            images = jax.nn.standardize(images, axis=(1, 2, 3))
        capsules = self.primary(jax.nn.relu(self.conv(images)))
        for index, layer in enumerate(self.routed, start=1):
            capsules = layer(capsules, sites, f"routing {index}")
        return capsules


class Decoder(nnx.Module):
    """Draws the input again from class capsules, of which all but one are masked to zero."""

    def __init__(self, config: CapsNetKeys, deviation: float | None, rngs: nnx.Rngs) -> None:
        self.shape = config.shape
        sizes = (
            config.num_classes * config.class_width,
            config.decoder_width,
            2 * config.decoder_width,
            math.prod(config.shape),
        )
        self.layers = nnx.List(
            nnx.Linear(*pair, rngs=rngs, **initializers(deviation))
            for pair in itertools.pairwise(sizes)
        )

    def __call__(self, masked: Capsules) -> Images:
        x = masked.reshape(len(masked), -1)
        *hidden, last = self.layers
        for layer in hidden:
            x = jax.nn.relu(layer(x))
        return jax.nn.sigmoid(last(x)).reshape(len(x), *self.shape)


def labelled_axes(
    model: CapsNet, config: CapsNetKeys, classes: Sequence[str]
) -> dict[str, dict[int, Sequence[Hashable]]]:
    """The axes that the data decides. A place means the same only in a picture of the same size."""
    axes: dict[str, dict[int, Sequence[Hashable]]] = {}
    if not isinstance(model, CapsNet):  # A config may have replaced it, or any of its parts.
        return axes
    first, last, path = model.routed[0], model.routed[-1], f"routed/{len(model.routed) - 1}"
    if isinstance(first, RoutedCapsules):
        axes["routed/0/weights"] = {0: _each([config.grid], first.weights.shape[0])}
    if isinstance(last, RoutedCapsules):
        axes.setdefault(f"{path}/weights", {})[1] = classes
        if last.bias is not None:
            axes[f"{path}/bias"] = {0: classes}
    if isinstance(model.decoder, Decoder):
        pixels = _each([config.shape], math.prod(config.shape))
        axes["decoder/layers/0/kernel"] = {0: _each(classes, config.class_width)}
        axes["decoder/layers/2/kernel"] = {1: pixels}
        axes["decoder/layers/2/bias"] = {0: pixels}
    return axes


def _each(labels: Sequence[Hashable], positions: int) -> list[Hashable]:
    return list(itertools.product(labels, range(positions)))
