"""A table of images and captions, as people and spreadsheets save it."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from models.captioning._data._catalog import Catalog, RecordError, Split, split_named
from models.captioning._data._headings import find_columns, heading
from models.captioning._data._tokenize import tokenize
from train import InputError
from train.data import Problems, numbered_lines

_DELIMITERS = "\t,;|"
_MAX_TITLE_LINES = 50
_MAX_ROW_CHARACTERS = 65_536
_IMAGE_NAME = re.compile(r"\.(jpe?g|jfif|png|bmp|tiff?|webp|gif|p[pg]m)[\"\s]*$", re.IGNORECASE)
_LIST = re.compile(r"""\[\s*["'].*["']\s*\]""", re.DOTALL)


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    first_line: int
    """Where the rows begin."""
    headings: Sequence[str]
    image: int
    captions: Sequence[int]
    split: int | None


def is_table(path: Path) -> bool:
    return _find_layout(path) is not None


def read_table(path: Path, catalog: Catalog, split: Split) -> None:
    layout = _find_layout(path)
    assert layout is not None
    for number, cells in _rows(path, layout, catalog.problems):
        try:
            if any(cell.strip() for cell in cells) and not _repeats_header(cells, layout):
                _add_row(_fit(cells, layout), layout, catalog, split)
        except RecordError as error:
            catalog.problems.add(f"{path}, line {number}: {error}")


def _find_layout(path: Path) -> _Layout | None:
    """By the first line that is a header, unless a row of two cells opens the file."""
    opening = True
    for number, line in itertools.islice(numbered_lines(path), _MAX_TITLE_LINES + 1):
        if line is None:
            continue
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter))
            image, captions, split = find_columns(tuple(cells))
            if image is not None and captions:
                headings = [heading(cell) for cell in cells]
                if headings.count(name := headings[image]) > 1:
                    raise InputError(f"{path}, line {number}: two columns are {name}. Rename one.")
                return _Layout(delimiter, number + 1, headings, image, captions, split)
            if opening and [bool(_IMAGE_NAME.search(cell)) for cell in cells] == [True, False]:
                return _Layout(delimiter, number, ("image", "caption"), 0, (1,), None)
        opening = opening and not line.strip()
    return None


def _rows(path: Path, layout: _Layout, problems: Problems) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row, with the line on which it begins."""
    number, lines = layout.first_line, list[str]()

    def unclosed() -> InputError:
        return InputError(
            f'{path}, line {number}: a quote (") opens a cell and does not close it. Close it, '
            'or double each quote inside a quoted cell ("").'
        )

    def feed() -> Iterator[str]:
        characters = 0
        every_line = (line or "\n" for _, line in numbered_lines(path, problems))
        for line in itertools.islice(every_line, layout.first_line - 1, None):
            characters = len(line) + (characters if lines else 0)
            # A stray quote must not swallow the rows that follow it.
            if lines and (characters > _MAX_ROW_CHARACTERS or _swallowed(line, layout)):
                raise unclosed()
            lines.append(line)
            yield line

    reader = csv.reader(feed(), delimiter=layout.delimiter, strict=True)
    while True:
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            if len(lines) > 1:
                raise unclosed() from None
            cells = lines[0].split(layout.delimiter)  # Its quotes are text: "Stop" says a sign.
        yield number, cells
        number += len(lines)
        lines.clear()


def _swallowed(line: str, layout: _Layout) -> bool:
    """Whether a line inside a quoted cell looks like a whole row."""
    cells = line.split(layout.delimiter)
    if layout.image > max(layout.captions) and '"' in line:
        return False  # The end of a caption, and then its own image.
    return len(cells) > layout.image and _IMAGE_NAME.search(cells[layout.image]) is not None


def _fit(cells: list[str], layout: _Layout) -> list[str]:
    """One cell for each named column. A last column of captions may hold bare delimiters."""
    width = max(column for column, name in enumerate(layout.headings) if name) + 1
    if any(cell.strip() for cell in cells[width:]):
        if list(layout.captions) != [len(layout.headings) - 1]:
            raise RecordError(
                f"it has more cells than the {width} that the header names; name every column, "
                f"and put quotes around text that holds {layout.delimiter!r}"
            )
        return [*cells[: width - 1], layout.delimiter.join(cells[width - 1 :])]
    if len(cells) <= max(layout.image, layout.captions[0], layout.split or 0):
        raise RecordError(f"it has {len(cells)} of {width} cells, parted by {layout.delimiter!r}")
    return cells


def _add_row(cells: list[str], layout: _Layout, catalog: Catalog, split: Split) -> None:
    texts = [cells[column].strip() for column in layout.captions if column < len(cells)]
    if any(_LIST.fullmatch(text) for text in texts):
        raise RecordError("its caption is a list; give each caption a row of its own")
    if layout.split is not None:
        split = split_named(_bare(cells[layout.split]))
    row = catalog.image_row(_bare(cells[layout.image]), split)
    for text in texts:
        catalog.add_caption(row, tokenize(text))


def _repeats_header(cells: Sequence[str], layout: _Layout) -> bool:
    """As happens where tables are joined end to end."""
    columns = (layout.image, layout.captions[0])
    return all(c < len(cells) and heading(cells[c]) == layout.headings[c] for c in columns)


def _bare(cell: str) -> str:
    """`csv` leaves the quotes on a cell that begins with a space."""
    return cell.strip().strip('"')
