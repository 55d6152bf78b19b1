"""Parallel text: sources, tokenisers and the store. docs/parallel-text.md states the rules."""

from models._translation.data._corpus import Corpus, corpus_from_lines, open_corpus
from models._translation.data._lines import read_lines, read_pairs
from models._translation.data._settings import Settings
from models._translation.data._store import Pairs, Texts
from models._translation.data._tokenizers import BOS, EOS, UNK, Tokenizer, tokenizer_from_json

__all__ = [
    "BOS",
    "EOS",
    "UNK",
    "Corpus",
    "Pairs",
    "Settings",
    "Texts",
    "Tokenizer",
    "corpus_from_lines",
    "open_corpus",
    "read_lines",
    "read_pairs",
    "tokenizer_from_json",
]
