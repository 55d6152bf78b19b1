"""JSON and JSON Lines, read one record at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import ijson
import pydantic

from train.common._errors import InputError
from train.data._problems import BadRecord, Problems, RecordError, brief
from train.data._text import NOT_TEXT, numbered_lines, open_text

_MAX_DEPTH = 32
_MAX_RECORD_CHARACTERS = 2**20
_KINDS = {str: "text", int: "a whole number", list: "a list"}
_OBJECT = pydantic.TypeAdapter(dict[str, Any])


def json_lines(
    path: Path, problems: Problems | None = None
) -> Iterator[tuple[int, dict[str, Any] | None]]:
    """The object on each line that is not blank. A line that holds none is None, and a problem."""
    for number, line in numbered_lines(path, problems, lf_only=True):
        try:
            if line is None or line.strip():
                yield number, None if line is None else _OBJECT.validate_json(line.rstrip())
        except pydantic.ValidationError as error:
            if problems is not None:
                cause = error.errors()[0]["msg"].replace("line 1 ", "")
                advice = "put one JSON object on each line"
                problems.add(BadRecord(str(path), number, f"{cause}; {advice}"))
            yield number, None


class Record(NamedTuple):
    """`document[section][key]`, or `document[key]` with no section if the document is a list."""

    section: str
    key: int | str
    value: Any

    @property
    def place(self) -> str:
        return f"{self.section}[{self.key!r}]"


def json_records(path: Path) -> Iterator[Record]:
    with open_text(path) as file:
        feed = _Feed(file, path)
        try:
            # Without `use_float`, ijson 3.6 crashes the process on an integer of 5,000 digits.
            for record in _records(ijson.basic_parse(feed, buf_size=2**14, use_float=True), path):
                feed.last, feed.characters_since = record, 0
                yield record
        except UnicodeDecodeError:
            raise
        except (ijson.JSONError, ValueError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise InputError(
                f"{path}, {feed.place}: not valid JSON ({cause}). Mend it, or fetch it again."
            ) from None


def field(value: Any, key: str, *kinds: type, required: bool = True) -> Any:
    """`value[key]`, which must be of one of the `kinds`. Null counts as absent."""
    if not isinstance(value, dict):
        raise RecordError(f"{brief(value)} is not an object")
    found = value.get(key)
    if isinstance(found, float) and found.is_integer():
        found = int(found)  # pandas writes the id 42 as 42.0.
    if found is None and required:
        raise RecordError(f'it has no "{key}"')
    if found is not None and type(found) not in kinds:
        wanted = " or ".join(_KINDS[kind] for kind in kinds)
        raise RecordError(f'its "{key}" is {brief(found)}, not {wanted}')
    return found


class _Feed:
    """Gives the parser its bytes, and stops it from gathering a value of any size."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._file, self._path, self._line = file, path, 1
        self.last: Record | None = None
        self.characters_since = 0

    @property
    def place(self) -> str:
        return f"after {self.last.place}" if self.last else "before its first record ends"

    def read(self, size: int) -> bytes:
        if self.characters_since > _MAX_RECORD_CHARACTERS:
            raise InputError(
                f"{self._path}, {self.place}: a record is over the limit of "
                f"{_MAX_RECORD_CHARACTERS:,} characters. Leave out long fields, such as pixels."
            )
        text = self._file.read(size)
        if bad := NOT_TEXT.search(text):
            line = self._line + text.count("\n", 0, bad.start())
            raise InputError(f"{self._path}, line {line}: not UTF-8 text. Save the file as UTF-8.")
        self._line += text.count("\n")
        self.characters_since += len(text)
        return text.encode()


def _records(events: Iterator[tuple[str, Any]], path: Path) -> Iterator[Record]:
    def members(opening: str) -> Iterator[tuple[Any, str, Any]]:
        """The key and first event of each member. The caller consumes the member's others."""
        for index, (event, value) in enumerate(events):
            if event in ("end_array", "end_map"):
                return
            yield (value, *next(events)) if opening == "start_map" else (index, event, value)

    def build(event: str, value: Any, depth: int) -> Any:
        if event not in ("start_array", "start_map"):
            return value
        if depth > _MAX_DEPTH:
            raise InputError(f"{path}: nested over the limit of {_MAX_DEPTH} levels. Flatten it.")
        built = {key: build(first, inner, depth + 1) for key, first, inner in members(event)}
        return built if event == "start_map" else list(built.values())

    for opening, _ in events:
        for section, event, value in members(opening):
            if opening == "start_array":
                yield Record("", section, build(event, value, 2))
            elif event in ("start_array", "start_map"):
                for key, first, inner in members(event):
                    yield Record(section, key, build(first, inner, 3))
