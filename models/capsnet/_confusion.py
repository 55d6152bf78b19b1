"""Which classes were taken for which, in memory that does not grow with the classes' square."""

from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

_MATRIX_CLASSES = 1000
"""Up to this many classes, the JSON also has the full matrix."""
_TABLE_CLASSES = 50

BYTES_PER_LABEL = 80
"""What `Confusion` takes for each label that it is given, while it counts and lists them."""


def matrix_bytes(classes: int) -> int:
    return 8 * classes**2 if classes <= _MATRIX_CLASSES else 0


class Confusion:
    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._cells = array("q")
        """For each label, its place in the flattened matrix."""

    def add(self, truth: set[int], guess: set[int]) -> None:
        right = [(label, label) for label in truth & guess]
        wrong = zip(sorted(truth - guess), sorted(guess - truth), strict=False)
        self._cells.extend(row * len(self._classes) + column for row, column in (*right, *wrong))

    def details(self) -> dict[str, Any]:
        """For `eval --json`."""
        classes, (rows, columns, counts) = self._classes, self._counted()
        cells = {
            "true": [classes[row] for row in rows],
            "predicted": [classes[column] for column in columns],
            "count": counts.tolist(),
        }
        matrix = {"confusion_matrix": self._matrix()} if len(classes) <= _MATRIX_CLASSES else {}
        return {"classes": list(classes), **matrix, "confusion_counts": cells}

    def table(self) -> list[dict[str, str]]:
        """The matrix or, where that is too large to read, the commonest mistakes."""
        classes = self._classes
        if len(classes) <= _TABLE_CLASSES:
            return [
                {"": name, **{other: str(n) for other, n in zip(classes, row, strict=True)}}
                for name, row in zip(classes, self._matrix(), strict=True)
            ]
        rows, columns, counts = self._counted()
        wrong = np.flatnonzero(rows != columns)
        return [
            {"true": classes[rows[at]], "taken for": classes[columns[at]], "times": str(counts[at])}
            for at in wrong[np.argsort(-counts[wrong], kind="stable")[:_TABLE_CLASSES]]
        ]

    def _counted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The row, the column and the count of each cell that is not zero."""
        cells, counts = np.unique(np.asarray(self._cells), return_counts=True)
        rows, columns = np.divmod(cells, len(self._classes))
        return rows, columns, counts

    def _matrix(self) -> list[list[int]]:
        matrix = [[0] * len(self._classes) for _ in self._classes]
        for row, column, count in zip(*self._counted(), strict=True):
            matrix[row][column] = int(count)
        return matrix
