"""A captioner's vocabulary: its tokens, how a caption becomes them, and how they are chosen."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from models._text.choice import chosen_kind, knows_language, merged, spells_as_well
from models._text.learning import learner
from models._text.tokenizers import Kind, ListTokenizer, Rules, Tokenizer, tokenizer_from_json
from models.captioning._keys import CaptioningKeys
from models.captioning._split import Split, all_captions, sample_captions

UNKNOWN = "UNK"


class Words:
    """Ids count from 1. A token is a word, unless a `speller` gives characters or pieces."""

    def __init__(self, words: Sequence[str], speller: Tokenizer | None = None) -> None:
        self.words, self.speller = list(words), speller
        self._ids = {word: index for index, word in enumerate(words, start=1)}
        self.unknown = self._ids.get(UNKNOWN)
        self.kind: Kind = speller.rules.kind if speller else "words"
        self.noun = {"words": "word", "characters": "character"}.get(self.kind, "piece")

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Words | None":
        if not (words := stored.get("words")):
            return None
        speller = tokenizer_from_json(stored["tokenizer"]) if "tokenizer" in stored else None
        return Words(words, speller)

    def to_json(self) -> dict[str, Any]:
        tokenizer = {"tokenizer": self.speller.to_json()} if self.speller else {}
        return {"words": self.words, **tokenizer}

    def tokenizer(self) -> Tokenizer:
        """One that splits captions in the same way, and knows the same tokens."""
        if self.speller and self.kind == "sentencepiece":
            return self.speller
        return ListTokenizer(_rules(self.kind), list(self._ids))

    def encode(self, captions: Sequence[Sequence[str]], shape: tuple[int, int]) -> np.ndarray:
        """Cut or padded to `shape`. Where there is no UNK, an unknown token is left out."""
        ids = np.zeros(shape, np.int32)
        for row, caption in zip(ids, captions, strict=False):
            tokens = _tokens(caption, self.speller)
            known = [i for token in tokens if (i := self._ids.get(token, self.unknown))][: shape[1]]
            row[: len(known)] = known
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        tokens = [self.words[index - 1] for index in ids]
        return self.speller.join(tokens) if self.speller else " ".join(tokens)


class Counts(NamedTuple):
    tokens: Mapping[str, int]
    """The commonest first, and ties by spelling."""
    lengths: Mapping[int, int]
    """How many captions have each number of tokens."""

    @staticmethod
    def of(split: Split, speller: Tokenizer | None) -> "Counts":
        tokens, lengths = Counter[str](), Counter[int]()
        for caption in all_captions(split):
            tokens.update(own := _tokens(caption, speller))
            lengths[len(own)] += 1
        return Counts(dict(sorted(tokens.items(), key=lambda pair: (-pair[1], pair[0]))), lengths)


def fitting_words(
    config: CaptioningKeys, train: Split, listed: Sequence[str] | None, donor: Words | None
) -> tuple[Words, Counts]:
    """For a new run, with the counts of its tokens in `train`.

    `listed` is the source's own vocabulary. A `donor` of the same language keeps its tokens.
    """
    lines, theirs = sample_captions(train), donor.tokenizer() if donor else None
    asked = "words" if listed and config.tokenizer == "auto" else config.tokenizer
    speller: Tokenizer | None = None
    if (kind := chosen_kind(asked, lines, theirs)) == "characters":
        speller = ListTokenizer(_rules(kind), [])
    elif kind == "sentencepiece" and lines:
        pieces = learner(_rules(kind), config.sentencepiece_size, "sentencepiece_size")
        for caption in all_captions(train):
            pieces.add(" ".join(caption))
        speller = pieces.tokenizer()
        if theirs and theirs.rules == speller.rules and spells_as_well(theirs, speller, lines):
            speller = theirs

    counts = Counts.of(train, speller)
    if speller and kind == "sentencepiece":  # It has already chosen its pieces by their counts.
        kept = [token for token in speller.tokens if token in counts.tokens]
    else:
        kept = [token for token, n in counts.tokens.items() if n > config.word_count_threshold]
    own = Words(listed if listed and not speller else kept, speller)
    if donor and theirs and donor.kind == own.kind:
        is_same = speller is theirs if kind == "sentencepiece" else knows_language(theirs, lines)
        own = Words(merged(donor.words, own.words), speller) if is_same else own
    if not own.unknown and (not own.words or counts.tokens.keys() - set(own.words)):
        own = Words([*own.words, UNKNOWN], speller)
    return own, counts


def _rules(kind: Kind) -> Rules:
    """A caption has lost its case and its punctuation, so its words lie between its spaces."""
    return Rules("spaces" if kind == "words" else kind, lowercase=False, zero_digits=False)


def _tokens(caption: Sequence[str], speller: Tokenizer | None) -> Sequence[str]:
    return speller.split(" ".join(caption)) if speller else caption
