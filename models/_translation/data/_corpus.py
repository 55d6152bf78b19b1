"""Opens a source: learns its tokenisers and stores its ids, each at most once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from models._text.tokenizers import Tokenizer, tokenizer_from_json
from models._translation.config import TranslationConfig
from models._translation.data._cache import Fill, cached_store, temporary_store
from models._translation.data._learning import learn_tokenizers
from models._translation.data._store import Pairs, Store, StoreWriter, Texts
from train import InputError
from train.data import Fingerprint, SentencePairs, counted, open_sentence_pairs

_ROOT = "\0"
"""What stored notes have for the data's folder, so that a moved folder can use its store."""


@dataclass(frozen=True)
class Corpus:
    train: Pairs
    """Empty only where the tokenisers were given, as for scoring a folder of test files."""
    validation: Texts
    test: Texts
    everything: Texts
    """Every training and validation pair, however long, in the order of the files."""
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
    source: str | Mapping[str, Sequence[tuple[str, str]]],
    config: TranslationConfig,
    given: tuple[Tokenizer, Tokenizer] | None,
    *,
    skip_bad: bool,
    donors: tuple[Tokenizer, Tokenizer] | None = None,
) -> Corpus:
    """Unless they are `given`, the tokenisers are learnt from the training split.

    They then keep what still serves of the `donors`, which came with the run's first weights.
    """
    pairs = open_sentence_pairs(source, config, skip_bad=skip_bad)
    name, stamp = source if isinstance(source, str) else "The data", pairs.stamp()

    def store_for(key: Any, fill: Fill) -> Store:
        def fill_from_same_files(writer: StoreWriter) -> Any:
            summary = fill(writer)
            if pairs.stamp() != stamp:
                raise InputError(f"{name} changed while it was being read. Start again.")
            return summary

        return cached_store([stamp, key], fill_from_same_files) if stamp else temporary_store(fill)

    def no_training_pairs() -> InputError:
        advice = "Give it a training split, with text on both sides."
        return InputError("\n".join([f"{name} has no training pairs. {advice}", *pairs.notes()]))

    def texts() -> Iterator[tuple[str, str]]:
        return ((pair.source, pair.target) for pair in pairs if pair.split == "train")

    def learn(_: StoreWriter) -> Any:
        if "train" not in pairs.counts:
            raise no_training_pairs()
        return [side.to_json() for side in learn_tokenizers(texts, config, donors or (None, None))]

    def own_tokenizers() -> tuple[Tokenizer, Tokenizer]:
        # They are an entry of their own, so that passing them back finds the same ids.
        keys = [config.tokenizers, config.lowercase, config.zero_digits, config.vocab_sizes]
        stored = store_for([keys, [side.to_json() for side in donors or ()]], learn).summary
        return tokenizer_from_json(stored[0]), tokenizer_from_json(stored[1])

    def tokenize(writer: StoreWriter) -> Any:
        if not pairs.counts:
            raise no_training_pairs()
        return _tokenize(writer, pairs, tokenizers, config.max_length)

    tokenizers = given or own_tokenizers()
    store = store_for([[side.to_json() for side in tokenizers], config.max_length], tokenize)
    if not store.table("train") and not given:
        raise InputError(
            f"Every training pair of {name} has more than {counted(config.max_length, 'token')} "
            "on a side. Raise max_length, or put one sentence on each line."
        )
    return Corpus(
        train=Pairs(store, store.table("train")),
        validation=Texts(store, store.table("validation")),
        test=Texts(store, store.table("test")),
        everything=Texts(store, store.table("everything")),
        source=tokenizers[0],
        target=tokenizers[1],
        own_tokenizers=own_tokenizers,
        notes=[note.replace(_ROOT, pairs.root) for note in store.summary["notes"]],
        has_validation_split=store.summary["has_validation_split"],
        fingerprint=store.summary["fingerprint"],
    )


def _tokenize(
    writer: StoreWriter,
    pairs: SentencePairs,
    tokenizers: tuple[Tokenizer, Tokenizer],
    max_length: int,
) -> dict[str, Any]:
    fingerprint = Fingerprint()
    for pair in pairs:
        texts = pair.source, pair.target
        if pair.split != "train":
            writer.add(("test",) if pair.split == "test" else ("everything", "validation"), texts)
            continue
        ids = [tokenizer.encode(text) for tokenizer, text in zip(tokenizers, texts, strict=True)]
        if unfit := [len(side) for side in ids if not 0 < len(side) <= max_length]:
            writer.add(("everything",), texts)
            cause = f"a side has {counted(max(unfit), 'token')}, and max_length is {max_length}"
            pairs.leave_out(pair, cause)
        else:
            writer.add(("everything", "train"), texts, ids)
            fingerprint.add(*texts)
    return {
        "notes": [note.replace(pairs.root, _ROOT) for note in pairs.notes()],
        "has_validation_split": pairs.has_validation_split,
        "fingerprint": str(fingerprint),
    }
