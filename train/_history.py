"""A run's numbers over time: `metrics.jsonl`, `evaluations.jsonl` and TensorBoard events."""

import contextlib
import json
import os
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

_SKIPPED = "not_finite"
_FLUSH_SECONDS = 10


class Log:
    """One JSON object a line, each with its `step`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """The rows that hold numbers."""
        return (row for row, _ in self._rows() if _SKIPPED not in row)

    def count_skipped(self) -> int:
        return sum(_SKIPPED in row for row, _ in self._rows())

    def append(self, step: int, values: Mapping[str, Any]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")

    def cut_after(self, step: int) -> None:
        self._path.touch()
        ends = (end for row, end in self._rows() if row["step"] <= step)
        os.truncate(self._path, max(ends, default=0))

    def _rows(self) -> Iterator[tuple[dict[str, Any], int]]:
        """Each with the place where it ends. A crash can leave half a line, or one of zeros."""
        with self._path.open("rb") as file:
            for line in file:
                with contextlib.suppress(ValueError):
                    if line.endswith(b"\n"):
                        yield json.loads(line), file.tell()


class History:
    def __init__(self, folder: Path) -> None:
        self.steps = Log(folder / "metrics.jsonl")
        self.evaluations = Log(folder / "evaluations.jsonl")
        (folder / "tensorboard").mkdir(exist_ok=True)
        # Not SummaryWriter: if the disk fills, its thread dies and the next call waits for ever.
        self._events = EventsWriter(str(folder / "tensorboard" / "events"))
        self._flushed = time.monotonic()

    def cut_after(self, step: int) -> None:
        """Forgets whatever was logged after the checkpoint at `step`."""
        self.steps.cut_after(step)
        self.evaluations.cut_after(step)
        self._add_event(step + 1, session_log=SessionLog(status=SessionLog.START))

    def add_step(self, step: int, metrics: Mapping[str, float]) -> None:
        self.steps.append(step, metrics)
        self._add_scalars("train", step, metrics)

    def add_skipped(self, step: int, names: Sequence[str]) -> None:
        self.steps.append(step, {_SKIPPED: list(names)})

    def add_evaluation(self, step: int, metrics: Mapping[str, float]) -> None:
        self.evaluations.cut_after(step - 1)
        self.evaluations.append(step, metrics)
        self._add_scalars("eval", step, metrics)

    def latest(self) -> dict[str, float]:
        """The metrics of the last step and of the last evaluation."""
        rows = [row for log in (self.steps, self.evaluations) for row in deque(log, maxlen=1)]
        return {name: value for row in rows for name, value in row.items() if name != "step"}

    def close(self) -> None:
        self._events.close()

    def _add_scalars(self, section: str, step: int, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            self._add_event(step, summary=scalar(f"{section}/{name}", value))

    def _add_event(self, step: int, **content: Any) -> None:
        self._events.write_event(Event(wall_time=time.time(), step=step, **content))
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self._events.flush()
            self._flushed = time.monotonic()
