"""What the numbers of an image mean: its channels, its type, and the values of black and white."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from train.data._channels import Decoded, Extra, Raster, can_convert
from train.data._images import Picture, decoding_bytes, resize_image
from train.data._problems import counted

ChannelAxis = Literal["auto", "first", "last"]

_BY_DEPTH = frozenset({np.dtype(np.uint8), np.dtype(np.uint16)})
"""The types in which 0 is black and the largest value is white, unless a range is stated."""
_DIM_DEPTHS = (8, 10, 12, 14)
"""What cameras and scanners store in 16 bits."""


class Profile(NamedTuple):
    """What is kept of an image once it has been examined."""

    height: int
    width: int
    channels: int
    dtype: np.dtype
    low: float
    high: float
    extra: Extra | None
    opaque: bool
    """Whether it has an alpha channel that hides nothing, and so carries no data."""

    @staticmethod
    def of(decoded: Decoded) -> "Profile":
        values, extra = decoded.values, decoded.extra
        has_alpha = extra not in (None, "unspecified")
        opaque = has_alpha and values[..., -1].min() == np.iinfo(values.dtype).max
        values = values[..., :-1] if opaque else values
        low, high = float(values.min()), float(values.max())
        height, width, channels = decoded.values.shape
        return Profile(height, width, channels, values.dtype, low, high, extra, bool(opaque))

    @property
    def size_bytes(self) -> int:
        return self.height * self.width * self.channels * self.dtype.itemsize

    @property
    def reader_bytes(self) -> int:
        return decoding_bytes(self.height, self.width, self.channels * self.dtype.itemsize)


@dataclass(frozen=True)
class PixelFormat:
    """How the images of one side of a pair are read and written. None is left to the data.

    Attributes:
        side: Messages name the config keys `SIDE_channels`, `SIDE_type` and `SIDE_range`.
        channels: Grey and RGB are converted to one another, and transparency is laid over white.
        type: NumPy's name for the type of the files. With `any`, each has its own.
        range: The values of black and of white, beyond which values are clipped. With `depth`
            they are 0 and the largest value of each file's type, or 0 and 1 for floats.
        channel_axis: Where a NumPy array has its channels.
    """

    side: str = "input"
    channels: int | None = None
    type: str | None = None
    range: tuple[float, float] | Literal["depth"] | None = None
    channel_axis: ChannelAxis = "auto"

    def __str__(self) -> str:
        kind = "" if self.type in (None, "any") else f" of {self.type}"
        ends = "" if self._ends is None else ", from {:g} to {:g}".format(*self._ends)
        return f"{counted(self.channels or 0, 'channel')}{kind}{ends}"

    @property
    def _ends(self) -> tuple[float, float] | None:
        return self.range if isinstance(self.range, tuple) else None

    def settled(self, profiles: Sequence[Profile]) -> "PixelFormat":
        """This format, with what it leaves open taken from these images."""
        if not profiles:
            return self
        channels = self.channels or _usual_channels(profiles)
        usable = [p for p in profiles if can_convert(p.channels, p.extra, channels)] or profiles
        return dataclasses.replace(
            self,
            channels=channels,
            type=self.type or _widest_type({profile.dtype for profile in usable}),
            range=self.range or _covering_range(usable),
        )

    def problem(self, image: Profile) -> str | None:
        """Why the image cannot be read in this format, with the remedy."""
        if self.channels and not can_convert(image.channels, image.extra, self.channels):
            has = counted(image.channels, "channel")
            return f"it has {has}, but {self.side}_channels is {self.channels}; make them agree"
        if self._ends is None:
            is_fraction = image.dtype.kind == "f" and 0 <= image.low <= image.high <= 1
            if image.dtype not in _BY_DEPTH and not is_fraction:
                return (
                    f"its {image.dtype} values run from {image.low:g} to {image.high:g}; give "
                    f"those of black and white as --config.{self.side}_range=LOW,HIGH"
                )
        elif image.dtype == np.uint8 and self.type not in (None, "any", "uint8"):
            return (
                f"it has 8 bits, but each {self.side} has {self}; convert it, or set "
                f"{self.side}_range to depth"
            )
        return None

    def remarks(self, images: Sequence[tuple[str, Profile]]) -> list[str]:
        """What is lost in reading these images, which are given with their names."""
        low, high = self._ends or (-np.inf, np.inf)
        losses = {
            f"values beyond {self.side}_range, {low:g} to {high:g}, which are clipped": [
                name for name, p in images if p.low < low or p.high > high
            ],
            f"more channels than {self.side}_channels, which are merged or laid over white": [
                name for name, p in images if p.channels - p.opaque > (self.channels or np.inf)
            ],
        }
        return [
            f"Found {counted(len(names), 'image')} with {loss}, such as {names[0]}."
            for loss, names in losses.items()
            if names
        ]

    def to_unit(self, values: Raster, size: tuple[int, int] | None = None) -> Picture:
        """As float32 from 0 for black to 1 for white, resized to a height and a width if given."""
        if size is None or size == values.shape[:2]:
            low, high = self._ends_for(values.dtype)
            shifted = values.astype(np.promote_types(values.dtype, np.float32))
            shifted -= low
            shifted /= high - low
            return shifted.clip(0, 1, out=shifted).astype(np.float32, copy=False)
        result = np.empty((*size, values.shape[2]), np.float32)
        for channel in range(values.shape[2]):
            plane = values[..., channel, None]
            scaled = plane if self._ends is None else self.to_unit(plane)
            result[..., channel, None] = resize_image(scaled, *size)
        return result.clip(0, 1, out=result)

    def stored_type(self, like: np.dtype) -> np.dtype:
        """The type of a result whose input has the type `like`."""
        if self.type not in (None, "any"):
            return np.dtype(self.type)
        return like if like in _BY_DEPTH and self._ends is None else np.dtype(np.float32)

    def from_unit(self, picture: Picture, dtype: np.dtype) -> Raster:
        """The inverse of `to_unit`, rounded to `dtype`."""
        low, high = self._ends_for(dtype)
        values = picture.clip(0, 1).astype(np.promote_types(dtype, np.float32)) * (high - low) + low
        return (values if dtype.kind == "f" else np.rint(values)).astype(dtype)

    def _ends_for(self, dtype: np.dtype) -> tuple[float, float]:
        return self._ends or (0, 1 if dtype.kind == "f" else np.iinfo(dtype).max)


def _usual_channels(profiles: Sequence[Profile]) -> int:
    """An extra channel counts if nearly all the images have it, and it varies in some."""
    channels, count = Counter(profile.channels for profile in profiles).most_common(1)[0]
    usual = [profile for profile in profiles if profile.channels == channels]
    if not can_convert(channels, usual[0].extra, 3):
        return channels
    if usual[0].extra and count > 0.9 * len(profiles) and not all(p.opaque for p in usual):
        return channels
    return 3 if any(p.channels - bool(p.extra) == 3 for p in profiles) else 1


def _widest_type(types: set[np.dtype]) -> str:
    widest = np.result_type(*types)
    if widest.kind == "f":
        return "float32"
    return widest.name if widest.itemsize <= 4 else "int32"


def _covering_range(profiles: Sequence[Profile]) -> tuple[float, float] | Literal["depth"]:
    types = {profile.dtype for profile in profiles}
    low, high = min(p.low for p in profiles), max(p.high for p in profiles)
    if types <= _BY_DEPTH:
        whites = [2**bits - 1 for bits in _DIM_DEPTHS if high < 2**bits]
        return (0, whites[0]) if whites and np.dtype(np.uint8) not in types else "depth"
    if all(dtype.kind == "f" for dtype in types) and low >= 0 and 0.5 < high <= 1:
        return "depth"
    return low, high if high > low else low + 1
