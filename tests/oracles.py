"""The layers in NumPy float64, written from their equations and sharing no code with the models."""

import numpy as np


def conv(x, kernel, stride=1, padding=0):
    """y[n, i, j, o] = sum over a, b, c of x[n, s i + a - p, s j + b - p, c] k[a, b, c, o]"""
    x = np.pad(np.float64(x), [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    rows, columns, _, outputs = kernel.shape
    y = np.zeros(
        (len(x), (x.shape[1] - rows) // stride + 1, (x.shape[2] - columns) // stride + 1, outputs)
    )
    for i, j in np.ndindex(y.shape[1:3]):
        window = x[:, stride * i : stride * i + rows, stride * j : stride * j + columns]
        y[:, i, j] = np.tensordot(window, np.float64(kernel), 3)
    return y


def conv_transpose(y, kernel, stride, padding, size):
    """Each input pixel stamps the kernel onto an output of `size`."""
    rows, columns, outputs, _ = kernel.shape
    x = np.zeros((len(y), size[0] + 2 * padding, size[1] + 2 * padding, outputs))
    for i, j in np.ndindex(y.shape[1:3]):
        stamp = np.einsum("no,abco->nabc", np.float64(y[:, i, j]), np.float64(kernel))
        x[:, stride * i : stride * i + rows, stride * j : stride * j + columns] += stamp
    return x[:, padding : padding + size[0], padding : padding + size[1]]


def kernel_gradient(x, dy, taps, stride, padding):
    x = np.pad(np.float64(x), [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    gradient = np.zeros((*taps, x.shape[3], dy.shape[3]))
    for a, b in np.ndindex(*taps):
        seen = x[:, a::stride, b::stride][:, : dy.shape[1], : dy.shape[2]]
        gradient[a, b] = np.einsum("nijc,nijo->co", seen, np.float64(dy))
    return gradient


class Pix2Pix:
    """The networks, reading their weights by checkpoint path. `drop(x, layer)` is the dropout."""

    def __init__(self, weights, norm, drop=lambda x, layer: x):
        self.weights, self.kind, self.drop = weights, norm, drop

    def conv(self, name, x, stride=1, padding=0):
        y = conv(x, self.weights[f"{name}/conv/kernel"], stride, padding)
        return y + self.weights.get(f"{name}/conv/bias", 0)

    def double(self, name, x):
        size = (2 * x.shape[1], 2 * x.shape[2])
        y = conv_transpose(x, self.weights[f"{name}/conv/kernel"], 2, 1, size)
        return y + self.weights.get(f"{name}/conv/bias", 0)

    def norm(self, name, x):
        axes = (0, 1, 2) if self.kind == "batch" else (1, 2)
        x = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)
        if self.kind == "instance":
            return x
        return x * self.weights[f"{name}/norm/scale"] + self.weights[f"{name}/norm/bias"]

    def unet(self, x, levels, level=0):
        down, up = f"generator/down/{level}", f"generator/up/{level}"
        y = self.conv(down, leaky(x) if level else x, 2, 1)
        if level < levels - 1:
            y = self.unet(self.norm(down, y) if level else y, levels, level + 1)
        y = self.double(up, np.maximum(y, 0))
        if level == 0:
            return np.tanh(y)
        y = self.norm(up, y)
        # Counted from the innermost, the port drops out in up layers 2 to `levels` - 4.
        if 2 <= levels - level <= levels - 4:
            y = self.drop(y, level)
        return np.concatenate([x, y], axis=-1)

    def resnet(self, x, blocks):
        def reflected(name, x, width):
            edges = [(0, 0), (width, width), (width, width), (0, 0)]
            return self.conv(name, np.pad(x, edges, mode="reflect"))

        def finish(name, x):
            return np.maximum(self.norm(name, x), 0)

        x = finish("generator/first", reflected("generator/first", x, 3))
        for name in ("generator/down/0", "generator/down/1"):
            x = finish(name, self.conv(name, x, 2, 1))
        for block in range(blocks):
            first, second = (f"generator/blocks/{block}/{i}" for i in range(2))
            y = self.drop(finish(first, reflected(first, x, 1)), block)
            x = x + self.norm(second, reflected(second, y, 1))
        for name in ("generator/up/0", "generator/up/1"):
            x = finish(name, self.double(name, x))
        return np.tanh(reflected("generator/last", x, 3))

    def patchgan(self, inputs, outputs, layers):
        x = leaky(self.conv("discriminator/layers/0", np.concatenate([inputs, outputs], -1), 2, 1))
        for i in range(1, layers + 1):
            name = f"discriminator/layers/{i}"
            x = leaky(self.norm(name, self.conv(name, x, 2 if i < layers else 1, 1)))
        return self.conv(f"discriminator/layers/{layers + 1}", x, 1, 1)


def leaky(x):
    return np.where(x > 0, x, 0.2 * x)
