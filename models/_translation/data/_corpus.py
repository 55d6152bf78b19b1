"""Opens a source: surveys it, learns its tokenisers and stores its ids, each at most once."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from models._translation.data._cache import Fill, cached_store, temporary_store
from models._translation.data._learning import learn_tokenizers
from models._translation.data._readers import InMemory, Reader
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
    key = [[_stamps(reader) for reader in splits], asdict(settings), skip_bad]

    def store(vocabularies: Any, fill: Fill) -> Store:
        return cached_store([key, vocabularies], fill)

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

    # Learnt tokenisers are an entry of their own, so that passing them back finds the same ids.
    source, target = given or map(tokenizer_from_json, store_for(None, learn).summary)
    store = store_for(
        [source.to_json(), target.to_json()],
        lambda writer: _tokenize(writer, survey(), source, target, settings.max_length),
    )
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
        **store.summary,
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


def _stamps(reader: Reader | None) -> list[tuple[str, int, int, int]]:
    """The change time shows an edit even where a copy has put the modification time back."""
    try:
        files = [(str(path), path.stat()) for path in reader.files] if reader else []
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. Check the path.") from None
    return [(path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in files]
