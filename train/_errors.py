"""The failures that a user can act on. The command line prints them without a traceback."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from train.reports._report import Report


class InputError(Exception):
    """Bad input. The message names the file or key, and the remedy (exit 2)."""


class DoesNotFitError(Exception):
    """No plan fits the limit (exit 3). `report.min_bytes` is the smallest limit that would."""

    def __init__(self, report: Report) -> None:
        super().__init__(f"needs {report.min_bytes} bytes, but the limit is {report.limit_bytes}")
        self.report = report


class DivergedError(Exception):
    """A loss, gradient or weight stopped being finite. No checkpoint holds it (exit 1)."""

    def __init__(self, step: int, names: Sequence[str]) -> None:
        super().__init__(
            f"Step {step} gave a value that is not finite for {', '.join(names)}, and was not "
            "saved. Check the data, or lower learning_rate."
        )


class LostProcessError(RuntimeError):
    """Another process of the run is gone (exit 1)."""

    def __init__(self, cause: Exception) -> None:
        reason = str(cause).partition("\n")[0][:200]
        super().__init__(
            f"Lost contact with another process ({reason}). Start them all again to resume from "
            "the last checkpoint."
        )
