"""The generators and the discriminator of pix2pix."""

from typing import Any

import jax.numpy as jnp
from flax import nnx

from models._dropout import dropout
from models.convolution import Conv, ConvTranspose
from models.pix2pix._keys import Pix2PixKeys
from models.pix2pix._layers import Images, Keys, Norm, kernel_init

_LEAK = 0.2


class Layer(nnx.Module):
    """A convolution and the norm that belongs to its output, if any."""

    def __init__(self, conv: Conv | ConvTranspose, norm: Norm | None) -> None:
        self.conv, self.norm = conv, norm

    def __call__(self, x: Images) -> Images:
        x = self.conv(x)
        return x if self.norm is None else self.norm(x)


class _Layers:
    """Makes layers by the rule of the PyTorch port: batch norm replaces a convolution's bias."""

    def __init__(self, norm: str, rngs: nnx.Rngs) -> None:
        self._norm, self._rngs = norm, rngs

    def __call__(
        self,
        kind: type[Conv] | type[ConvTranspose],
        inputs: int,
        outputs: int,
        size: int,
        *,
        norm: bool = True,
        bias: bool = False,
        **geometry: Any,
    ) -> Layer:
        use_bias = bias or self._norm == "instance"
        conv = kind(
            inputs,
            outputs,
            size,
            use_bias=use_bias,
            kernel_init=kernel_init,
            rngs=self._rngs,
            **geometry,
        )
        return Layer(conv, Norm(self._norm, outputs, self._rngs) if norm else None)


class UNet(nnx.Module):
    """An encoder and a decoder, with a skip from each level of one to the same of the other."""

    def __init__(self, config: Pix2PixKeys, rngs: nnx.Rngs) -> None:
        layer = _Layers(config.norm, rngs)
        inputs, outputs = config.channels
        widths = [config.ngf * min(2**level, 8) for level in range(config.levels)]
        innermost = config.levels - 1
        # Both lists run from the outermost level to the innermost.
        self.down = nnx.List(
            layer(Conv, [inputs, *widths][i], width, 4, norm=0 < i < innermost, stride=2, padding=1)
            for i, width in enumerate(widths)
        )
        self.up = nnx.List(
            layer(
                ConvTranspose,
                width if i == innermost else 2 * width,
                [outputs, *widths][i],
                4,
                norm=i > 0,
                bias=i == 0,
                stride=2,
                padding=1,
            )
            for i, width in enumerate(widths)
        )
        self.dropout = config.dropout

    def __call__(self, images: Images, keys: Keys | None = None) -> Images:
        skips = [self.down[0](images)]
        for layer in self.down[1:]:
            skips.append(layer(nnx.leaky_relu(skips[-1], _LEAK)))
        x = skips.pop()
        for level in reversed(range(1, len(self.up))):
            x = self.up[level](nnx.relu(x))
            # The levels between the four outermost and the innermost have dropout.
            if 4 <= level < len(self.up) - 1:
                x = dropout(x, self.dropout, keys, level)
            x = jnp.concatenate([skips.pop(), x], axis=-1)
        return jnp.tanh(self.up[0](nnx.relu(x)))


class ResNet(nnx.Module):
    """Johnson et al.'s generator: two halvings, residual blocks, and two doublings."""

    def __init__(self, config: Pix2PixKeys, rngs: nnx.Rngs) -> None:
        layer, ngf = _Layers(config.norm, rngs), config.ngf
        inputs, outputs = config.channels
        self.first = layer(Conv, inputs, ngf, 7)
        self.down = nnx.List(layer(Conv, n, 2 * n, 3, stride=2, padding=1) for n in (ngf, 2 * ngf))
        self.blocks = nnx.List(
            nnx.List(layer(Conv, 4 * ngf, 4 * ngf, 3) for _ in range(2))
            for _ in range(config.residual_blocks)
        )
        self.up = nnx.List(
            layer(ConvTranspose, 2 * n, n, 3, stride=2, padding=1, output_padding=1)
            for n in (2 * ngf, ngf)
        )
        self.last = layer(Conv, ngf, outputs, 7, norm=False, bias=True)
        self.dropout = config.dropout

    def __call__(self, images: Images, keys: Keys | None = None) -> Images:
        x = nnx.relu(self.first(_reflect(images, 3)))
        for layer in self.down:
            x = nnx.relu(layer(x))
        for index, (first, second) in enumerate(self.blocks):
            y = dropout(nnx.relu(first(_reflect(x, 1))), self.dropout, keys, index)
            x += second(_reflect(y, 1))
        for layer in self.up:
            x = nnx.relu(layer(x))
        return jnp.tanh(self.last(_reflect(x, 3)))


class PatchGAN(nnx.Module):
    """One logit for each patch of an input and its output: 70 x 70 pixels with three layers."""

    def __init__(self, config: Pix2PixKeys, rngs: nnx.Rngs) -> None:
        layer, depth = _Layers(config.norm, rngs), config.discriminator_layers
        widths = [sum(config.channels), *(config.ndf * min(2**i, 8) for i in range(depth + 1)), 1]
        self.layers = nnx.List(
            layer(
                Conv,
                widths[i],
                widths[i + 1],
                4,
                stride=2 if i < depth else 1,
                padding=1,
                norm=0 < i <= depth,
                bias=not 0 < i <= depth,
            )
            for i in range(depth + 2)
        )

    def __call__(self, inputs: Images, outputs: Images) -> Images:
        x = jnp.concatenate([inputs, outputs], axis=-1)
        *hidden, last = self.layers
        for layer in hidden:
            x = nnx.leaky_relu(layer(x), _LEAK)
        return last(x)


class Pix2Pix(nnx.Module):
    def __init__(self, config: Pix2PixKeys, rngs: nnx.Rngs) -> None:
        self.generator = UNet(config, rngs) if config.generator == "unet" else ResNet(config, rngs)
        if config.use_gan:
            self.discriminator = PatchGAN(config, rngs)


def _reflect(x: Images, width: int) -> Images:
    return jnp.pad(x, [(0, 0), (width, width), (width, width), (0, 0)], mode="reflect")
