"""The generators and the discriminator of pix2pix.

Each block ends in its convolution and leaves the norm to the next. A gradient does not need a
convolution's output, so recomputing such a block repeats only its cheap elementwise part.
"""

import functools
from typing import Any

import jax.numpy as jnp
from flax import nnx

from models._dropout import dropout
from models.convolution import Conv, ConvTranspose
from models.pix2pix._keys import Pix2PixKeys
from models.pix2pix._layers import Images, Keys, Norm, kernel_init
from train import Sites

_LEAK = 0.2


class Layer(nnx.Module):
    """A convolution and the norm that belongs to its output, if any."""

    def __init__(self, conv: Conv | ConvTranspose, norm: Norm | None) -> None:
        self.conv, self.norm = conv, norm

    def normalize(self, x: Images) -> Images:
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

    def __call__(self, images: Images, keys: Keys, sites: Sites) -> Images:
        innermost = len(self.down) - 1

        def descend(level: int, x: Images) -> Images:
            return self.down[level].conv(nnx.leaky_relu(self.down[level - 1].normalize(x), _LEAK))

        def ascend(level: int, skip: Images, x: Images | None) -> Images:
            joined = self.down[level].normalize(skip)
            if x is not None:
                x = self.up[level + 1].normalize(x)
                # The levels between the four outermost and the innermost have dropout.
                if 4 <= level + 1 < innermost:
                    x = dropout(x, self.dropout, keys, level + 1)
                joined = jnp.concatenate([joined, x], axis=-1)
            return self.up[level].conv(nnx.relu(joined))

        skips = [self.down[0].conv(images)]
        for level in range(1, innermost + 1):
            step = functools.partial(descend, level)
            skips.append(sites.block(f"generator/down{level + 1}", step, skips[-1]))
        x: Any = None
        for level in reversed(range(innermost + 1)):
            step = functools.partial(ascend, level)
            x = sites.block(f"generator/up{level + 1}", step, skips[level], x)
        return jnp.tanh(x)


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

    def __call__(self, images: Images, keys: Keys, sites: Sites) -> Images:
        def resample(before: Layer, layer: Layer, x: Images) -> Images:
            return layer.conv(nnx.relu(before.normalize(x)))

        def residual(index: int, x: Images) -> Images:
            first, second = self.blocks[index]
            y = nnx.relu(first.normalize(first.conv(_reflect(x, 1))))
            y = dropout(y, self.dropout, keys, index)
            return x + second.normalize(second.conv(_reflect(y, 1)))

        def finish(x: Images) -> Images:
            return self.last.conv(_reflect(nnx.relu(self.up[1].normalize(x)), 3))

        x = self.first.conv(_reflect(images, 3))
        x = sites.block("generator/down1", resample, self.first, self.down[0], x)
        x = sites.block("generator/down2", resample, self.down[0], self.down[1], x)
        x = nnx.relu(self.down[1].normalize(x))
        for index in range(len(self.blocks)):
            x = sites.block(f"generator/block{index + 1}", functools.partial(residual, index), x)
        x = sites.block("generator/up2", resample, self.up[0], self.up[1], self.up[0].conv(x))
        return jnp.tanh(sites.block("generator/last", finish, x))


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

    def __call__(self, inputs: Images, outputs: Images, sites: Sites) -> Images:
        def judge(before: Layer, layer: Layer, x: Images) -> Images:
            return layer.conv(nnx.leaky_relu(before.normalize(x), _LEAK))

        x = self.layers[0].conv(jnp.concatenate([inputs, outputs], axis=-1))
        for i in range(1, len(self.layers)):
            x = sites.block(f"discriminator/layer{i + 1}", judge, *self.layers[i - 1 : i + 1], x)
        return x


class Pix2Pix(nnx.Module):
    def __init__(self, config: Pix2PixKeys, rngs: nnx.Rngs) -> None:
        self.generator = UNet(config, rngs) if config.generator == "unet" else ResNet(config, rngs)
        if config.use_gan:
            self.discriminator = PatchGAN(config, rngs)


def _reflect(x: Images, width: int) -> Images:
    return jnp.pad(x, [(0, 0), (width, width), (width, width), (0, 0)], mode="reflect")
