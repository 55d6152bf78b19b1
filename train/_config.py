"""The Config: what to learn. Savings that leave the maths as they are belong to the Plan."""

from __future__ import annotations

import abc
import dataclasses
import difflib
import typing
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, TypeVar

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

    other_names: ClassVar[Mapping[str, str]] = {
        "lr": "learning_rate",
        "bs": "batch_size",
    }
    """What a key or a flag is called elsewhere, so that a message can point to ours.

    A subclass's names add to those of its bases. A value is `key`, `key=value` or `--flag`.
    """

    @abc.abstractmethod
    def task(self) -> Task:
        """The model, losses and data that this config describes."""


C = TypeVar("C", bound=Config)


def with_values(config: C, values: Mapping[str, Any]) -> C:
    """`config` with some keys changed. Values may be text as typed; every key is checked."""
    current = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    for key in values:
        if key not in current:
            raise InputError(f"Unknown config key {key!r}. {suggest_key(config, key)}")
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


def suggest_key(config: Config, word: str, flags: Iterable[str] = ()) -> str:
    """As `suggest`, among the config's keys and some `flags`."""
    if nearest := nearest_key(config, word, flags):
        return f"Did you mean {nearest!r}?"
    return f"Choose from: {', '.join(sorted([*_keys(config), *flags]))}."


def nearest_key(config: Config | None, word: str, flags: Iterable[str] = ()) -> str | None:
    """What `word` stands for: a mistyped key or flag, or one of the config's `other_names`."""

    def plain(name: str) -> str:
        return name.lower().replace("_", "").replace("-", "")

    names: dict[str, str] = {}
    for base in reversed(type(config).__mro__):
        names |= vars(base).get("other_names", {})
    own = [*flags, *(_keys(config) if config else ())]
    meanings = {plain(name): ours for name, ours in [*names.items(), *zip(own, own, strict=True)]}
    nearest = difflib.get_close_matches(plain(word), meanings, n=1)
    return meanings[nearest[0]] if nearest else None


def _keys(config: Config) -> list[str]:
    return [field.name for field in dataclasses.fields(config)]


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
