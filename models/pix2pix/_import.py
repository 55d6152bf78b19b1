"""A generator's weights, from the state dict of the authors' PyTorch port (`*_net_G.pth`)."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from flax import nnx
from pydantic import TypeAdapter

from models.pix2pix._keys import Pix2PixKeys
from models.pix2pix._network import Pix2Pix, ResNet, UNet
from train import InputError

Shapes = Mapping[str, tuple[int, ...]]

_UNUSED = (".running_mean", ".running_var", ".num_batches_tracked")
"""pix2pix normalises by the statistics of the image at hand, even in testing."""
_FIRST_BLOCK = 10
_REMEDY = "Give the *_net_G.pth of a U-Net or ResNet generator with batch or instance norm."


@dataclass(frozen=True, kw_only=True)
class _GeneratorKeys(Pix2PixKeys):
    """The keys that a file gives away, which serve only to work out a generator's shapes."""

    def task(self) -> NoReturn:
        raise TypeError("These keys describe a generator, and no run.")

    def network(self, rngs: nnx.Rngs) -> Pix2Pix:
        return Pix2Pix(self, rngs)

    def loss_terms(self, *_: Any) -> NoReturn:
        self.task()


def loaders(
    config: Pix2PixKeys, shapes: Shapes, read: Callable[[str], np.ndarray]
) -> dict[str, Callable[[], np.ndarray]]:
    """For each of the generator's variables, what reads it. Names and sizes are checked now."""
    if config.overrides("network"):
        generator = nnx.eval_shape(lambda: config.network(nnx.Rngs(0))).generator
        if not isinstance(generator, UNet | ResNet):
            raise InputError("This config replaces the generator. Name a built-in --config.")
    shapes = {name: shape for name, shape in shapes.items() if not name.endswith(_UNUSED)}
    keys = _config_keys(shapes)
    layout = _layout(keys, has_dropout="dropout" not in keys)
    _check_shapes(shapes, dict(layout.values()))
    now = vars(config) | {f"{pixels.side}_channels": pixels.channels for pixels in config.formats}
    if changes := {key: value for key, value in keys.items() if now[key] != value}:
        if config.image_size % (multiple := 2 ** keys.get("levels", 2)):
            changes["image_size"] = config.image_size + -config.image_size % multiple
        flags = " ".join(f"--config.{key}={str(value).lower()}" for key, value in changes.items())
        raise InputError(f"Its generator differs from this config's. It matches {flags}")

    def load(name: str) -> np.ndarray:
        values = read(name)
        # PyTorch has (out, in, rows, columns), and for a transpose (in, out, rows, columns).
        return values.transpose(2, 3, 1, 0) if values.ndim == 4 else values

    return {path: functools.partial(load, name) for path, (name, _) in layout.items()}


def _config_keys(shapes: Shapes) -> dict[str, Any]:
    """The keys that the names and the sizes give away."""
    kernels = {name: shape for name, shape in shapes.items() if len(shape) == 4}
    keys: dict[str, Any]
    if first := kernels.get("model.model.0.weight"):
        keys = {"generator": "unet", "levels": (len(kernels) + 1) // 2}
        outputs = kernels.get("model.model.3.weight", (0, 3))[1]
    elif first := kernels.get("model.1.weight"):
        blocks = sum(bool(re.fullmatch(r"model\.\d+\.conv_block\.1\.weight", n)) for n in kernels)
        keys = {"generator": "resnet", "residual_blocks": blocks}
        outputs = kernels.get(f"model.{_FIRST_BLOCK + blocks + 7}.weight", (3,))[0]
        if f"model.{_FIRST_BLOCK}.conv_block.5.weight" in kernels:
            keys["dropout"] = 0
    else:
        kind = "a discriminator" if "model.0.weight" in kernels else "not a pix2pix generator"
        raise InputError(f"It is {kind}: it starts with {next(iter(shapes), '')!r}. {_REMEDY}")
    width, inputs, *_ = first
    scaled = any(len(shape) == 1 and name.endswith(".weight") for name, shape in shapes.items())
    norm = "batch" if scaled else "instance"
    keys |= {"ngf": width, "norm": norm, "colorize": (inputs, outputs) == (1, 2)}
    return (
        keys if keys["colorize"] else keys | {"input_channels": inputs, "target_channels": outputs}
    )


def _layout(keys: dict[str, Any], *, has_dropout: bool) -> dict[str, tuple[str, tuple[int, ...]]]:
    """By our path, PyTorch's name and shape."""
    try:
        alone = keys | {"use_gan": False, "image_size": 2 ** keys.get("levels", 2)}
        config = TypeAdapter(_GeneratorKeys).validate_python(alone)
    except ValueError:
        raise InputError(f"No config has a generator of its size, {keys}. {_REMEDY}") from None
    unet = config.generator == "unet"
    places = dict(_unet(config.levels) if unet else _resnet(config.residual_blocks, has_dropout))
    model = nnx.eval_shape(lambda: config.network(nnx.Rngs(0)))
    layout = {}
    for path, variable in nnx.to_flat_state(nnx.state(model)):
        _, *layer, module, part = map(str, path)
        # A norm is the module after its convolution.
        sequence, index = places["/".join(layer)]
        name = f"{sequence}.{index + (module == 'norm')}.{'bias' if part == 'bias' else 'weight'}"
        shape = tuple(variable.shape)
        shape = (shape[3], shape[2], *shape[:2]) if part == "kernel" else shape
        layout["/".join(map(str, path))] = name, shape
    return layout


def _unet(levels: int) -> Iterator[tuple[str, tuple[str, int]]]:
    """Each of our layers, with the `Sequential` that holds its convolution and the index there."""
    yield from [("down/0", ("model.model", 0)), ("up/0", ("model.model", 3))]
    for level in range(1, levels):
        sequence = "model.model.1.model" + ".3.model" * (level - 1)
        yield f"down/{level}", (sequence, 1)
        yield f"up/{level}", (sequence, 3 if level == levels - 1 else 5)


def _resnet(blocks: int, has_dropout: bool) -> Iterator[tuple[str, tuple[str, int]]]:
    end = _FIRST_BLOCK + blocks
    outer = {"first": 1, "down/0": 4, "down/1": 7, "up/0": end, "up/1": end + 3, "last": end + 7}
    yield from ((layer, ("model", index)) for layer, index in outer.items())
    for block in range(blocks):
        sequence = f"model.{_FIRST_BLOCK + block}.conv_block"
        yield f"blocks/{block}/0", (sequence, 1)
        yield f"blocks/{block}/1", (sequence, 5 + has_dropout)


def _check_shapes(found: Shapes, wanted: Shapes) -> None:
    for name in {**wanted, **found}:
        if name not in wanted:
            raise InputError(f"No config has a place for its {name!r}. {_REMEDY}")
        if found.get(name) != wanted[name]:
            problem = f"has {found[name]}" if name in found else "is missing"
            raise InputError(
                f"No config matches it: {name} should have the shape {wanted[name]}, but "
                f"{problem}. {_REMEDY}"
            )
