"""The one image reader. docs/data.md states its rules."""

import contextlib
import hashlib
import io
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, UInt
from PIL import ExifTags, Image, UnidentifiedImageError

from train.common._errors import InputError
from train.data._channels import Decoded, Raster, with_channels
from train.data._deep_images import (
    CheckSize,
    read_deep_png,
    read_deep_tiff,
    write_deep_png,
    write_tiff,
)
from train.data._fingerprint import file_digest
from train.data._folders import file_names, open_file
from train.data._problems import BadFileError, Problems
from train.data._request import over_limit

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff"),
    *(".webp", ".gif", ".ppm", ".pgm"),
)
_OTHER_SUFFIXES = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".exr", ".dcm", ".tga")
"""Images that are not read. They are named as bad records, and never passed over."""
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MAX_PIXELS = 150_000_000
_BYTES_PER_PIXEL = 24
"""The copies that decoding, turning and resizing hold at once."""
_DECODED_COPIES = 3
"""Those of a stack, whose pixels may be far larger than a photograph's."""
_UPRIGHT = {2: (0, -1), 3: (2, 1), 4: (2, -1), 5: (3, -1), 6: (3, 1), 7: (1, -1), 8: (1, 1)}
"""For each EXIF orientation, the quarter turns to the left and then the step along each row."""

# The limit above stands in for Pillow's warning about large images.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

Pixels = UInt[np.ndarray, "height width 3"]
Picture = Float[np.ndarray, "height width channels"]


class Embedded(NamedTuple):
    """An image or a sound inside another file."""

    name: str
    load: Callable[[], bytes | np.ndarray]
    """Gives an encoded file, or else pixels."""


Media = str | Embedded
"""A path is kept as text, because a `Path` takes several times the memory."""


@dataclass(frozen=True)
class ImageSurvey:
    """The readable images that `survey_images` found, and notes on those that it skipped."""

    sizes: Mapping[Path, tuple[int, int]]
    """The upright height and width of each readable file."""
    notes: tuple[str, ...]

    @property
    def reader_bytes(self) -> int:
        return image_reader_bytes(self.sizes.values())

    def read(self, path: Path) -> Pixels:
        """Refuses a file that has grown past `reader_bytes` since the survey."""
        height, width = self.sizes[path]
        return load_image(str(path), image_reader_bytes([(height, width)]))


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES + _OTHER_SUFFIXES)


def find_images(folder: Path) -> list[Path]:
    """Every image file below `folder`, in order, without hidden files and folders."""
    return (
        [folder / name for name in file_names(folder) if is_image(name)] if folder.is_dir() else []
    )


def survey_images(paths: Iterable[Path], *, skip_bad: bool) -> ImageSurvey:
    """Decodes every file once, so that all the bad ones are named before any work starts."""
    problems, sizes, notes = Problems("unreadable image"), {}, list[str]()
    for path in paths:
        try:
            height, width, _ = read_image(path).shape
            sizes[path] = height, width
        except InputError as error:
            problems.add(error, always_named=True)
    problems.settle(notes, skip_bad=skip_bad)
    return ImageSurvey(sizes, tuple(notes))


def image_reader_bytes(sizes: Iterable[tuple[int, int]]) -> int:
    """The memory that reading and resizing the largest of these images takes."""
    return _BYTES_PER_PIXEL * max((height * width for height, width in sizes), default=0)


def decoding_bytes(height: int, width: int, pixel_bytes: int) -> int:
    return height * width * max(_BYTES_PER_PIXEL, _DECODED_COPIES * pixel_bytes)


def read_image(path: Path | bytes, name: str | None = None) -> Pixels:
    """The upright image as RGB, transparency over white. Pixels of over 8 bits are uint16.

    `path` may be the encoded bytes themselves. Errors then call them `name`.
    """
    name = name or ("An encoded image" if isinstance(path, bytes) else str(path))
    return _read(path, name, None)[0]


def load_image(media: Media, planned_bytes: int) -> Pixels:
    """An image that was examined before, and may have been replaced since."""
    if isinstance(media, str):
        return _read(Path(media), media, planned_bytes)[0]
    stored = media.load()
    return stored if isinstance(stored, np.ndarray) else _read(stored, media.name, planned_bytes)[0]


def examine_image(media: Media) -> tuple[Pixels, bytes | np.ndarray]:
    """The pixels, and what stands for them in a `Fingerprint`, whichever library decodes them."""
    name, stored = (media, Path(media)) if isinstance(media, str) else (media.name, media.load())
    if isinstance(stored, np.ndarray):
        return stored, stored
    pixels, rescaled = _read(stored, name, None)
    return pixels, content_of(stored, rescaled=rescaled)


def content_of(stored: Path | bytes, *, rescaled: bool) -> bytes:
    content = file_digest(stored) if isinstance(stored, Path) else stored
    # A run that took such a file's numbers as they are learnt from other pictures.
    return hashlib.sha256(content).digest() if rescaled else content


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
    levels = np.rint(picture.clip(0, 1) * (2**bits - 1))
    write_raster(path, np.atleast_3d(levels.astype(f"uint{bits}")))


def write_raster(path: Path, values: Raster) -> None:
    """Writes the values as they are, in the format that the suffix names.

    Args:
        path: A `.npy` or TIFF file takes any values. A PNG file takes grey, RGB or RGBA of 8 or 16
            bits, and the other image formats grey or RGB of 8.
        values: Of the shape (height, width, channels).
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    squeezed = values[..., 0] if values.shape[2] == 1 else values
    if path.suffix.lower() == ".npy":
        with path.open("wb") as file:
            np.save(file, squeezed)
    elif path.suffix.lower() in (".tif", ".tiff"):
        write_tiff(path, values)
    elif values.dtype == np.uint16:
        write_deep_png(path, squeezed)
    else:
        Image.fromarray(squeezed).save(path)


def size_check(planned_bytes: int | None) -> CheckSize:
    """What refuses an image that is too large to decode, or larger than memory was planned for."""

    def check_size(height: int, width: int, pixel_bytes: int) -> None:
        needed_bytes = decoding_bytes(height, width, pixel_bytes)
        if height * width > _MAX_PIXELS:
            raise Image.DecompressionBombError
        if cause := over_limit(needed_bytes):
            raise ValueError(f"{width}x{height} pixels: {cause}")
        if planned_bytes is not None and needed_bytes > planned_bytes:
            raise ValueError(
                f"it was replaced by a larger image, {width}x{height}, after memory was planned; "
                "restore it, or run the command again"
            )

    return check_size


@contextlib.contextmanager
def decoding(name: str) -> Iterator[None]:
    """Makes whatever a decoder raises a fault of the file that is called `name`."""
    try:
        yield
    except UnidentifiedImageError:
        suffix = os.path.splitext(name)[1].lower()
        other = f"the {suffix[1:].upper()} format is not read; save it as PNG or JPEG"
        raise BadFileError(name, other if suffix in _OTHER_SUFFIXES else "not an image") from None
    except Image.DecompressionBombError:
        raise BadFileError(name, f"over the limit of {_MAX_PIXELS:,} pixels; shrink it") from None
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # The decoders raise many kinds of error over a damaged file.
        raise BadFileError(name, getattr(error, "strerror", None) or str(error)) from None


def decode_image(file: IO[bytes], check_size: CheckSize, *, plain: bool) -> Decoded:
    """The upright image. With `plain`, it must be one picture of unsigned integers."""
    is_tiff = file.read(4) in _TIFF
    file.seek(0)
    if is_tiff and (deep := read_deep_tiff(file, check_size, plain=plain)):
        return _upright(deep)
    with Image.open(file, formats=_FORMATS) as image:
        check_size(image.height, image.width, 0)
        if image.format in ("GIF", "PNG", "WEBP") and getattr(image, "is_animated", False):
            raise ValueError("it is an animation; save each frame as an image of its own")
        if plain and image.mode == "F":
            raise ValueError("32-bit pixels have no known range; save it with 8 or 16 bits")
        if image.format == "PNG" and image.mode[0] != "I" and ";16" in str(image.tile[0].args):
            file.seek(0)
            return _upright(read_deep_png(file.read(), _orientation(image)))
        return from_pillow(image)


def from_pillow(image: Image.Image) -> Decoded:
    image.load()  # This turns a TIFF file upright, and then drops its tag.
    extra: Literal["alpha"] | None = None
    if image.mode == "F" or image.mode[0] == "I":  # Pillow's own conversion would clip these.
        values = np.asarray(image)
        # Pillow holds the 16 bits of a PGM file in 32.
        if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
            values = values.astype(np.uint16)
    else:
        extra = "alpha" if image.has_transparency_data else None
        mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * bool(extra)
        values = np.asarray(image if image.mode == mode else image.convert(mode))
    return _upright(Decoded(np.atleast_3d(values), _orientation(image), extra=extra))


def _read(stored: Path | bytes, name: str, planned_bytes: int | None) -> tuple[Pixels, bool]:
    with (
        decoding(name),
        io.BytesIO(stored) if isinstance(stored, bytes) else open_file(stored) as file,
    ):
        decoded = decode_image(file, size_check(planned_bytes), plain=True)
    return with_channels(decoded, 3), decoded.rescaled


def _orientation(image: Image.Image) -> object:
    """Pillow's `exif_transpose` also writes the other tags again, and fails on odd ones."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Viewers, too, show a picture with unreadable EXIF as it is stored.
        return None


def _upright(decoded: Decoded) -> Decoded:
    if not (isinstance(decoded.orientation, int) and decoded.orientation in _UPRIGHT):
        return decoded
    turns, step = _UPRIGHT[decoded.orientation]
    values = np.ascontiguousarray(np.rot90(decoded.values, turns)[:, ::step])
    return decoded._replace(values=values, orientation=None)
