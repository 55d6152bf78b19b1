"""Downloads the pretrained ResNets, and compares their features with a PyTorch forward pass.

python scripts/check_encoders.py --torch_python=PYTHON_WITH_TORCH PHOTO [PHOTO ...]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.numpy import load_file

import train
from models.captioning import CaptioningConfig

_TOLERANCE = 1e-4


def difference(encoder: Any, photos: list[Path], torch_python: str) -> float:
    """The largest absolute difference of any feature."""
    name = f"timm/{encoder}.a1_in1k"
    file = hf_hub_download(name, "model.safetensors")
    config = CaptioningConfig(encoder=encoder, encoder_weights=file, batch_size=len(photos))
    size = config.image_size, config.image_size
    pixels = np.stack([np.asarray(Image.open(p).convert("RGB").resize(size)) for p in photos])
    stepper = train.Stepper(config)
    for path, load in config.task().pretrained_variables().items():
        stepper.set_variable(path, load())
    ours = stepper.run("encode", pixels)

    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "given.npz"), Path(folder, "features.npy")
        arrays: dict[str, Any] = load_file(file)
        np.savez(given, pixels=pixels, **arrays)
        reference = Path(__file__).with_name("encoders_torch.py")
        subprocess.run([torch_python, reference, given, result], check=True)
        theirs = np.load(result)
    found = float(np.abs(ours - theirs).max())
    print(f"{name}: features of up to {theirs.max():.1f} differ by {found:.1e}")
    return found


def transformers_file_agrees() -> bool:
    """Transformers' ResNet-50 was converted from timm's, so both must load as the same arrays."""
    ours, timm = (
        CaptioningConfig(encoder="resnet50", encoder_weights=name).task().pretrained_variables()
        for name in ("microsoft/resnet-50", "timm/resnet50.a1_in1k")
    )
    equal = sum(np.array_equal(ours[path](), load()) for path, load in timm.items())
    print(f"microsoft/resnet-50: {equal} of {len(timm)} arrays equal timm's")
    return equal == len(timm)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch_python", default=sys.executable)
    parser.add_argument("photos", nargs="+", type=Path, help="the first eight are used")
    flags = parser.parse_args()
    found = [difference(n, flags.photos[:8], flags.torch_python) for n in ("resnet18", "resnet50")]
    if not all(value <= _TOLERANCE for value in found):
        sys.exit(f"That is more than {_TOLERANCE}.")
    if not transformers_file_agrees():
        sys.exit("The two files of ResNet-50 differ.")


if __name__ == "__main__":
    main()
