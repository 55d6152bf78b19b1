"""A run's numbers over time: `metrics.jsonl`, `evaluations.jsonl` and TensorBoard events."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from train.step._rates import is_rate
from train.workdir._log import SKIPPED, Log

_FLUSH_SECONDS = 10


class History:
    def __init__(self, folder: Path) -> None:
        self.steps = Log(folder / "metrics.jsonl", folder / "cache")
        self.evaluations = Log(folder / "evaluations.jsonl", folder / "cache")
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
        self.steps.append(step, {SKIPPED: list(names)})

    def add_evaluation(self, step: int, metrics: Mapping[str, float]) -> None:
        self.evaluations.cut_after(step - 1)
        self.evaluations.append(step, metrics)
        self.evaluations.sync()
        self._add_scalars("eval", step, metrics)

    def latest(self) -> dict[str, float]:
        """The metrics of the last step and of the last evaluation, without the learning rates."""
        rows = self.steps.last() | self.evaluations.last()
        return {name: value for name, value in rows.items() if name != "step" and not is_rate(name)}

    def save_totals(self) -> None:
        self.steps.save_totals()
        self.evaluations.save_totals()

    def close(self) -> None:
        self._events.close()

    def _add_scalars(self, section: str, step: int, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            self._add_event(step, summary=scalar(f"{section}/{name}", value))

    def _add_event(self, step: int, **content: object) -> None:
        self._events.write_event(Event(wall_time=time.time(), step=step, **content))
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self._events.flush()
            self._flushed = time.monotonic()
