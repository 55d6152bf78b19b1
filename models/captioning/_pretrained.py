"""An encoder's weights, from a safetensors file of torchvision, timm or Transformers."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import safetensors

from models.captioning._encoders import VGG_GROUPS
from train import InputError

STANDARD = {
    "vgg16": "timm/vgg16.tv_in1k",
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
}
_REMEDY = "Set encoder_weights to a hub name, a .safetensors file, or random."
_FILE, _CONFIG = "model.safetensors", "config.json"
_TIMM_VGG = {"classifier.0": "pre_logits.fc1", "classifier.3": "pre_logits.fc2"}
_NOT_NEEDED = re.compile(r"(fc|head\.fc|classifier\.[16])\..*|.*\.num_batches_tracked")
"""The classifier, which the captioner replaces, and the counters of batch norm."""
_TRANSFORMERS_STEM = "embedder.embedder.convolution.weight"
_TRANSFORMERS_KEYS = {
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}
"""What changes a ResNet's features without changing a shape, and the values that ours has."""
_ROWS_AT_ONCE = 128

Shape = tuple[int, ...]


def find_weights(source: str) -> Path:
    """A local file, a folder that holds `model.safetensors`, or a name on the Hugging Face hub."""
    path = Path(source).expanduser()
    if path.exists():
        return path / _FILE if path.is_dir() else path
    is_file = path.suffix.lower() in (".safetensors", ".pth", ".pt", ".bin")
    if is_file or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
        raise InputError(f"The encoder's weights {source} do not exist. {_REMEDY}")
    import huggingface_hub

    try:
        file = Path(huggingface_hub.hf_hub_download(source, _FILE))
    except Exception as error:  # The hub's client raises its own kinds and its HTTP library's.
        reason = " ".join(str(error).split())  # The status comes first, and the cause below it.
        raise InputError(f"Cannot download {source}/{_FILE} ({reason}). {_REMEDY}") from None
    with contextlib.suppress(Exception):  # Not every model has one. It lands beside the weights.
        huggingface_hub.hf_hub_download(source, _CONFIG)
    return file


def loaders(file: Path, shapes: Mapping[str, Shape]) -> dict[str, Callable[[], np.ndarray]]:
    """For each of an encoder's variables, what reads it. Names and sizes are checked now."""
    try:
        with safetensors.safe_open(file, "numpy") as opened:
            stored = {name: tuple(opened.get_slice(name).get_shape()) for name in opened.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{file} is not a safetensors file ({error}). {_REMEDY}") from None
    side = sum(bool(re.fullmatch(r"fc6/\d+/kernel", path)) for path in shapes)
    naming: Callable[[str], str] = _torchvision_name
    for prefix in ("", "resnet."):  # Of ResNetModel, and of ResNetForImageClassification.
        if "conv1/kernel" in shapes and prefix + _TRANSFORMERS_STEM in stored:
            _check_architecture(file.with_name(_CONFIG))
            naming = functools.partial(_transformers_name, prefix)
    found: dict[str, Callable[[], np.ndarray]] = {}
    unused = {name for name in stored if not _NOT_NEEDED.fullmatch(name)}
    for path, shape in shapes.items():
        name = expected = naming(path)
        layer, _, part = name.rpartition(".")
        if name not in stored and layer in _TIMM_VGG:
            name = f"{_TIMM_VGG[layer]}.{part}"
        row = int(path.split("/")[1]) if path.startswith("fc6") and len(shape) == 2 else None
        if stored.get(name) not in (
            wanted := _stored_shapes(shape, side if row is not None else 1)
        ):
            problem = f"has the shape {stored[name]}" if name in stored else "is missing"
            raise InputError(
                f"{file} does not suit this encoder: {expected} should have the "
                f"shape {wanted[0]}, but {problem}. The file needs the names of torchvision, timm "
                "or Transformers. Check encoder, image_size and encoder_weights."
            )
        found[path] = functools.partial(_read, file, name, shape, row, side)
        unused.discard(name)
    if unused:
        raise InputError(
            f"{file} is of another network: this encoder has no place for {len(unused)} of its "
            f"arrays, such as {min(unused)}. Set encoder_weights to a plain VGG-16, ResNet-18 or "
            "ResNet-50, and encoder to match."
        )
    return found


def _torchvision_name(path: str) -> str:
    *layer, part = path.split("/")
    match layer:
        case ["groups", group, index]:
            # `features` also counts a ReLU after each convolution, and a pool after each group.
            earlier = sum(2 * len(widths) + 1 for widths in VGG_GROUPS[: int(group)])
            name = f"features.{earlier + 2 * int(index)}"
        case ["fc6", _]:
            name = "classifier.0"
        case ["fc7"]:
            name = "classifier.3"
        case ["layers", level, block, kind, index]:
            inner = {"convs": f"conv{int(index) + 1}", "norms": f"bn{int(index) + 1}"}
            name = f"layer{int(level) + 1}.{block}.{inner.get(kind, f'downsample.{index}')}"
        case _:
            name = layer[0]
    return f"{name}.{'weight' if part == 'kernel' else part}"


def _transformers_name(prefix: str, path: str) -> str:
    *layer, part = path.split("/")
    match layer:
        case ["layers", level, block, kind, index]:
            unit = "shortcut" if kind == "downsample" else f"layer.{index}"
            name = f"encoder.stages.{level}.layers.{block}.{unit}"
        case _:
            name = "embedder.embedder"
    return prefix + name + (".convolution.weight" if part == "kernel" else f".normalization.{part}")


def _check_architecture(file: Path) -> None:
    """Transformers saves this file beside the weights. Without it, its defaults hold."""
    try:
        stored = dict(json.loads(file.read_bytes()))
    except FileNotFoundError:
        return
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"{file} is not a JSON object. Fetch it again, or remove it.") from None
    for key, ours in _TRANSFORMERS_KEYS.items():
        if stored.get(key, ours) != ours:
            raise InputError(
                f"{file} has {key}={stored[key]}, and this encoder is the ResNet with {ours}. "
                "Set encoder_weights to such a one, as microsoft/resnet-50."
            )


def _stored_shapes(shape: Shape, side: int) -> list[Shape]:
    """PyTorch puts the outputs first. timm stores a dense layer as a convolution."""
    if len(shape) == 2:
        inputs, outputs = shape
        return [(outputs, inputs * side), (outputs, inputs // side, side, side)]
    return [(shape[3], shape[2], *shape[:2]) if len(shape) == 4 else shape]


def _read(file: Path, name: str, shape: Shape, row: int | None, side: int) -> np.ndarray:
    """The tensor in our layout. Of fc6, the part that meets one `row` of the last map."""
    result = np.empty(shape, np.float32)
    for start in range(0, shape[-1], _ROWS_AT_ONCE):
        end = min(start + _ROWS_AT_ONCE, shape[-1])
        # Opened anew each time, because the pages that were read stay resident until it closes.
        with safetensors.safe_open(file, "numpy") as opened:
            block = opened.get_slice(name)[start:end]
        if row is not None:
            # PyTorch flattens by channel, row, column. Our maps have the channel last.
            block = block.reshape(len(block), -1, side, side)[:, :, row].swapaxes(1, 2)
        elif len(shape) == 4:
            block = block.transpose(0, 2, 3, 1)
        result[..., start:end] = np.moveaxis(block.reshape(len(block), *shape[:-1]), 0, -1)
    return result
