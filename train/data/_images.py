"""The one image reader. docs/data.md states its rules."""

import io
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt
from PIL import Image, ImageOps, UnidentifiedImageError

from train._errors import InputError

_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".gif",
    ".ppm",
    ".pgm",
)
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_MAX_PIXELS = 150_000_000
_BYTES_PER_PIXEL = 24
"""The copies that decoding, turning and resizing hold at once."""

# The limit above stands in for Pillow's warning about large images.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

Pixels = UInt[np.ndarray, "height width 3"]
Picture = Float[np.ndarray, "height width channels"]


@dataclass(frozen=True)
class ImageSurvey:
    sizes: Mapping[Path, tuple[int, int]]
    """The upright height and width of each readable file."""
    notes: tuple[str, ...]

    @property
    def reader_bytes(self) -> int:
        return _BYTES_PER_PIXEL * max((h * w for h, w in self.sizes.values()), default=0)


def subfolders(folder: Path) -> dict[str, Path]:
    """The visible folders directly inside `folder`, by their names in lower case."""
    if not folder.is_dir():
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}. Give the path of a folder of images.")
    return {p.name.lower(): p for p in sorted(folder.iterdir()) if p.is_dir() and _visible(p.name)}


def find_images(folder: Path) -> list[Path]:
    """Every image file below `folder`, in order, without hidden files and folders."""
    found, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in sorted(folders)
            if _visible(name) and os.path.realpath(Path(parent, name)) not in visited
        ]
        found += [Path(parent, n) for n in files if _visible(n) and n.lower().endswith(_SUFFIXES)]
    return sorted(found)


def survey_images(paths: Iterable[Path], *, skip_bad: bool) -> ImageSurvey:
    """Decodes every file once, so that all the bad ones are named before any work starts."""
    sizes, problems = {}, []
    for path in paths:
        try:
            height, width, _ = read_image(path).shape
            sizes[path] = (height, width)
        except InputError as error:
            problems.append(f"  {error}")
    if not problems:
        return ImageSurvey(sizes, ())
    count = f"{len(problems)} unreadable image{'s' * (len(problems) > 1)}"
    if not skip_bad:
        advice = "Mend or remove them, or pass --skip_bad to go on without them."
        raise InputError("\n".join([f"Found {count}:", *problems, advice]))
    return ImageSurvey(sizes, ("\n".join([f"Skipped {count}:", *problems]),))


def read_image(path: Path | bytes, name: str | None = None) -> Pixels:
    """The upright image as RGB, transparency over white. 16-bit grey stays uint16.

    `path` may be the encoded bytes themselves. Errors then call them `name`.
    """
    file = io.BytesIO(path) if isinstance(path, bytes) else path
    name = name or ("An encoded image" if isinstance(path, bytes) else str(path))
    try:
        with Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > _MAX_PIXELS:
                raise ValueError(f"over the limit of {_MAX_PIXELS:,} pixels")
            ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except UnidentifiedImageError:
        raise InputError(f"{name}: not an image") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{name}: {error}") from None


def resize_image(image: Pixels | Picture, height: int, width: int) -> Picture:
    """Bicubic resizing to float32. Integer pixels are scaled to [0, 1] by their depth."""
    result = np.empty((height, width, image.shape[2]), np.float32)
    for channel in range(image.shape[2]):
        plane = Image.fromarray(image[..., channel].astype(np.float32))
        result[..., channel] = np.asarray(plane.resize((width, height), Image.Resampling.BICUBIC))
    if np.issubdtype(image.dtype, np.integer):
        result /= np.iinfo(image.dtype).max
        result.clip(0, 1, out=result)
    return result


def write_image(path: Path, picture: Picture) -> None:
    """Writes RGB values from [0, 1] with 8 bits, in the format that the suffix names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.rint(picture.clip(0, 1) * 255).astype(np.uint8)).save(path)


def _to_rgb(image: Image.Image) -> Pixels:
    if image.mode[0] in "IF":  # Pillow's own conversion would clip these to white.
        grey = np.asarray(image)
        if image.mode == "F" or grey.min() < 0 or grey.max() > 65535:
            raise ValueError("32-bit pixels have no known range; save it with 8 or 16 bits")
        return np.broadcast_to(grey.astype(np.uint16)[..., None], (*grey.shape, 3))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def _visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"
