"""Bad records, gathered so that one message names them together."""

from collections.abc import Iterable
from dataclasses import dataclass

from train.common._errors import InputError
from train.data._request import request

_NAMED = 20
_MOST_NAMED = 100


@dataclass(frozen=True, slots=True)
class BadRecord:
    """A file, or a line of one, that cannot be used."""

    file: str | None
    line: int | None
    cause: str

    def __str__(self) -> str:
        line = f", line {self.line}" if self.line else ""
        return f"{self.file}{line}: {self.cause}" if self.file else self.cause


class BadFileError(InputError):
    """One file cannot be read, and the rest of its data set may be sound."""

    def __init__(self, file: object, cause: str) -> None:
        super().__init__(file, cause)
        self.record = BadRecord(str(file), None, cause)

    def __str__(self) -> str:
        return str(self.record)


class RecordError(Exception):
    """One record is bad. The loop that reads its file catches this, and adds the place."""


class Problems:
    """Counts bad records, and keeps the first few to name. `check` lists every one."""

    def __init__(self, noun: str) -> None:
        """`noun` is what to call one, such as "bad line"."""
        self.count, self._noun, self._named = 0, noun, list[str]()

    def add(self, problem: BadRecord | InputError | str, *, always_named: bool = False) -> None:
        """Text should read "FILE: cause" or "FILE, line N: cause"."""
        self.count += 1
        if len(self._named) < (_MOST_NAMED if always_named else _NAMED):
            self._named.append(f"  {problem}")
        if (findings := request().findings) is not None:
            record = problem.record if isinstance(problem, BadFileError) else problem
            located = (
                record if isinstance(record, BadRecord) else BadRecord(None, None, str(record))
            )
            findings.bad[located] = None

    def settle(self, notes: list[str], *, skip_bad: bool) -> None:
        """Refuses them all in one error, or with `skip_bad` adds one note."""
        if not skip_bad:
            self.refuse("Mend or remove them, or pass --skip_bad to go on without them.")
        elif self.count:
            notes.append(f"Skipped {self._listing()}")

    def refuse(self, advice: str) -> None:
        """For records that cannot be skipped. Does nothing if there are none."""
        if self.count:
            raise InputError(f"Found {self._listing()}\n{advice}")

    def _listing(self) -> str:
        rest = self.count - len(self._named)
        more = [f"  and {rest:,} more, which check --json lists"] * (rest > 0)
        return "\n".join([f"{counted(self.count, self._noun)}:", *self._named, *more])


def counted(count: int, noun: str) -> str:
    """As in "1 line" and "2,000 lines"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listing(names: Iterable[object], limit: int = 12) -> str:
    """As in "a, b and 7 more"."""
    words = [str(name) for name in names]
    more = f" and {len(words) - limit:,} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + more


def brief(value: object) -> str:
    """`value` as a message quotes it."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
