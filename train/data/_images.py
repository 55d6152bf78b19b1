"""The one image reader. docs/data.md states its rules."""

import io
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float, UInt
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from train._errors import InputError
from train.data._deep_colour import is_deep_colour, read_deep_colour, write_deep_png
from train.data._survey import find_files, survey_files, visible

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
        return image_reader_bytes(self.sizes.values())


def subfolders(folder: Path) -> dict[str, Path]:
    """The visible folders directly inside `folder`, by their names in lower case."""
    if not folder.is_dir():
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}. Give the path of a folder of images.")
    return {p.name.lower(): p for p in sorted(folder.iterdir()) if p.is_dir() and visible(p.name)}


def find_images(folder: Path) -> list[Path]:
    """Every image file below `folder`, in order, without hidden files and folders."""
    return find_files(folder, _SUFFIXES)


def survey_images(paths: Iterable[Path], *, skip_bad: bool) -> ImageSurvey:
    """Decodes every file once, so that all the bad ones are named before any work starts."""
    notes: list[str] = []
    shapes = survey_files(paths, lambda p: read_image(p).shape, "image", notes, skip_bad=skip_bad)
    sizes = {path: (height, width) for path, (height, width, _) in shapes}
    return ImageSurvey(sizes, tuple(notes))


def image_reader_bytes(sizes: Iterable[tuple[int, int]]) -> int:
    """The memory that reading and resizing the largest of these images takes."""
    return _BYTES_PER_PIXEL * max((height * width for height, width in sizes), default=0)


def read_image(path: Path | bytes, name: str | None = None) -> Pixels:
    """The upright image as RGB, transparency over white. 16-bit pixels stay uint16.

    `path` may be the encoded bytes themselves. Errors then call them `name`.
    """
    name = name or ("An encoded image" if isinstance(path, bytes) else str(path))

    def open_image() -> ImageFile.ImageFile:
        return Image.open(io.BytesIO(path) if isinstance(path, bytes) else path, formats=_FORMATS)

    try:
        with open_image() as image:
            if image.width * image.height > _MAX_PIXELS:
                raise Image.DecompressionBombError
            if is_deep_colour(image):
                return read_deep_colour(open_image)
            ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except UnidentifiedImageError:
        raise InputError(f"{name}: not an image") from None
    except Image.DecompressionBombError:
        raise InputError(f"{name}: over the limit of {_MAX_PIXELS:,} pixels; shrink it") from None
    except (OSError, ValueError, SyntaxError) as error:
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


def write_image(path: Path, picture: Picture, *, bits: Literal[8, 16] = 8) -> None:
    """Writes RGB values from [0, 1], in the format that the suffix names. 16 bits need PNG."""
    if bits == 16 and (path.suffix.lower() != ".png" or picture.shape[2:] != (3,)):
        raise ValueError(f"{path}: only RGB is written with 16 bits, and only as .png")
    path.parent.mkdir(parents=True, exist_ok=True)
    levels = np.rint(picture.clip(0, 1) * (2**bits - 1))
    if bits == 16:
        write_deep_png(path, levels.astype(np.uint16))
    else:
        Image.fromarray(levels.astype(np.uint8)).save(path)


def _to_rgb(image: Image.Image) -> Pixels:
    if image.mode[0] in "IF":  # Pillow's own conversion would clip these to white.
        grey = np.asarray(image)
        if image.mode == "F" or grey.min() < 0 or grey.max() > 65535:
            raise ValueError("32-bit pixels have no known range; save it with 8 or 16 bits")
        return np.broadcast_to(grey.astype(np.uint16)[..., None], (*grey.shape, 3))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))
