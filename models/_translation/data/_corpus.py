"""Opens a source: surveys it, learns its tokenisers and stores its ids, each at most once."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from models._translation.data._cache import Fill, cached_store, temporary_store
from models._translation.data._learning import learn_tokenizers
from models._translation.data._readers import InMemory
from models._translation.data._settings import Settings
from models._translation.data._sources import Splits, find_splits
from models._translation.data._store import Pairs, Store, StoreWriter, Texts
from models._translation.data._survey import Survey
from models._translation.data._tokenizers import Tokenizer, tokenizer_from_json
from train import InputError
from train.data import Fingerprint, counted


@dataclass(frozen=True)
class Corpus:
    train: Pairs
    """Empty only where the tokenisers were given, as for scoring a folder of test files."""
    validation: Texts
    everything: Texts
    """Every pair of both splits that has two sides, however long, in the order of the files."""
    has_validation_split: bool
    """Whether `validation` is the source's own, rather than held out."""
    source: Tokenizer
    target: Tokenizer
    own_tokenizers: Callable[[], tuple[Tokenizer, Tokenizer]]
    """Learns those that the training split would give, even where others were given."""
    notes: list[str]
    fingerprint: str
    """Of the text of `train`."""


def open_corpus(
    source: str,
    settings: Settings,
    tokenizers: tuple[Tokenizer, Tokenizer] | None,
    *,
    skip_bad: bool,
) -> Corpus:
    """Without `tokenizers`, they are learnt from the training split."""
    splits = find_splits(source, settings)
    contents = _contents(splits)

    def store(vocabularies: Any, fill: Fill) -> Store:
        def fill_from_same_files(writer: StoreWriter) -> Any:
            summary = fill(writer)
            if _contents(splits) != contents:
                raise InputError(f"{source} changed while it was being read. Start again.")
            return summary

        key = [contents, asdict(settings), skip_bad, vocabularies]
        return cached_store(key, fill_from_same_files)

    return _open(source, splits, settings, tokenizers, store, skip_bad=skip_bad)


def corpus_from_lines(
    train: Sequence[tuple[str, str]],
    validation: Sequence[tuple[str, str]],
    settings: Settings,
    tokenizers: tuple[Tokenizer, Tokenizer] | None,
) -> Corpus:
    """By the rules of `open_corpus`, leaving nothing in the cache."""
    splits = Splits(InMemory(train), InMemory(validation))
    return _open("The text", splits, settings, tokenizers, lambda _, fill: temporary_store(fill))


def _open(
    name: str,
    splits: Splits,
    settings: Settings,
    given: tuple[Tokenizer, Tokenizer] | None,
    store_for: Callable[[Any, Fill], Store],
    *,
    skip_bad: bool = False,
) -> Corpus:
    @functools.cache
    def survey() -> Survey:
        found = Survey(splits, settings.validation_pairs, skip_bad=skip_bad)
        if not found.training_count and not (given and found.has_validation_split):
            advice = "Give it a training split, with text on both sides."
            raise InputError(" ".join([f"{name} has no training pairs.", *found.notes, advice]))
        return found

    def learn(_: StoreWriter) -> Any:
        pairs = (pair for pair, training in survey().pairs() if training)
        return [tokenizer.to_json() for tokenizer in learn_tokenizers(pairs, settings)]

    def own_tokenizers() -> tuple[Tokenizer, Tokenizer]:
        # They are an entry of their own, so that passing them back finds the same ids.
        source, target = map(tokenizer_from_json, store_for(None, learn).summary)
        return source, target

    def tokenize(writer: StoreWriter) -> Any:
        summary = _tokenize(writer, survey(), source, target, settings.max_length)
        return summary | {"notes": _replaced(summary["notes"], places)}

    (source, target), places = given or own_tokenizers(), _places(name, splits)
    store = store_for([source.to_json(), target.to_json()], tokenize)
    train = store.table("train")
    if not train and not given:
        raise InputError(
            f"Every training pair of {name} has more than {counted(settings.max_length, 'token')} "
            "on a side. Raise max_length, or put one sentence on each line."
        )
    return Corpus(
        train=Pairs(store, train),
        validation=Texts(store, store.table("validation")),
        everything=Texts(store, store.table("everything")),
        source=source,
        target=target,
        own_tokenizers=own_tokenizers,
        notes=_replaced(store.summary["notes"], {mark: place for place, mark in places.items()}),
        has_validation_split=store.summary["has_validation_split"],
        fingerprint=store.summary["fingerprint"],
    )


def _tokenize(
    writer: StoreWriter, survey: Survey, source: Tokenizer, target: Tokenizer, max_length: int
) -> dict[str, Any]:
    dropped, fingerprint = 0, Fingerprint()
    for pair, training in survey.pairs():
        if not training:
            writer.add(("everything", "validation"), pair)
            continue
        ids = source.encode(pair[0]), target.encode(pair[1])
        if all(0 < len(side) <= max_length for side in ids):
            writer.add(("everything", "train"), pair, ids)
            fingerprint.add(*pair)
        else:
            writer.add(("everything",), pair)
            dropped += 1
    notes = list(survey.notes)
    if dropped:
        notes.append(
            f"Dropped {counted(dropped, 'training pair')} with a side over max_length, "
            f"{counted(max_length, 'token')}."
        )
    return {
        "notes": notes,
        "has_validation_split": survey.has_validation_split,
        "fingerprint": str(fingerprint),
    }


def _contents(splits: Splits) -> list[list[tuple[str, str]]]:
    """Each split's files by name and content. A name says how its file is read; its folder not."""
    digest = functools.cache(lambda path: str(Fingerprint(path)))
    files = [reader.files if reader else () for reader in splits]
    return [[(path.name, digest(path)) for path in some if not path.is_dir()] for some in files]


def _places(source: str, splits: Splits) -> dict[str, str]:
    """What notes say about where the data lies, each with the mark that a store holds instead."""
    if source.startswith("tfds:"):
        return {source: "\0"}
    files = (path for reader in splits if reader for path in reader.files)
    return {str(path): f"\0{number}\0" for number, path in enumerate(files)}


def _replaced(notes: Sequence[str], changes: Mapping[str, str]) -> list[str]:
    for old in sorted(changes, key=len, reverse=True):
        notes = [note.replace(old, changes[old]) for note in notes]
    return list(notes)
