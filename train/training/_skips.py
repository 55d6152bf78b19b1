"""Steps whose loss or gradient is not finite: which they were, and when they are too many."""

from collections.abc import Sequence

from train.common._errors import DivergedError

_MOST_IN_A_ROW = 10
_MOST_AT_THE_END = 3


class Skips:
    """Those that this process has met, so that a replay from a checkpoint can leave them out."""

    def __init__(self, last_step: int) -> None:
        self._last_step = last_step
        self._names: dict[int, Sequence[str]] = {}

    def names(self, step: int) -> Sequence[str]:
        """What was not finite in this step, if anything."""
        return self._names.get(step, ())

    def add(self, step: int, names: Sequence[str]) -> None:
        self._names[step] = names
        most = min(step, _MOST_AT_THE_END) if step == self._last_step else _MOST_IN_A_ROW
        if all(step - back in self._names for back in range(most)):
            raise DivergedError(step, names, in_a_row=most)
