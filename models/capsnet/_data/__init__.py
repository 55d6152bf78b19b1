"""Images and sounds with their classes, from any source that docs/data.md lists."""

from models.capsnet._data._items import Item, Labelled, Split, Unlabelled, Wanted
from models.capsnet._data._open import open_labelled, open_unlabelled

__all__ = ["Item", "Labelled", "Split", "Unlabelled", "Wanted", "open_labelled", "open_unlabelled"]
