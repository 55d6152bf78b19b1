"""pix2pix's generators in PyTorch, with the module names of the authors' port. Needs PyTorch.

    python scripts/generators_torch.py tests/models/pix2pix/generators
    python scripts/generators_torch.py FOLDER --full_size

It saves each kind of generator in another of the forms that `torch.save` writes, and beside it
PyTorch's output for a fixed image. The tiny ones are the tests' fixtures. To hold the import to the
full-size ones, run tests/models/pix2pix/test_import.py with SNUGFIT_GENERATORS=FOLDER.
"""

import argparse
import json
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def normalizer(kind: str, width: int) -> nn.Module:
    if kind == "batch":
        return nn.BatchNorm2d(width)
    # Early releases of PyTorch stored running statistics for instance norm too.
    return nn.InstanceNorm2d(width, track_running_stats=True)


class Chain(nn.Module):
    def __init__(self, *modules: nn.Module, joins: bool = False) -> None:
        super().__init__()
        self.model = modules[0] if len(modules) == 1 else nn.Sequential(*modules)
        self.joins = joins

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.model(x)], dim=1) if self.joins else self.model(x)


def unet(levels: int, ngf: int, norm: str, channels: tuple[int, int]) -> nn.Module:
    widths, bias = [ngf * min(2**level, 8) for level in range(levels)], norm == "instance"
    inner: list[nn.Module] = []
    for level in reversed(range(1, levels)):
        outside, width = widths[level - 1], widths[level]
        modules = [nn.LeakyReLU(0.2, inplace=True), nn.Conv2d(outside, width, 4, 2, 1, bias=bias)]
        modules += [normalizer(norm, width), *inner] if inner else []
        up = nn.ConvTranspose2d(2 * width if inner else width, outside, 4, 2, 1, bias=bias)
        modules += [nn.ReLU(), up, normalizer(norm, outside)]
        modules += [nn.Dropout(0.0)] if inner and level >= 4 else []
        inner = [Chain(*modules, joins=True)]
    first = nn.Conv2d(channels[0], ngf, 4, 2, 1, bias=bias)
    last = nn.ConvTranspose2d(2 * ngf, channels[1], 4, 2, 1)
    return Chain(Chain(first, *inner, nn.ReLU(), last, nn.Tanh()))


class Residual(nn.Module):
    def __init__(self, width: int, norm: str, dropout: bool) -> None:
        super().__init__()

        def half() -> list[nn.Module]:
            conv = nn.Conv2d(width, width, 3, bias=norm == "instance")
            return [nn.ReflectionPad2d(1), conv, normalizer(norm, width)]

        self.conv_block = nn.Sequential(*half(), nn.ReLU(), *[nn.Dropout(0.0)] * dropout, *half())

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv_block(x)


def resnet(blocks: int, ngf: int, norm: str, dropout: bool) -> nn.Module:
    def layer(kind: Any, inputs: int, outputs: int, *geometry: int) -> list[nn.Module]:
        conv = kind(inputs, outputs, *geometry, bias=norm == "instance")
        return [conv, normalizer(norm, outputs), nn.ReLU()]

    modules = [nn.ReflectionPad2d(3), *layer(nn.Conv2d, 3, ngf, 7)]
    for width in (ngf, 2 * ngf):
        modules += layer(nn.Conv2d, width, 2 * width, 3, 2, 1)
    modules += [Residual(4 * ngf, norm, dropout) for _ in range(blocks)]
    for width in (2 * ngf, ngf):
        modules += layer(nn.ConvTranspose2d, 2 * width, width, 3, 2, 1, 1)
    return Chain(*modules, nn.ReflectionPad2d(3), nn.Conv2d(ngf, 3, 7), nn.Tanh())


def in_one_storage(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Every other element of one flat tensor, with each kernel's axes reversed in memory."""
    floats = {name: value for name, value in state.items() if value.is_floating_point()}
    sizes = [value.numel() for value in floats.values()]
    parts = torch.zeros(2 * sum(sizes))[1::2].split(sizes)
    for (name, value), part in zip(floats.items(), parts, strict=True):
        axes = list(reversed(range(value.ndim)))
        state[name] = part.view(value.shape[::-1]).permute(axes).copy_(value)
    return state


def save(folder: Path, name: str, keys: dict[str, Any], kept: int) -> None:
    """`name` says how the file is written. Every `kept`-th row and column of the output is kept."""
    channels = (1, 2) if keys.get("colorize") else (3, 3)
    if keys["generator"] == "unet":
        model = unet(keys["levels"], keys["ngf"], keys["norm"], channels)
    else:
        model = resnet(keys["residual_blocks"], keys["ngf"], keys["norm"], "dropout" not in keys)
    stored_type = {"half": torch.half, "bfloat16": torch.bfloat16}.get(name.split("_")[-1])
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter), alpha=0.2)
    side = keys["image_size"]
    image = np.sin(np.arange(side * side * channels[0]) ** 2 % 1009, dtype=np.float32)
    image = image.reshape(1, side, side, -1)
    if stored_type:
        model.to(stored_type).float()
    output = model(torch.from_numpy(image).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    np.save(folder / f"{name}.npy", output[:, ::kept, ::kept].contiguous().numpy())
    if stored_type:
        model.to(stored_type, memory_format=torch.channels_last)
    state = model.state_dict(keep_vars="parameters" in name)
    if "parallel" in name:
        state = OrderedDict((f"module.{key}", value) for key, value in state.items())
    state = in_one_storage(state) if "shared" in name else state
    torch.save(state, folder / f"{name}.pth", _use_new_zipfile_serialization="zip" in name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--full_size", action="store_true")
    flags = parser.parse_args()
    full = flags.full_size
    common = {"ngf": 64 if full else 1, "image_size": 256 if full else 32}
    u = common | {"generator": "unet", "levels": 8 if full else 5}
    r = common | {"generator": "resnet", "residual_blocks": 9 if full else 2}
    cases: dict[str, Any] = {
        "unet_legacy_parallel": u | {"norm": "batch"},
        "unet_zip_half": u | {"norm": "instance", "colorize": True},
        "resnet_zip_parameters_bfloat16": r | {"norm": "batch"},
        "resnet_legacy_shared": r | {"norm": "instance", "dropout": 0},
    }
    flags.folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    with torch.no_grad():
        for name, keys in cases.items():
            save(flags.folder, name, keys, kept=1 if full else 3)
    (flags.folder / "configs.json").write_text(json.dumps(cases, indent=2) + "\n")


if __name__ == "__main__":
    main()
