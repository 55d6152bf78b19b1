"""Pairs of sentences, streamed from any source. docs/data.md states the rules."""

import functools
import hashlib
import heapq
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from train.common._errors import InputError
from train.data._account import FIRST_EXAMPLES, Account, Place, Unheard
from train.data._fingerprint import Fingerprint
from train.data._folders import composed
from train.data._keys import SentenceKeys, refuse_unused
from train.data._languages import language, languages, other_languages
from train.data._problems import RecordError
from train.data._request import request
from train.data._sentence_columns import sentence_table
from train.data._sentence_files import sentence_files
from train.data._sentence_lines import aligned_lines
from train.data._splits import TEST, TRAIN, VALIDATION, roles
from train.data._text import one_line, text_of
from train.data._tfds import open_tfds

Rows = Iterator[tuple[Place, Any, Any]]


class SentencePair(NamedTuple):
    source: str
    target: str
    split: str
    """One of train, validation and test. A pair that is held out is in validation."""
    file: str
    place: Place


class _Part(NamedTuple):
    name: str
    rows: Callable[[Account], Rows]


class SentencePairs:
    """Nothing is read until the pairs are first iterated, so a cache can answer by `stamp`.

    Each iteration gives the same pairs, in the order of the splits and their files. Both sides
    have text, on one line and with accents composed.
    """

    def __init__(
        self,
        parts: Mapping[str, Sequence[_Part]],
        root: str,
        files: Sequence[Path],
        keys: SentenceKeys,
        account: Account,
        skip_bad: bool,
    ) -> None:
        self._parts, self._keys, self._account, self._skip_bad = parts, keys, account, skip_bad
        self._roles, self._files, self._remarks = roles(parts, keys), files, account.remarks()
        self.root = root
        """What every path in `notes` begins with."""

    def stamp(self) -> Any:
        """JSON that follows the files' names and contents and the keys, but not `root`.

        It is None without files, and when the command needs every record named, so that a cache
        must not answer.
        """
        if request().findings is not None or not self._files:
            return None
        files = [(file.name, str(Fingerprint(file))) for file in self._files]
        keys = {field.name: getattr(self._keys, field.name) for field in fields(SentenceKeys)}
        remarks = [remark.replace(self.root, "") for remark in self._remarks]
        places = {
            split: [part.name.removeprefix(self.root) for part in parts]
            for split, parts in self._parts.items()
        }
        return [files, places, keys, self._roles, self._skip_bad, remarks]

    def __iter__(self) -> Iterator[SentencePair]:
        threshold = self._threshold
        for split, role in self._roles.items():
            for pair in self._read(split, role, Unheard()):
                held = role == TRAIN and threshold > 0 and _lot(pair.source) < threshold
                yield pair._replace(split=VALIDATION) if held else pair

    @property
    def counts(self) -> Mapping[str, int]:
        """How many pairs each split has, if it has any."""
        self._threshold  # noqa: B018
        return self._account.description.examples

    @property
    def has_validation_split(self) -> bool:
        """Whether the source has its own, as opposed to pairs that are held out."""
        return VALIDATION in self.counts and not self._account.description.held_out

    def leave_out(self, pair: SentencePair, cause: str) -> None:
        """Accounts for a pair that the model cannot use, such as one that is too long."""
        self._account.description.examples[pair.split] -= 1
        self._account.leave_out(pair.file, pair.place, cause)

    def notes(self) -> list[str]:
        """What was understood and what was left out. Ask after the last `leave_out`."""
        self._threshold  # noqa: B018
        return self._account.report()

    @functools.cached_property
    def _threshold(self) -> int:
        """The first reading. Training pairs whose lot is below the result are held out."""
        account, counts = self._account, dict.fromkeys((TRAIN, VALIDATION, TEST), 0)
        first: list[str] = []

        def lots() -> Iterator[int]:
            for split, role in self._roles.items():
                for pair in self._read(split, role, account):
                    counts[role] += 1
                    if len(first) < FIRST_EXAMPLES:
                        first.append(f"{pair.source[:100]} -> {pair.target[:100]}")
                    if role == TRAIN:
                        yield _lot(pair.source)

        lowest = heapq.nsmallest(self._keys.validation_pairs + 1, lots())
        account.settle(account.notes, skip_bad=self._skip_bad)
        threshold = 0
        stands_in = self._keys.validate_on_test and counts[TEST]
        if lowest and not counts[VALIDATION] and not stands_in:
            threshold = lowest[min(len(lowest) - 1, counts[TRAIN] // 10)]
            held = sum(lot < threshold for lot in lowest)
            counts |= {TRAIN: counts[TRAIN] - held, VALIDATION: held}
            account.description.held_out = held > 0
        account.description.examples = {split: count for split, count in counts.items() if count}
        account.description.first_examples = first
        return threshold

    def _read(self, split: str, role: str, account: Account) -> Iterator[SentencePair]:
        for name, rows in self._parts[split]:
            for place, *cells in rows(account):
                try:
                    source, target = (composed(one_line(text_of(c))).strip() for c in cells)
                except RecordError as error:
                    account.bad(name, place, str(error))
                    continue
                if source and target:
                    yield SentencePair(source, target, role, name, place)
                else:
                    account.leave_out(name, place, "a side of the pair is blank")


def open_sentence_pairs(
    source: str | Mapping[str, Sequence[tuple[str, str]]], keys: SentenceKeys, *, skip_bad: bool
) -> SentencePairs:
    """`source` may also be the pairs themselves, by the name of each split."""
    account, parts, files = Account(), dict[str, list[_Part]](), list[Path]()
    root = source if isinstance(source, str) else "\0"
    if not isinstance(source, str):
        for split, pairs in source.items():
            parts[split] = [_Part(split, functools.partial(_listed, pairs))]
            account.in_split(split, "a list of pairs")
    elif source.startswith("tfds:"):
        parts, files = _tfds_parts(source, keys, account)
    else:
        path = Path(os.path.abspath(os.path.expanduser(source)))
        root = os.path.join(path if path.is_dir() else path.parent, "")
        for split, found in sentence_files(path, keys, account).items():
            parts[split] = [_file_part(part, keys) for part in found]
            files += (own := [file for part in found for file in part])
            account.in_split(split, *own)
        if path.is_dir():
            account.leave_out_others(path, "it is in no split; name it in train_files to use it")
    return SentencePairs(parts, root, files, keys, account, skip_bad)


def _listed(pairs: Sequence[tuple[str, str]], _: Account) -> Rows:
    return ((number, *pair) for number, pair in enumerate(pairs, 1))


def _file_part(files: Sequence[Path], keys: SentenceKeys) -> _Part:
    path = files[0]
    if len(files) == 2:
        refuse_unused(keys, ("source_column", "target_column"), f"{path} has no columns")
        return _Part(str(path), functools.partial(aligned_lines, path, files[1]))
    opened = functools.cache(lambda: sentence_table(path, keys))

    def rows(account: Account) -> Rows:
        table, (source, target), notes = opened()
        account.notes += notes
        account.description.columns = account.description.columns or {
            f"source ({keys.source_lang})": table.name(source),
            f"target ({keys.target_lang})": table.name(target),
        }
        for place, cells in table.rows(account):
            try:
                pair = table.cell(cells, source), table.cell(cells, target)
            except RecordError as error:
                account.bad(path, place, str(error))
                continue
            if table.has_header and pair == (table.columns[source], table.columns[target]):
                account.leave_out(path, place, "it repeats the header")
            else:
                yield place, *pair

    return _Part(str(path), rows)


def _tfds_parts(
    source: str, keys: SentenceKeys, account: Account
) -> tuple[dict[str, list[_Part]], list[Path]]:
    data = open_tfds(source)
    features = data.info.features.items()
    texts = {language(key): key for key, feature in features if type(feature).__name__ == "Text"}
    if len(texts) < 2:
        raise InputError(f"{source} has no text feature for each language. Name a translation set.")
    given = zip((keys.source_column, keys.target_column), languages(keys), strict=True)
    first, second = (texts.get(language(str(column or usual))) for column, usual in given)
    if not first or not second or first == second:
        raise other_languages(source, texts.values(), keys)
    account.description.columns = {"source": f"feature {first}", "target": f"feature {second}"}

    def rows(part: str, _: Account) -> Rows:
        for index in range(len(data[part])):
            record = data[part][index]
            yield f"record {index}", record[first], record[second]

    parts = {
        split: [_Part(f"{source} ({name})", functools.partial(rows, name)) for name in names]
        for split, names in data.choose(source, keys, account).items()
    }
    return parts, sorted(filter(Path.is_file, Path(data.info.data_dir).iterdir()))


def _lot(sentence: str) -> int:
    """The same in every process, and whatever the sentence's case and spacing."""
    text = "".join(sentence.casefold().split())
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
