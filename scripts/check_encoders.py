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
from safetensors.numpy import load_file

from models.captioning import CaptioningConfig
from models.captioning._examples import crop
from models.captioning._pretrained import STANDARD, find_weights
from train.data import read_image
from train.planning._planning import Planning

_TOLERANCE = 1e-4


def difference(encoder: Any, photos: list[Path], torch_python: str) -> float:
    """The largest absolute difference of any feature."""
    config = CaptioningConfig(encoder=encoder, batch_size=len(photos))
    pixels = np.stack([crop(config, read_image(photo)) for photo in photos])
    planning, task = Planning(config, None), config.task()
    shapes = planning.programs.model.shapes
    variables = {path: np.zeros(shape.shape, shape.dtype) for path, shape in shapes.items()}
    variables |= {path: load() for path, load in task.pretrained_variables().items()}
    _, executables = planning.inference(task.evaluation_programs()[:1], reader_bytes=0)
    ours = executables.runner(variables, 0)("encode", pixels)

    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "given.npz"), Path(folder, "features.npy")
        arrays: dict[str, Any] = load_file(find_weights(STANDARD[encoder]))
        np.savez(given, pixels=pixels, **arrays)
        reference = Path(__file__).with_name("encoders_torch.py")
        subprocess.run([torch_python, reference, given, result], check=True)
        theirs = np.load(result)
    found = float(np.abs(ours - theirs).max())
    print(f"{STANDARD[encoder]}: features of up to {theirs.max():.1f} differ by {found:.1e}")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch_python", default=sys.executable)
    parser.add_argument("photos", nargs="+", type=Path, help="the first eight are used")
    flags = parser.parse_args()
    found = [difference(n, flags.photos[:8], flags.torch_python) for n in ("resnet18", "resnet50")]
    if not all(value <= _TOLERANCE for value in found):
        sys.exit(f"That is more than {_TOLERANCE}.")


if __name__ == "__main__":
    main()
