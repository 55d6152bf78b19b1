"""What the sweep remembers of a trial: the content of `jobs/NAME/state.json`."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from train.common._formats import Format, damaged
from train.workdir._origin import Origin

T = TypeVar("T")
Split = Literal["validation", "train", "test"]

_Log = Annotated[str, Field(pattern=r"^jobs/\w+/[\w-]+/\w+\.out$")]


@dataclass(frozen=True)
class Recipe:
    """What a run is trained from, as its `config.json` has it."""

    config: dict[str, Any]
    data: str | None
    """It counts only for data that has no fingerprint."""
    examples: int
    fingerprint: str | None
    validation_fingerprint: str | None
    init_from: str | None

    @staticmethod
    def of(origin: Origin) -> Recipe:
        return Recipe(**{key.name: getattr(origin, key.name) for key in fields(Recipe)})


@dataclass(frozen=True)
class Survey:
    """What a job found when it opened the data with these `overrides`."""

    overrides: dict[str, Any]
    recipe: Recipe
    steps: int
    """Where the trial stops without `--steps`."""
    vocabulary: str
    """A digest."""
    scored_on: Split = "validation"
    """The split that its evaluations score."""


@dataclass(frozen=True)
class Change:
    """At `step`, the trial went on under `--allow_changes`."""

    step: int
    differences: list[str]
    before: str | None
    """A digest of what the workdir recorded until then."""


@dataclass(frozen=True)
class State:
    status: Literal[
        "pending", "planned", "does_not_fit", "running", "finished", "failed", "interrupted"
    ] = "pending"
    error: str | None = None
    bad_input: bool = False
    disk_full: bool = False
    platform: str | None = None
    visible_devices: int = 1
    parameters: int | None = None
    limit_bytes: int | None = None
    peak_bytes: int | None = None
    unplanned_peak_bytes: int | None = None
    min_bytes: int | None = None
    seconds: float | None = None
    log: _Log | None = None
    """Relative to the sweep's folder. The job writes its outcome beside it."""
    slurm_job: Annotated[str, Field(pattern=r"^[0-9]+$")] | None = None
    survey: Survey | None = None
    differences: list[str] = field(default_factory=list)
    """How its workdir differed from the last command."""
    history: list[Change] = field(default_factory=list)


def _without_goal(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 knew the data by its path. Such a trial is surveyed by the next command."""
    kept = {key: value for key, value in stored.items() if key != "goal"}
    return kept | {"survey": None, "differences": [], "history": []}


STATE_FORMAT = Format(_without_goal)


def checked(kind: type[T], value: Any, file: Path) -> T:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise damaged(file, f"see {place!r}") from None
