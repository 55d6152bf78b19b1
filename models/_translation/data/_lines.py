"""Lines of UTF-8 text, plain or gzipped, split on LF only."""

import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from train import InputError

MAX_LINE_BYTES = 2**16
NO_TAB = "it has no tab; put one between the source and the target"

_LISTED_PROBLEMS = 20
_OTHER_BREAKS = re.compile(r"[\r\v\f\x1c-\x1e\x85\u2028\u2029]")


class Problems:
    """Counts bad lines, and remembers the first few."""

    def __init__(self) -> None:
        self.count, self._listed = 0, list[str]()

    def add(self, place: str, problem: str) -> None:
        self.count += 1
        if self.count <= _LISTED_PROBLEMS:
            self._listed.append(f"  {place}: {problem}")

    def describe(self, verb: str) -> str:
        more = self.count - len(self._listed)
        heading = f"{verb} {counted(self.count, 'bad line')}:"
        return "\n".join([heading, *self._listed, *([f"  and {more:,} more"] if more else [])])

    def refuse(self, advice: str = "Mend them.") -> None:
        if self.count:
            raise InputError(f"{self.describe('Found')}\n{advice}")


def read_lines(path: Path) -> Iterator[str]:
    """One item for each line, blank ones included. A bad line ends them with an error."""
    problems = Problems()
    for line in checked_lines(path, problems):
        if line is not None and not problems.count:
            yield line
    problems.refuse()


def read_pairs(path: Path) -> Iterator[tuple[str, str]]:
    """As `read_lines`, for the first two columns. Headers and quotation marks are text."""
    problems = Problems()
    for number, line in enumerate(checked_lines(path, problems), 1):
        if line and line.strip() and "\t" not in line:
            problems.add(f"{path}, line {number}", NO_TAB)
        if line is not None and not problems.count:
            source, target, *_ = *line.split("\t"), ""
            yield source.strip(), target.strip()
    problems.refuse()


def checked_lines(path: Path, problems: Problems) -> Iterator[str | None]:
    """Each line without its end, or None where it is not text."""
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            for number, raw in enumerate(iter(lambda: stream.readline(MAX_LINE_BYTES + 1), b""), 1):
                if len(raw) > MAX_LINE_BYTES:
                    raise InputError(
                        f"{path}, line {number} is longer than {MAX_LINE_BYTES:,} bytes. Put one "
                        "sentence on each line, and end lines with LF or CRLF."
                    )
                if (line := decoded(raw)) is None:
                    problems.add(f"{path}, line {number}", "it is not UTF-8 text; save it as that")
                yield line
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(
            f"{path} is a truncated or damaged gzip file ({error}). Copy or download it again."
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


def decoded(raw: bytes) -> str | None:
    try:
        line = raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None
    return None if "\0" in line else _OTHER_BREAKS.sub(" ", line.rstrip("\r\n"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
