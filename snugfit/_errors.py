"""The refusal."""

from typing import Any

from snugfit._report_text import refusal


class DoesNotFitError(Exception):
    """No plan fits the limit. Nothing was allocated or donated, and `report` says why.

    That is a `snugfit.Report` or, from the trainer, a `train.Report` of the whole run.
    """

    def __init__(self, report: Any, message: str | None = None) -> None:
        super().__init__(message or refusal(report))
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        """A report holds a traced function, so only the message reaches another process."""
        return type(self), (None, str(self))
