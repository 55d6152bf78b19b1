"""The Config: what to learn. Savings that leave the maths as they are belong to the Plan."""

from __future__ import annotations

import abc
import dataclasses
import difflib
import typing
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from train._errors import InputError

if TYPE_CHECKING:
    from train._task import Task


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(abc.ABC):
    """The keys that every experiment has. Subclass it as a frozen dataclass to add more.

    A key's annotation is its rule: values are converted to it and checked by pydantic.
    """

    batch_size: PositiveInt = 1
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    learning_rate: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1e-3
    checkpoint_every: NonNegativeInt = 1000
    eval_every: NonNegativeInt = 1000
    keep_checkpoints: PositiveInt = 2
    matmul_precision: Literal["highest", "high", "default"] = "highest"
    bfloat16_compute: bool = False
    bfloat16_optimizer: bool = False
    norm_batch_size: PositiveInt | None = None

    @abc.abstractmethod
    def task(self) -> Task:
        """The model, losses and data that this config describes."""


C = TypeVar("C", bound=Config)


def with_values(config: C, values: Mapping[str, Any]) -> C:
    """`config` with some keys changed. Values may be text as typed; every key is checked."""
    current = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    for key in values:
        if key not in current:
            raise InputError(f"Unknown config key {key!r}. {suggest(key, current)}")
    rules = typing.get_type_hints(type(config), include_extras=True)
    converted = {key: _convert(key, v, rules[key]) for key, v in (current | dict(values)).items()}
    return dataclasses.replace(config, **converted)


def config_values(config: Config) -> dict[str, Any]:
    """The keys as JSON values."""
    return dict(TypeAdapter(type(config)).dump_python(config, mode="json"))


def default_values(config: Config) -> dict[str, Any]:
    """The defaults of its class as JSON values: what a key means in a workdir that predates it."""
    fields = [f for f in dataclasses.fields(config) if f.default is not dataclasses.MISSING]
    return {field.name: to_jsonable_python(field.default) for field in fields}


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that points from a mistyped name to the right one."""
    known = sorted(known)
    nearest = difflib.get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known)}."


def _convert(key: str, value: Any, rule: Any) -> Any:
    if isinstance(value, str):
        options = typing.get_args(rule)
        spellings = {option.lower(): option for option in options if isinstance(option, str)}
        if type(None) in options:
            spellings = {"none": None, **spellings}  # type: ignore[dict-item]
        value = spellings.get(value.lower(), value)
    try:
        return TypeAdapter(rule).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"]
        raise InputError(f"Bad value {value!r} for the config key {key!r}. {reason}.") from None
