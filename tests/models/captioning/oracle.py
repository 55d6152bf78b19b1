"""The captioner in NumPy float64. Encoders read tensors by torchvision's names and layout."""

import numpy as np

from tests import oracles

VGG_CONVS = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)
VGG_POOLS = (2, 7, 14, 21, 28)
RESNET_BLOCKS = {"resnet18": (2, 2, 2, 2), "resnet50": (3, 4, 6, 3)}


def relu(x):
    return np.maximum(x, 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def max_pool(x, size, padding):
    x = np.pad(x, [(0, 0), (padding,) * 2, (padding,) * 2, (0, 0)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(x, (size, size), axis=(1, 2))
    return windows[:, ::2, ::2].max((-2, -1))


class Checkpoint(dict):
    """Draws each tensor when a forward pass first asks for it."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def tensor(self, name, *shape, mean=0.0):
        deviation = np.sqrt(2 / np.prod(shape[1:])) if len(shape) > 1 else 0.1
        return self.setdefault(name, np.float32(self.rng.normal(mean, deviation, shape)))

    def conv(self, name, x, outputs, size, stride=1):
        kernel = self.tensor(f"{name}.weight", outputs, x.shape[-1], size, size)
        return oracles.conv(x, kernel.transpose(2, 3, 1, 0), stride, size // 2)

    def norm(self, name, x):
        means = {"weight": 0.6, "bias": 0, "running_mean": 0, "running_var": 1}
        scale, bias, mean, variance = (
            self.tensor(f"{name}.{part}", x.shape[-1], mean=m) for part, m in means.items()
        )
        return (x - mean) / np.sqrt(variance + 1e-5) * scale + bias

    def vgg16(self, x, width):
        for index in VGG_CONVS:
            outputs = width * min(8, 2 ** sum(pool < index for pool in VGG_POOLS))
            name = f"features.{index}"
            x = relu(self.conv(name, x, outputs, 3) + self.tensor(f"{name}.bias", outputs))
            x = max_pool(x, 2, 0) if index in VGG_POOLS else x
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)  # By channel, row and column.
        for name in ("classifier.0", "classifier.3"):
            weight = self.tensor(f"{name}.weight", 64 * width, x.shape[1])
            x = relu(x @ weight.T + self.tensor(f"{name}.bias", 64 * width))
        return x

    def resnet(self, x, width, encoder):
        x = max_pool(relu(self.norm("bn1", self.conv("conv1", x, width, 7, 2))), 3, 1)
        for level, count in enumerate(RESNET_BLOCKS[encoder]):
            for block in range(count):
                name, n = f"layer{level + 1}.{block}", width * 2**level
                stride = 2 if level and not block else 1
                layers = [(n, 3, stride), (n, 3, 1)]
                if encoder == "resnet50":
                    layers = [(n, 1, 1), (n, 3, stride), (4 * n, 1, 1)]
                y = x
                for i, layer in enumerate(layers, start=1):
                    y = self.norm(f"{name}.bn{i}", self.conv(f"{name}.conv{i}", y, *layer))
                    y = relu(y) if i < len(layers) else y
                if y.shape != x.shape:
                    x = self.conv(f"{name}.downsample.0", x, y.shape[-1], 1, stride)
                    x = self.norm(f"{name}.downsample.1", x)
                x = relu(x + y)
        return x.mean((1, 2))


def log_probability(w, features, words):
    """Of one caption and its end token. The LSTM reads the image, the start token, the words."""
    w = {path: np.float64(value) for path, value in w.items()}
    image = relu(features @ w["projection/kernel"] + w["projection/bias"])
    cell = hidden = np.zeros(len(w["language/from_hidden/kernel"]))
    total = 0.0
    for x, target in zip(
        [image, *w["language/embedding"][[0, *words]]], [None, *words, 0], strict=True
    ):
        gates = x @ w["language/from_input/kernel"] + w["language/from_input/bias"]
        gates += hidden @ w["language/from_hidden/kernel"] + w["language/from_hidden/bias"]
        i, f, o, g = gates.reshape(4, -1)
        cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
        hidden = sigmoid(o) * np.tanh(cell)
        if target is not None:
            logits = w["language/output"] @ hidden + w["language/output_bias"]
            total += logits[target] - np.logaddexp.reduce(logits)
    return total
