"""The names that tables and JSON records give to images, captions and splits."""

import functools
import re
from typing import NamedTuple

# Without case, spaces and punctuation. Of several in one table, the earliest here counts.
_IMAGE = (
    *("imagepath", "imgpath", "filepath", "imagefilename", "imagefile", "filename", "imagename"),
    *("imgname", "image", "images", "img", "photo", "picture", "file", "path", "imageid", "name"),
    "id",
)
_CAPTION = (
    *("caption", "captions", "captiontext", "imagecaption", "sentence", "description", "text"),
    *("comment", "raw"),
)


class Columns(NamedTuple):
    image: int | None
    captions: tuple[int, ...]
    split: int | None


@functools.lru_cache
def find_columns(names: tuple[str, ...]) -> Columns:
    headings = [heading(name) for name in names]
    plain = [name.rstrip("0123456789") for name in headings]  # caption_1, caption_2
    caption = next((name for name in _CAPTION if name in plain), None)
    return Columns(
        next((headings.index(name) for name in _IMAGE if name in headings), None),
        tuple(column for column, name in enumerate(plain) if name == caption),
        headings.index("split") if "split" in headings else None,
    )


def heading(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
