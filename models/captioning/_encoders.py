"""The CNNs, without their classifiers. Layers have torchvision's names where it has any."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Key

from models._dropout import dropout
from models.convolution import Conv

Images = Float[Array, "batch height width channels"]
Features = Float[Array, "batch features"]
Keys = Key[Array, " batch"] | None

VGG_GROUPS = ((1, 1), (2, 2), (4, 4, 4), (8, 8, 8), (8, 8, 8))
"""The widths of its convolutions, in units of the first. Each group ends in a max-pool."""

# Uniform draws take no temporaries, and for a frozen encoder initialising could be the peak.
_HE = nnx.initializers.he_uniform()


class VGG16(nnx.Module):
    def __init__(self, width: int, image_size: int, rate: float, rngs: nnx.Rngs) -> None:
        self.groups, inputs = nnx.List[nnx.List[Conv]](), 3
        for group in VGG_GROUPS:
            self.groups.append(nnx.List())
            for outputs in (width * factor for factor in group):
                conv = Conv(inputs, outputs, 3, padding=1, kernel_init=_HE, rngs=rngs)
                self.groups[-1].append(conv)
                inputs = outputs
        # One matrix for each row of the last map. As one array, fc6 would be 392 MiB, and that
        # is held again while it is saved, loaded or given a gradient.
        side, hidden = image_size // 32, 64 * width
        share = nnx.initializers.variance_scaling(2 / side, "fan_in", "uniform")
        self.fc6 = nnx.List(
            nnx.Linear(side * inputs, hidden, use_bias=row == 0, kernel_init=share, rngs=rngs)
            for row in range(side)
        )
        self.fc7 = nnx.Linear(hidden, hidden, kernel_init=_HE, rngs=rngs)
        self.rate = rate

    def __call__(self, x: Images, keys: Keys = None) -> Features:
        for group in self.groups:
            for conv in group:
                x = jax.nn.relu(conv(x))
            x = nnx.max_pool(x, (2, 2), (2, 2))
        first, *rows = (layer(x[:, i].reshape(len(x), -1)) for i, layer in enumerate(self.fc6))
        x = sum(rows, first)
        x = dropout(jax.nn.relu(x), self.rate, keys, 6)
        return dropout(jax.nn.relu(self.fc7(x)), self.rate, keys, 7)


class FixedNorm(nnx.Module):
    """Batch norm with its pretrained statistics, which never change. Examples stay independent."""

    def __init__(self, channels: int, scale: float = 1.0) -> None:
        self.weight = nnx.Param(jnp.full(channels, scale, jnp.float32))
        self.bias = nnx.Param(jnp.zeros(channels))
        self.running_mean = nnx.BatchStat(jnp.zeros(channels))
        self.running_var = nnx.BatchStat(jnp.ones(channels))

    def __call__(self, x: Images) -> Images:
        scale = self.weight[...] * jax.lax.rsqrt(self.running_var[...] + 1e-5)
        return (x - self.running_mean[...]) * scale + self.bias[...]


class Residual(nnx.Module):
    """Two 3x3 convolutions or, as a bottleneck, 1x1, 3x3 and 1x1. The 3x3 one takes the stride."""

    def __init__(self, inputs: int, width: int, stride: int, narrow: bool, rngs: nnx.Rngs) -> None:
        outputs = 4 * width if narrow else width
        layers = (
            [(inputs, width, 1, 1), (width, width, 3, stride), (width, outputs, 1, 1)]
            if narrow
            else [(inputs, width, 3, stride), (width, width, 3, 1)]
        )
        self.convs = nnx.List(_conv(*layer, rngs) for layer in layers)
        # With random weights, a small last scale keeps the sum of many blocks from growing.
        self.norms = nnx.List([*(FixedNorm(width) for _ in layers[1:]), FixedNorm(outputs, 0.25)])
        self.downsample = (
            nnx.List([_conv(inputs, outputs, 1, stride, rngs), FixedNorm(outputs)])
            if stride > 1 or inputs != outputs
            else None
        )

    def __call__(self, x: Images) -> Images:
        y = x
        for index, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            y = norm(conv(jax.nn.relu(y) if index else y))
        for layer in self.downsample or ():
            x = layer(x)
        return jax.nn.relu(x + y)


class ResNet(nnx.Module):
    def __init__(self, width: int, depth: int, rngs: nnx.Rngs) -> None:
        counts, narrow = {18: ((2, 2, 2, 2), False), 50: ((3, 4, 6, 3), True)}[depth]
        self.conv1, self.bn1 = _conv(3, width, 7, 2, rngs), FixedNorm(width)
        self.layers, inputs = nnx.List[nnx.List[Residual]](), width
        for level, count in enumerate(counts):
            self.layers.append(nnx.List())
            for index in range(count):
                stride = 2 if level and not index else 1
                self.layers[-1].append(Residual(inputs, width << level, stride, narrow, rngs))
                inputs = (4 if narrow else 1) * width << level

    def __call__(self, x: Images, keys: Keys = None) -> Features:
        x = nnx.max_pool(jax.nn.relu(self.bn1(self.conv1(x))), (3, 3), (2, 2), ((1, 1), (1, 1)))
        for layer in self.layers:
            for block in layer:
                x = block(x)
        return x.mean((1, 2))


def _conv(inputs: int, outputs: int, size: int, stride: int, rngs: nnx.Rngs) -> Conv:
    return Conv(
        inputs,
        outputs,
        size,
        stride=stride,
        padding=size // 2,
        use_bias=False,
        kernel_init=_HE,
        rngs=rngs,
    )
