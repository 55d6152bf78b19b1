"""Pairs as JSON lines, which is how Hugging Face's data sets and pandas save them."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from models._translation.data._lines import one_line
from models._translation.data._settings import Settings
from models._translation.data._table import named_columns
from train.data import Problems, json_lines

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_columns = functools.lru_cache(named_columns)


@dataclass(frozen=True)
class JsonLines:
    path: Path
    settings: Settings

    @property
    def files(self) -> Sequence[Path]:
        return [self.path]

    def describe(self) -> str:
        return self.path.name

    def pairs(self, problems: Problems) -> Iterator[tuple[str, str]]:
        for number, record in json_lines(self.path, problems):
            try:
                if record is not None:
                    yield self._pair(record)
            except ValueError as error:
                problems.add(f"{self.path}, line {number}: {error}")

    def _pair(self, record: dict[str, Any]) -> tuple[str, str]:
        if isinstance(record.get("translation"), dict):
            record = record["translation"]
        keys = tuple(record)
        if (columns := _columns(keys, self.settings)) is None:
            raise ValueError(
                f"it needs the keys {self.settings.source_lang} and {self.settings.target_lang}, "
                f"or source and target, but has {list(keys[:8])}"
            )
        source, target = (_text(keys[column], record[keys[column]]) for column in columns)
        return source, target


def _text(key: str, value: Any) -> str:
    if value is not None and (type(value) not in (str, int, float) or "\0" in str(value)):
        raise ValueError(f"its {key!r} is not text")
    return "" if value is None else one_line(str(value)).strip()
