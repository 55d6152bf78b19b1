"""The one text reader. docs/data.md states its rules."""

import contextlib
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import pydantic

from train._errors import InputError
from train.data._problems import Problems

_MAX_LINE_CHARACTERS = 65_536
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_OBJECT = pydantic.TypeAdapter(dict[str, Any])
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".parquet")


@contextlib.contextmanager
def open_text(path: Path, *, lf_only: bool = False) -> Iterator[TextIO]:
    """UTF-8 or UTF-16, plain or gzipped. Bytes that are not UTF-8 become lone surrogates.

    Lines keep their endings. With `lf_only`, a carriage return alone does not end one.
    """
    if path.suffix.lower() in _WORKBOOKS:
        raise InputError(f"{path} is not a text file. Save or export its table as CSV in UTF-8.")
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            encoding = json.detect_encoding(stream.peek(4)[:4])
            with io.TextIOWrapper(stream, encoding, "surrogateescape", "\n" * lf_only) as text:
                yield text
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(
            f"{path} is a truncated or damaged gzip file ({error}). Copy or download it again."
        ) from None
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} begins as {error.encoding} text, but does not go on so ({error.reason}). "
            "Save it as UTF-8."
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


def numbered_lines(
    path: Path, problems: Problems | None = None, *, lf_only: bool = False
) -> Iterator[tuple[int, str | None]]:
    """Each line with its ending, counted from 1. One that is not text is None, and a problem."""
    with open_text(path, lf_only=lf_only) as file:
        lines = iter(lambda: file.readline(_MAX_LINE_CHARACTERS + 2), "")
        for number, line in enumerate(lines, 1):
            if len(line.removesuffix("\n").removesuffix("\r")) > _MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path}, line {number}: over the limit of {_MAX_LINE_CHARACTERS:,} "
                    "characters. Put one record on each line, and end lines with LF or CRLF."
                )
            if not _NOT_TEXT.search(line):
                yield number, line.removeprefix("\ufeff")  # Joined files keep their marks.
                continue
            if problems is not None:
                problems.add(f"{path}, line {number}: not UTF-8 text; save the file as UTF-8")
            yield number, None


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
                problems.add(f"{path}, line {number}: {cause}; put one JSON object on each line")
            yield number, None
