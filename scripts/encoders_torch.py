"""A pretrained ResNet's pooled features in PyTorch: the reference for `check_encoders.py`.

It needs PyTorch and NumPy. Its arguments are an `.npz` of the weights and `pixels`, and the `.npy`
to write.
"""

import sys

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def features(w: dict[str, Tensor]) -> Tensor:
    def layer(x: Tensor, conv: str, norm: str, stride: int = 1) -> Tensor:
        kernel = w[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(w[f"{norm}.{part}"] for part in parts))

    x = (w["pixels"] / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    x = functional.max_pool2d(layer(x.permute(0, 3, 1, 2), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in sorted({name[:8] for name in w if name.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        strides = (1, stride, 1) if f"{block}.conv3.weight" in w else (stride, 1)
        y = x
        for n, step in enumerate(strides, start=1):
            y = layer(y.relu() if n > 1 else y, f"{block}.conv{n}", f"{block}.bn{n}", step)
        if f"{block}.downsample.0.weight" in w:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return x.mean((2, 3))


if __name__ == "__main__":
    arrays = {name: torch.tensor(array) for name, array in np.load(sys.argv[1]).items()}
    np.save(sys.argv[2], features(arrays).numpy())
