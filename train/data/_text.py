"""The one text reader. docs/data.md states its rules."""

import contextlib
import functools
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from train.common._errors import InputError
from train.data._folders import open_file
from train.data._problems import BadRecord, Problems, RecordError, brief

MAX_LINE_CHARACTERS = 65_536
NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_MAX_BLANK_LINES = 100_000
_MAX_EXPANSION = 100
_BREAKS = re.compile(r"[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_OTHER_FORMATS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods", ".numbers"), "a workbook"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".zst"), "an archive"),
    **dict.fromkeys((".pkl", ".pickle", ".pt", ".pth"), "a pickle"),
    **{
        f".{name}": f"in the {name.upper()} format"
        for name in (
            *("tmx", "xliff", "xlf", "xml", "sgm", "html", "po", "srt", "docx", "pdf"),
            *("arrow", "feather", "tfrecord", "sqlite", "mat"),
        )
    },
}


def suffix_of(name: str | Path) -> str:
    """In lower case, and looking past `.gz`."""
    return Path(str(name).lower().removesuffix(".gz")).suffix


def other_format(name: str | Path) -> str | None:
    """Why a file of a well-known format that no reader takes is refused."""
    if (kind := _OTHER_FORMATS.get(suffix_of(name))) is None:
        return None
    advice = "unpack it" if kind == "an archive" else "save or export its table as CSV in UTF-8"
    return f"it is {kind}, which is not read; {advice}"


def check_expansion(
    path: object, packed_bytes: int, unpacked_bytes: int, free_bytes: int = 2**22
) -> None:
    if unpacked_bytes > free_bytes + _MAX_EXPANSION * packed_bytes:
        raise InputError(
            f"{path} expands more than {_MAX_EXPANSION} times, which is the limit. Check what it "
            "holds, and save it uncompressed if that is right."
        )


def unzipped(file: io.BufferedReader) -> Any:
    """Browsers unpack a download and keep its suffix, so the content decides."""
    return gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file


@functools.lru_cache
def _check_gzip(path: Path, *version: int) -> None:
    """Unpacking takes little time beside parsing, so the whole file is checked first, once."""
    with open_file(path) as file, gzip.GzipFile(fileobj=file) as stream:
        while stream.read(2**16):
            check_expansion(path, file.tell(), stream.tell())


@contextlib.contextmanager
def open_text(path: Path, *, lf_only: bool = False) -> Iterator[TextIO]:
    """UTF-8 or UTF-16, plain or gzipped. Bytes that are not UTF-8 become lone surrogates.

    Lines keep their endings. With `lf_only`, a carriage return alone does not end one.
    """
    if cause := other_format(path):
        raise InputError(f"{path}: {cause}.")
    try:
        with open_file(path) as file:
            if (stream := unzipped(file)) is not file:
                stat = os.fstat(file.fileno())
                _check_gzip(path, stat.st_ino, stat.st_size, stat.st_ctime_ns)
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


def opening(path: Path) -> str:
    """As much of a file's text as one line may hold."""
    with open_text(path) as file:
        return file.read(MAX_LINE_CHARACTERS)


def numbered_lines(
    path: Path, problems: Problems | None = None, *, lf_only: bool = False
) -> Iterator[tuple[int, str | None]]:
    """Each line with its ending, counted from 1. One that is not text is None, and a problem."""
    with open_text(path, lf_only=lf_only) as file:
        lines, last_text = iter(lambda: file.readline(MAX_LINE_CHARACTERS + 2), ""), 0
        for number, line in enumerate(lines, 1):
            if len(line.removesuffix("\n").removesuffix("\r")) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path}, line {number}: over the limit of {MAX_LINE_CHARACTERS:,} "
                    "characters. Put one record on each line, and end lines with LF or CRLF."
                )
            if not line.isspace():
                last_text = number
            elif number - last_text > _MAX_BLANK_LINES:
                raise InputError(
                    f"{path}, line {last_text + 1}: over the limit of {_MAX_BLANK_LINES:,} blank "
                    "lines in a row. Remove them."
                )
            if not NOT_TEXT.search(line):
                yield number, line.removeprefix("\ufeff")  # Joined files keep their marks.
                continue
            if problems is not None:
                problems.add(BadRecord(str(path), number, "not UTF-8 text; save the file as UTF-8"))
            yield number, None


def one_line(text: str) -> str:
    """Without its ending, and with a space for every other kind of line break."""
    return _BREAKS.sub(" ", text.rstrip("\r\n"))


def text_of(value: Any) -> str:
    """The text in a cell or a field. Null is blank, and a number is its digits."""
    if isinstance(value, bytes):
        value = value.decode("utf-8-sig", "surrogateescape")
    elif value is None or type(value) in (int, float):
        return "" if value is None or value != value else str(value)
    if not isinstance(value, str):
        raise RecordError(f"{brief(value)} is not text")
    if NOT_TEXT.search(value):
        raise RecordError("not UTF-8 text")
    return value
