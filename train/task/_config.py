"""The Config: what to learn. Savings that leave the maths as they are belong to the Plan."""

from __future__ import annotations

import abc
import dataclasses
import difflib
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from train.common._errors import InputError

if TYPE_CHECKING:
    from train.task._task import Task
    from train.training._callbacks import Callback


CONFIG_VERSION = 3
"""Raised by a release that changes a built-in default, or adds a key that changes a run."""
_LARGEST_NUMBER = 2**63 - 1

BatchSize = Annotated[int, Field(gt=0, le=2**24)]
_Steps = Annotated[int, Field(ge=0, lt=2**31)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(abc.ABC):
    """The keys that every experiment has. Subclass it as a frozen dataclass to add more.

    A key's annotation is its rule: values are converted to it and checked by pydantic.
    """

    batch_size: BatchSize = 1
    """The examples in one step, over all devices."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides the first weights, the order of the data, augmentation and dropout."""
    learning_rate: Annotated[float, Field(gt=0, le=1e6, allow_inf_nan=False)] = 1e-3
    """For the task's optimiser."""
    checkpoint_every: _Steps = 1000
    """In steps. With 0, only the last step is saved."""
    eval_every: _Steps = 1000
    """In steps. With 0, only the last step is evaluated."""
    keep_checkpoints: Annotated[int, Field(gt=0, lt=2**31)] = 2
    """How many of the newest to keep."""
    matmul_precision: Literal["highest", "high", "default"] = "highest"
    """`highest` is float32. The others allow TF32 on a GPU."""
    bfloat16_compute: bool = False
    """Computes the steps in bfloat16, which changes the maths."""
    bfloat16_optimizer: bool = False
    """Stores the optimiser's matrices in bfloat16, which changes the maths."""
    norm_batch_size: BatchSize | None = None
    """Runs a batch in parts of this size, each with its own statistics, which changes the maths."""

    other_names: ClassVar[Mapping[str, str]] = {
        "lr": "learning_rate",
        "bs": "batch_size",
    }
    """What a key or a flag is called elsewhere, so that a message can point to ours.

    A subclass's names add to those of its bases. A value is `key`, `key=value` or `--flag`.
    The class variables below add up in the same way.
    """
    data_keys: ClassVar[Sequence[str]] = ()
    """The keys that say where or how one data set is read, and so do not hold for another."""
    subset_keys: ClassVar[Sequence[str]] = ()
    """The keys that shorten evaluations during training. `eval` sets them to None."""
    schedule_keys: ClassVar[Sequence[str]] = ()
    """The keys to raise for training on after the learning rate has reached 0."""
    score_keys: ClassVar[Sequence[str]] = ()
    """The keys that change what every metric measures. A sweep does not rank across them."""
    loss_keys: ClassVar[Sequence[str]] = ()
    """The keys that weigh or define the loss. A sweep does not rank across them by a loss."""
    start_keys: ClassVar[Sequence[str]] = ()
    """The keys that only choose a new run's first weights, as `--init_from` does."""
    size_keys: ClassVar[Sequence[str]] = ("batch_size",)
    """The keys that most decide the memory, which a refusal names. Else it names all integers."""
    card_keys: ClassVar[Sequence[str]] = ()
    """The keys that, once set, need a real GPU to compile for. `report --target` refuses them."""
    earlier_defaults: ClassVar[Mapping[int, Mapping[str, Any]]] = {}
    """By `CONFIG_VERSION`, what runs used up to then for each key that is new or has a new default.
    """

    @abc.abstractmethod
    def task(self) -> Task:
        """The model, losses and data that this config describes."""

    def callbacks(self) -> Sequence[Callback]:
        """Those of every run of this config, such as `[train.EarlyStopping()]`."""
        return ()

    def comparable(self, trials: Sequence[Config]) -> Mapping[str, Any]:
        """Values that a sweep sets in all its `trials`, so that their scores can be compared."""
        return {}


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
    """The defaults of its class as JSON values."""
    fields = [f for f in dataclasses.fields(config) if f.default is not dataclasses.MISSING]
    return {field.name: to_jsonable_python(field.default) for field in fields}


def keys_of(config: Config, kind: str) -> list[str]:
    """The keys that `config`'s classes list in a class variable such as `data_keys`."""
    return list(dict.fromkeys(key for part in _declared(config, kind) for key in part))


def stored_values(config: Config, values: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Every key of a run of that `CONFIG_VERSION`, which stored these `values`."""
    return default_values(config) | _earlier_defaults(config, version) | dict(values)


def as_stored(config: C, values: Mapping[str, Any], version: int) -> C:
    return with_values(config, stored_values(config, values, version))


def continued(
    config: C, overrides: Mapping[str, Any], values: Mapping[str, Any], version: int
) -> C:
    """`config` and `overrides` for going on with a stored run, whose defaults stay as they were."""
    now, defaults = config_values(config), default_values(config)
    kept = {
        key: values.get(key, earlier)
        for key, earlier in _earlier_defaults(config, version).items()
        if now[key] == defaults[key]
    }
    return with_values(config, kept | dict(overrides))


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

    names = {key: ours for part in _declared(config, "other_names") for key, ours in part.items()}
    own = [*flags, *(_keys(config) if config else ())]
    meanings = {plain(name): ours for name, ours in [*names.items(), *zip(own, own, strict=True)]}
    nearest = difflib.get_close_matches(plain(word), meanings, n=1)
    return meanings[nearest[0]] if nearest else None


def _declared(config: Config | None, name: str) -> list[Any]:
    """A class variable's value in each class that sets it, the base classes first."""
    return [vars(base)[name] for base in reversed(type(config).__mro__) if name in vars(base)]


def _earlier_defaults(config: Config, version: int) -> dict[str, Any]:
    changes = [pair for part in _declared(config, "earlier_defaults") for pair in part.items()]
    values: dict[str, Any] = {}
    for until, earlier in sorted(changes, key=lambda change: -change[0]):
        if version <= until:
            values |= earlier
    return values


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
        converted = TypeAdapter(rule).validate_python(value)
        if not (isinstance(converted, int) and abs(converted) > _LARGEST_NUMBER):
            return converted
        reason = "It does not fit in 64 bits"
    except ValidationError as error:
        is_nan = str(value).lower().lstrip("+-") == "nan"  # It fails whichever bound comes first.
        reason = "Input should be a finite number" if is_nan else error.errors()[0]["msg"]
    raise InputError(f"Bad value {value!r} for the config key {key!r}. {reason}.")
