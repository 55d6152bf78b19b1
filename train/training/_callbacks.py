"""The user's code that a run calls at its steps, evaluations and saves, and early stopping."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from train.common._errors import InputError
from train.data._problems import counted
from train.runtime import _processes as processes
from train.task._config import suggest

_GO_ON, _STOP, _FAILED = range(3)


@dataclass(frozen=True)
class Event:
    """What a callback is told.

    Attributes:
        step: How many steps are done.
        metrics: Those of this step or of this evaluation. A save has none.
        workdir: The run's folder.
        variables: The weights and the model's state by path. The next step consumes these arrays,
            so copy what you keep.
    """

    step: int
    metrics: Mapping[str, float]
    workdir: Path
    variables: Mapping[str, Any] = field(repr=False)
    _evaluations: Callable[[], list[dict[str, float]]] = field(repr=False)
    _reasons: list[str] = field(default_factory=list, repr=False)

    def evaluations(self) -> list[dict[str, float]]:
        """The run's evaluations so far, each with its `step`, also from before it was resumed.

        They are those at multiples of `eval_every`, since the keys, the code or the validation
        data last changed. A decision made from them is the same wherever the run was interrupted.
        """
        return self._evaluations()

    def stop(self, reason: str = "A callback stopped the run.") -> None:
        """Ends the run at this step, which is saved and evaluated as a last step is."""
        self._reasons.append(str(reason))


class Callback:
    """Subclass it, and give it to `fit`, to `make_config`, or from `Config.callbacks`.

    With several processes only the first one calls it, and all follow its decision. The steps
    since the last checkpoint are repeated after a kill, and so are their calls.
    """

    def on_step(self, event: Event) -> None:
        """Called after each step that was not skipped."""

    def on_evaluation(self, event: Event) -> None:
        """Called after each evaluation, once it is logged and the best weights are kept."""

    def on_save(self, event: Event) -> None:
        """Called once the checkpoint `checkpoints/STEP` of the workdir is whole."""


@dataclass(frozen=True)
class EarlyStopping(Callback):
    """Stops a run whose evaluations no longer improve. It resumes exactly.

    Args:
        metric: The name of one of the evaluation's metrics.
        patience: After how many evaluations in a row without improvement to stop.
        min_delta: By how much a score must beat the last improvement to count as one.
        mode: Whether the `"min"` or the `"max"` is best. A loss needs none.

    Raises:
        InputError: An argument is out of range, or `mode` is missing.
    """

    metric: str = "val_loss"
    patience: int = 5
    min_delta: float = 0.0
    mode: Literal["min", "max"] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.metric, str):
            raise InputError("EarlyStopping takes the metric's name first. Write patience=N.")
        if self.mode not in ("min", "max") and (self.mode or "loss" not in self.metric):
            raise InputError(
                f'Tell EarlyStopping which {self.metric} is best, with mode="min" or mode="max".'
            )
        if not (self.patience >= 1 and self.min_delta >= 0):
            raise InputError(
                "Give EarlyStopping a patience of 1 or more, and no negative min_delta."
            )

    def on_evaluation(self, event: Event) -> None:
        """Counts from the log, so that it has no state of its own to save."""
        self._refuse_unknown(list(event.metrics))
        rows, sign = event.evaluations(), -1 if self.mode == "max" else 1
        best, waited = math.inf, 0
        for row in rows:
            score = sign * row.get(self.metric, math.nan)
            best, waited = (score, 0) if score < best - self.min_delta else (best, waited + 1)
        if waited >= self.patience and rows[-1]["step"] == event.step:
            event.stop(f"{self.metric} has not improved in {counted(waited, 'evaluation')}.")

    def _refuse_unknown(self, names: Sequence[str]) -> None:
        if self.metric not in names:
            remedy = suggest(self.metric, names) if names else "Give the run validation data."
            raise InputError(f"No evaluation gives the {self.metric!r} of EarlyStopping. {remedy}")


class Callbacks:
    """Those of one run. Every process makes the same calls of this."""

    def __init__(self, *lists: Sequence[Callback]) -> None:
        self._callbacks = [each for part in lists for each in _checked(part)]
        self._wanted = bool(processes.from_all(len(self._callbacks))[0])
        self.stopped: str | None = None
        """Why the run is to end, if it is."""

    def check(self, eval_every: int, evaluated: Callable[[], Sequence[str] | None]) -> None:
        """Refuses early stopping that could never act. `evaluated` names the metrics, if it can."""
        for stopping in (each for each in self._callbacks if isinstance(each, EarlyStopping)):
            if not eval_every:
                raise InputError("EarlyStopping needs evaluations. Set eval_every above 0.")
            if (names := evaluated()) is not None:
                stopping._refuse_unknown(names)

    def call(self, method: str, event: Event) -> None:
        if not self._wanted:
            return
        try:
            for callback in self._callbacks if processes.is_leader() else ():
                getattr(callback, method)(event)
        except BaseException:
            self._wanted = False  # The save that follows calls none.
            processes.from_all(_FAILED)
            raise
        outcome = processes.from_all(_STOP if event._reasons else _GO_ON)[0]
        if outcome == _FAILED:
            self._wanted = False
            raise InputError("A callback of process 0 failed. See its output.")
        if outcome == _STOP and self.stopped is None:
            self.stopped = " ".join(event._reasons)


def _checked(callbacks: Any) -> list[Callback]:
    if not (isinstance(callbacks, Sequence) and all(isinstance(c, Callback) for c in callbacks)):
        raise InputError(
            "callbacks must be a list of instances of train.Callback, such as "
            "[train.EarlyStopping(patience=3)]."
        )
    return list(callbacks)
