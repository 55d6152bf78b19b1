"""Bad records, gathered so that one message names them together."""

import contextlib
from collections.abc import Iterator

from train._errors import InputError

_NAMED = 20
_watchers: list[dict[str, None]] = []


class Problems:
    """Counts bad records, and keeps the first few to name. `check` lists every one."""

    def __init__(self, noun: str) -> None:
        """`noun` is what to call one, such as "bad line"."""
        self.count, self._noun, self._named = 0, noun, list[str]()

    def add(self, problem: str | InputError, *, always_named: bool = False) -> None:
        """`problem` reads "FILE: cause" or "FILE, line N: cause"."""
        self.count += 1
        if always_named or self.count <= _NAMED:
            self._named.append(f"  {problem}")
        for watcher in _watchers:
            watcher[str(problem)] = None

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
        more = [f"  and {rest:,} more, which the command check lists"] * (rest > 0)
        return "\n".join([f"{counted(self.count, self._noun)}:", *self._named, *more])


@contextlib.contextmanager
def every_problem() -> Iterator[dict[str, None]]:
    """Its keys are the problems that any reader meets meanwhile, each once."""
    _watchers.append({})
    try:
        yield _watchers[-1]
    finally:
        _watchers.pop()


def counted(count: int, noun: str) -> str:
    """As in "1 line" and "2,000 lines"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
