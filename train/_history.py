"""A run's numbers over time: `metrics.jsonl`, `evaluations.jsonl` and TensorBoard events."""

import json
import os
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter


class Log:
    """One JSON object a line, each with its `step`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (row for row, _ in self._rows())

    def append(self, step: int, values: Mapping[str, float]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")

    def cut_after(self, step: int) -> None:
        self._path.touch()
        os.truncate(self._path, sum(size for row, size in self._rows() if row["step"] <= step))

    def _rows(self) -> Iterator[tuple[dict[str, Any], int]]:
        with self._path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n"):  # A killed run can leave half a line.
                    yield json.loads(line), len(line)


class History:
    """Opening it forgets whatever was logged after the checkpoint at `step`."""

    def __init__(self, folder: Path, step: int) -> None:
        self.steps = Log(folder / "metrics.jsonl")
        self.evaluations = Log(folder / "evaluations.jsonl")
        self.steps.cut_after(step)
        self.evaluations.cut_after(step)
        self._events = SummaryWriter(
            str(folder / "tensorboard"), purge_step=step + 1, flush_secs=10
        )

    def add_step(self, step: int, metrics: Mapping[str, float]) -> None:
        self.steps.append(step, metrics)
        self._add_events("train", step, metrics)

    def add_evaluation(self, step: int, metrics: Mapping[str, float]) -> None:
        self.evaluations.cut_after(step - 1)
        self.evaluations.append(step, metrics)
        self._add_events("eval", step, metrics)

    def latest(self) -> dict[str, float]:
        """The metrics of the last step and of the last evaluation."""
        rows = [row for log in (self.steps, self.evaluations) for row in deque(log, maxlen=1)]
        return {name: value for row in rows for name, value in row.items() if name != "step"}

    def close(self) -> None:
        self._events.close()

    def _add_events(self, section: str, step: int, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            self._events.add_scalar(f"{section}/{name}", value, step)
