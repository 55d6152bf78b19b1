"""Pairs of sentences as ids: the tokenisers and the store. docs/translation.md states the rules."""

from models._translation.data._corpus import Corpus, open_corpus
from models._translation.data._store import Pairs, Texts
from models._translation.data._tokenizers import BOS, EOS, UNK, Tokenizer, tokenizer_from_json

__all__ = [
    "BOS",
    "EOS",
    "UNK",
    "Corpus",
    "Pairs",
    "Texts",
    "Tokenizer",
    "open_corpus",
    "tokenizer_from_json",
]
